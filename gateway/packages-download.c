#include "gateway/packages-download.h"

#include "gateway/control.h"
#include "gateway/packages-cache.h"
#include "gateway/packages-judge.h"
#include "gateway/packages-metadata.h"
#include "gateway/report.h"

#include <unistd.h>

#define RECORD_TIMEOUT_MS 120000

typedef struct {
    const Inquiry *inquiry;
    const Route *route;
    char *url;
    char *cache_path;

    /* What the file is. The strings belong to the route, the listing or the cache's facts. */
    Source source;
    Release release;
    Listing *listing;
    json_t *cached_facts;
    HttpBody *cached;

    /* Why no listing has it, if not simply because it is not there. */
    HttpResponse *registry_answer;
    GError *error;
} Download;

static void download_clear(Download *self)
{
    g_free(self->url);
    g_free(self->cache_path);
    g_clear_pointer(&self->listing, listing_unref);
    json_decref(self->cached_facts);
    g_clear_pointer(&self->cached, http_body_free);
    g_clear_pointer(&self->registry_answer, http_response_free);
    g_clear_error(&self->error);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Download, download_clear)

static const Source *source_at(const Download *self, guint index)
{
    return &g_array_index(self->route->sources, Source, index);
}

static const char *file_name(const Download *self)
{
    return strrchr(self->route->path, '/') + 1;
}

/* Takes over @listing, which may be NULL. */
static gboolean find_in(Download *self, Listing *listing)
{
    const Release *release =
        listing ? listing_find(listing, self->inquiry->request->host, self->route->path) : NULL;
    if (!release) {
        g_clear_pointer(&listing, listing_unref);
        return FALSE;
    }
    self->listing = listing;
    self->source = listing_source(listing);
    self->release = *release;
    return TRUE;
}

static gboolean find_in_memory(Download *self)
{
    for (guint i = 0; i < self->route->sources->len; i++) {
        if (find_in(self, listing_recall(source_at(self, i))))
            return TRUE;
    }
    return FALSE;
}

static gboolean find_in_registry(Download *self)
{
    for (guint i = 0; i < self->route->sources->len; i++) {
        HttpResponse *answer = NULL;
        if (find_in(self, metadata_list(self->inquiry, source_at(self, i), &answer,
                                        self->error ? NULL : &self->error)))
            return TRUE;
        if (answer && answer->status != 404 && !self->registry_answer)
            self->registry_answer = answer;
        else
            g_clear_pointer(&answer, http_response_free);
    }
    return FALSE;
}

/* With the facts in the cache, an install from a lockfile needs no request at all. What the
 * registry has lately said comes first, though: some let a file be replaced. */
static void find_in_cache(Download *self)
{
    if (self->route->kind != ROUTE_FILE ||
        !(self->cached = cache_read(self->cache_path, &self->cached_facts)))
        return;
    const json_t *facts = self->cached_facts;
    Source source = {json_member_string(facts, "registry"), source_at(self, 0)->ecosystem,
                     (char *)json_member_string(facts, "name"), NULL};
    Release release = {json_member_string(facts, "version"), NULL,
                       json_member_string(facts, "hash"), json_member_int(facts, "published")};
    if (!source.registry || !source.name || !release.version || !release.hash ||
        (self->listing && g_strcmp0(self->release.hash, release.hash) != 0)) {
        g_clear_pointer(&self->cached, http_body_free);
    } else if (!self->listing) {
        self->source = source;
        self->release = release;
    }
}

/* Returns whether the registry lists the file. If not, it is taken for what its path says. */
static gboolean identify(Download *self)
{
    find_in_memory(self);
    find_in_cache(self);
    if (self->listing || self->cached || find_in_registry(self))
        return TRUE;
    self->source = *source_at(self, 0);
    self->release = (Release){.version = self->source.version ?: "unknown"};
    return FALSE;
}

/* NULL if the guest may have the file. */
static HttpResponse *refusal(Download *self, gboolean is_listed)
{
    Denial *denial = NULL;
    g_autoptr(Judge) judge =
        judge_new(self->inquiry->rules, GATEWAY_CACHE_FOLDER, &self->source, &denial);
    if (judge && !is_listed && judge_release(judge, &self->release) == VERDICT_UNDATED) {
        if (self->registry_answer)
            return g_steal_pointer(&self->registry_answer);
        denial = denial_new(judge_remedy(judge, self->source.version),
                            "%s cannot be dated by the metadata of %s: %s", file_name(self),
                            self->source.name,
                            self->error ? self->error->message : "it lists no such file");
    } else if (judge) {
        denial = judge_denial(judge, &self->release);
    }
    return denial ? exchange_refuse(self->inquiry->exchange, denial) : NULL;
}

