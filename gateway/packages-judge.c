#include "gateway/packages-judge.h"

#include "common/text.h"
#include "gateway/packages-malware.h"

struct Judge {
    Source source;
    const json_t *rules;
    gint64 now, min_age;
    gboolean approves_all;
    GPtrArray *approved_versions; /* borrowed from the rules */
    GPtrArray *malware;           /* the indexes' lines */
};

static void read_approvals(Judge *judge)
{
    const Source *source = &judge->source;
    gsize i;
    json_t *approval;
    json_array_foreach (json_object_get(judge->rules, "allow"), i, approval) {
        const char *version;
        if (!package_approval_covers(json_string_value(approval), source->registry,
                                     source->ecosystem, source->name, &version))
            continue;
        if (version)
            g_ptr_array_add(judge->approved_versions, (char *)version);
        else
            judge->approves_all = TRUE;
    }
}

Judge *judge_new(const json_t *rules, const char *cache_folder, const Source *source,
                 Denial **denial)
{
    g_autoptr(Judge) judge = g_new0(Judge, 1);
    judge->source = *source;
    judge->rules = rules;
    judge->now = g_get_real_time() / G_USEC_PER_SEC;
    judge->min_age = json_member_int(rules, "min_age");
    judge->approved_versions = g_ptr_array_new();
    judge->malware = g_ptr_array_new_with_free_func(g_free);
    read_approvals(judge);

    /* Opened anew each time, so that an update counts at once. */
    gsize i;
    json_t *feed;
    json_array_foreach (json_object_get(rules, "feeds"), i, feed) {
        g_autofree char *path = g_build_filename(cache_folder, json_string_value(feed), NULL);
        g_autoptr(GError) error = NULL;
        g_autoptr(MalwareIndex) index = malware_index_open(path, &error);
        if (index) {
            malware_index_find(index, source->ecosystem, source->name, judge->malware);
        } else if (!error_is(error, VMCTL_ERROR_NOT_FOUND)) {
            *denial = denial_new(g_strdup("vmctl packages update"), "%s", error->message);
            return NULL;
        }
    }
    return g_steal_pointer(&judge);
}

void judge_free(Judge *judge)
{
    g_ptr_array_unref(judge->approved_versions);
    g_ptr_array_unref(judge->malware);
    g_free(judge);
}

gboolean judge_is_approved(const Judge *judge, const char *version)
{
    for (guint i = 0; version && i < judge->approved_versions->len; i++) {
        if (package_version_compare(judge->source.ecosystem, judge->approved_versions->pdata[i],
                                    version) == 0)
            return TRUE;
    }
    return judge->approves_all;
}

static char *find_advisory(const Judge *judge, const Release *release)
{
    return malware_match(judge->malware, judge->source.ecosystem, release->version,
                         json_object_get(judge->rules, "ignored"));
}

Verdict judge_release(const Judge *judge, const Release *release)
{
    g_autofree char *advisory = judge->malware->len ? find_advisory(judge, release) : NULL;
    if (advisory)
        return VERDICT_MALWARE;
    gboolean is_old = release->published && judge->now - release->published >= judge->min_age;
    if (is_old || !judge->min_age || judge_is_approved(judge, release->version))
        return VERDICT_PASS;
    return release->published ? VERDICT_YOUNG : VERDICT_UNDATED;
}

static char *allowing_command(const char *approval)
{
    return text_format_command((const char *const[]){"vmctl", "packages", "allow", approval, NULL});
}

char *judge_remedy(const Judge *judge, const char *version)
{
    g_autofree char *approval =
        g_strconcat(judge->source.name, version ? "@" : NULL, version, NULL);
    return allowing_command(approval);
}

Denial *judge_denial(const Judge *judge, const Release *release)
{
    const char *name = judge->source.name;
    g_autofree char *advisory = find_advisory(judge, release);
    g_autofree char *age = text_format_duration(MAX(judge->now - release->published, 0));
    g_autofree char *min_age = text_format_duration(judge->min_age);
    g_autofree char *for_registry = allowing_command(judge->source.registry);
    switch (judge_release(judge, release)) {
    case VERDICT_PASS:
        break;
    case VERDICT_YOUNG:
        return denial_new(judge_remedy(judge, release->version),
                          "%s@%s is %s old, and packages.min-age is %s", name, release->version,
                          age, min_age);
    case VERDICT_UNDATED:
        return denial_new(judge_remedy(judge, release->version),
                          "the registry does not say how old %s@%s is (if it dates nothing, '%s' "
                          "exempts all of it)",
                          name, release->version, for_registry);
    case VERDICT_MALWARE:
        return denial_new(NULL, "%s@%s is known malware (%s)", name, release->version, advisory);
    }
    return NULL;
}
