#include "gateway/packages-survey.h"

#include "gateway/configuration.h"
#include "gateway/control.h"
#include "gateway/packages-judge.h"
#include "gateway/packages-metadata.h"

#define THREAD_COUNT 16
#define REPLY_TIMEOUT_MS 60000

static const char *const verdict_names[] = {[VERDICT_PASS] = "pass",
                                            [VERDICT_YOUNG] = "young",
                                            [VERDICT_UNDATED] = "undated",
                                            [VERDICT_MALWARE] = "malware"};

static void conclude(json_t *package, const char *verdict, const char *reason)
{
    json_object_set_new(package, "verdict", json_string(verdict));
    json_object_set_new(package, "reason", reason ? json_bytes(reason) : json_null());
}

/* A Python release is several files, and the one that fares worst speaks for it. */
static gboolean judge_listed(const Inquiry *inquiry, const Listing *listing, json_t *package)
{
    Source source = listing_source(listing);
    g_autoptr(Denial) denial = NULL;
    g_autoptr(Judge) judge = judge_new(inquiry->rules, GATEWAY_CACHE_FOLDER, &source, &denial);
    const char *version = json_member_string(package, "version");
    const Release *worst = NULL;
    for (guint i = 0; judge && i < listing->releases->len; i++) {
        const Release *release = &g_array_index(listing->releases, Release, i);
        if (package_version_compare(source.ecosystem, release->version, version) == 0 &&
            (!worst || judge_release(judge, release) > judge_release(judge, worst)))
            worst = release;
    }
    if (!worst) {
        conclude(package, "unknown", denial ? denial->reason : "the registry has no such version");
        return FALSE;
    }
    denial = judge_denial(judge, worst);
    conclude(package, verdict_names[judge_release(judge, worst)], denial ? denial->reason : NULL);
    if (worst->published)
        json_object_set_new(package, "published", json_integer(worst->published));
    return TRUE;
}

static gboolean ask_registry(const Source *source, json_t *package)
{
    g_autoptr(HttpRequest) request = http_request_new("GET", source->registry, NULL);
    Guest nobody = {.fd = -1, .host = request->host, .port = request->port, .tls = request->tls};
    g_autoptr(Exchange) exchange = exchange_new(&nobody, request);
    Inquiry inquiry = inquiry_of(exchange, request, NULL);

    g_autoptr(HttpResponse) answer = NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(Listing) listing = metadata_list(&inquiry, source, &answer, &error);
    if (listing)
        return judge_listed(&inquiry, listing, package);
    g_autofree char *reason =
        answer ? g_strdup_printf("the registry answers %u %s", answer->status, answer->phrase ?: "")
               : g_strconcat("its metadata cannot be read: ", error->message, NULL);
    conclude(package, "unknown", g_strchomp(reason));
    return FALSE;
}

static gboolean serves_scope(const json_t *registry, const char *name)
{
    const char *scope = json_member_string(registry, "scope");
    return scope && g_str_has_prefix(name, scope) && name[strlen(scope)] == '/';
}

/* Asks the registries that a client would: a scope's own, or else the general ones in turn. */
static void survey_package(gpointer data, gpointer unused)
{
    json_t *package = data;
    g_autoptr(Config) config = config_current();
    json_t *registries = json_object_get(config->json, "registries");
    const char *kind = json_member_string(package, "ecosystem");
    Source source = {.name = (char *)json_member_string(package, "name")};
    conclude(package, "unknown", "no registry is set for it");
    if (!ecosystem_parse(kind, &source.ecosystem) || !source.name ||
        !json_member_string(package, "version"))
        return;

    gboolean is_scoped = FALSE;
    gsize i;
    json_t *registry;
    json_array_foreach (registries, i, registry)
        is_scoped |= serves_scope(registry, source.name);
    json_array_foreach (registries, i, registry) {
        source.registry = json_member_string(registry, "url");
        if (g_strcmp0(json_member_string(registry, "kind"), kind) == 0 &&
            (is_scoped ? serves_scope(registry, source.name)
                       : !json_object_get(registry, "scope")) &&
            (ask_registry(&source, package) || source.ecosystem == ECOSYSTEM_NPM))
            return;
    }
}

static gpointer run_survey(gpointer survey)
{
    GThreadPool *pool = g_thread_pool_new(survey_package, NULL, THREAD_COUNT, FALSE, NULL);
    gsize i;
    json_t *package;
    json_array_foreach (json_object_get(survey, "packages"), i, package)
        g_thread_pool_push(pool, package, NULL);
    g_thread_pool_free(pool, FALSE, TRUE);
    json_decref(
        control_call("package-survey", json_pack("{so}", "survey", survey), -1, REPLY_TIMEOUT_MS));
    return NULL;
}

void packages_survey_start(const json_t *survey)
{
    g_thread_unref(g_thread_new("survey", run_survey, json_deep_copy(survey)));
}