static json_t *describe(const Download *self)
{
    json_t *facts = json_pack(
        "{ss ss ss ss ss so* sI}", "ecosystem", ecosystem_name(self->source.ecosystem), "registry",
        self->source.registry, "name", self->source.name, "version", self->release.version, "file",
        file_name(self), "hash", self->release.hash ? json_string(self->release.hash) : NULL,
        "published", (json_int_t)self->release.published);
    if (!self->release.published)
        json_object_del(facts, "published");
    return facts;
}

/* A call and not an event, since a guest could get events dropped by causing many. */
static Denial *record(const json_t *facts)
{
    json_auto_t *result =
        control_call("package-fetched", json_deep_copy(facts), -1, RECORD_TIMEOUT_MS);
    if (json_is_true(result))
        return NULL;
    return denial_new(NULL, "the download cannot be recorded: %s",
                      json_string_value(result) ?: "the supervisor does not answer");
}

static void on_bad_download(void *data)
{
    const HttpRequest *request = *(const HttpRequest **)data;
    g_autoptr(Denial) denial =
        denial_new(NULL, "the file does not have the hash that the registry lists for it");
    report_denial(&(Target){request->host, request->port, request->method, request->path, FALSE},
                  denial);
}

/* The client tries again, and then gets the registry's copy. */
static void on_bad_cache_entry(void *path)
{
    unlink(path);
}

static HttpResponse *fetch(Download *self)
{
    /* Of queries, only the registry's own goes back to it. */
    const char *query = self->release.url ? strchr(self->release.url, '?') : NULL;
    g_autofree char *url = g_strconcat(self->url, query, NULL);
    return inquiry_fetch(self->inquiry, self->inquiry->request->method, url, NULL, NULL);
}

static HttpBody *take_content(Download *self, HttpResponse *response, const json_t *facts)
{
    const char *hash = self->release.hash;
    if (self->cached)
        return body_verify(g_steal_pointer(&self->cached), hash, on_bad_cache_entry,
                           g_strdup(self->cache_path));
    HttpBody *content =
        g_steal_pointer(&response->body) ?: http_body_from_bytes(g_bytes_new_static("", 0));
    if (!hash)
        return content;
    content = body_verify(content, hash, on_bad_download,
                          g_memdup2((const void *)&self->inquiry->request, sizeof(HttpRequest *)));
    return cache_store(content, GATEWAY_CACHE_FOLDER, self->cache_path, facts,
                       json_member_int(self->inquiry->rules, "cache_size"));
}

/* A release's file does not change, so the clients' own caches may keep it. */
static void allow_caching(HttpResponse *response)
{
    time_t now = time(NULL);
    char date[64];
    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &(struct tm){0}));
    http_headers_add(response->headers, "Date", date);
    http_headers_add(response->headers, "Cache-Control", "max-age=31536000, immutable");
}

static HttpResponse *deliver(Download *self)
{
    g_autoptr(HttpResponse) fetched = self->cached ? NULL : fetch(self);
    if (fetched && (fetched->status >= 400 || self->route->kind == ROUTE_FILE_METADATA))
        return g_steal_pointer(&fetched);

    /* It does not offer ranges, since a part of a file cannot be checked. */
    g_autoptr(HttpResponse) response = http_response_new(200, "application/octet-stream", NULL);
    allow_caching(response);
    if (g_str_equal(self->inquiry->request->method, "HEAD")) {
        const char *length = fetched ? http_headers_get(fetched->headers, "Content-Length") : NULL;
        if (length)
            http_headers_add(response->headers, "Content-Length", length);
        return g_steal_pointer(&response);
    }
    json_auto_t *facts = describe(self);
    Denial *denial = record(facts);
    if (denial)
        return exchange_refuse(self->inquiry->exchange, denial);
    response->body = take_content(self, fetched, facts);
    return g_steal_pointer(&response);
}

HttpResponse *download_serve(const Inquiry *inquiry, const Route *route)
{
    g_auto(Download) self = {.inquiry = inquiry, .route = route, .url = inquiry_url(inquiry)};
    g_autofree char *credentials = inquiry_credentials(inquiry);
    self.cache_path = cache_entry_path(GATEWAY_CACHE_FOLDER, self.url, credentials);
    return refusal(&self, identify(&self)) ?: deliver(&self);
}
