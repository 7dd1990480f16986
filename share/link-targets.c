#include "share/link-targets.h"

#include "common/files.h"

#define LINK_HOPS 8

void share_rules_add_within(ShareRules *rules, ShareRuleKind kind, const char *top,
                            const char *path)
{
    if (path_is_within(path, top) && !g_str_equal(path, top)) {
        g_autofree char *pattern = share_rules_literal(path + strlen(top) + 1);
        share_rules_add(rules, kind, pattern, NULL);
    }
}

/* @path with its first symbolic link below @top replaced by the target; NULL if it has none. */
static char *follow_one_link(const char *top, const char *path)
{
    for (const char *end = path + strlen(top); *end;) {
        end = strchrnul(end + 1, '/');
        g_autofree char *prefix = g_strndup(path, end - path);
        g_autofree char *target = g_file_read_link(prefix, NULL);
        if (target) {
            g_autofree char *folder = g_path_get_dirname(prefix);
            g_autofree char *whole = g_strconcat(target, end, NULL);
            return g_canonicalize_filename(whole, folder);
        }
    }
    return NULL;
}

typedef struct {
    const char *top;
    ShareRules *known; /* the given rules and those found */
    ShareRules *found;
    GHashTable *seen;
} Search;

/* @rest is the part of a pattern that lies beneath @link. */
static void add_targets(Search *search, ShareRuleKind kind, const char *link, const char *rest)
{
    const char *top = search->top;
    g_autofree char *path = g_build_filename(top, link, NULL);
    for (int hop = 0; hop < LINK_HOPS; hop++) {
        g_autofree char *earlier = path;
        path = follow_one_link(top, earlier);
        if (!path || !path_is_within(path, top) || (!*rest && g_str_equal(path, top)))
            return;
        g_autofree char *literal = share_rules_literal(path + strlen(top));
        g_autofree char *pattern = g_build_filename(literal, rest, NULL);
        if (g_hash_table_add(search->seen, g_strdup_printf("%d%s", kind, pattern))) {
            share_rules_add(search->known, kind, pattern, NULL);
            share_rules_add(search->found, kind, pattern, NULL);
        }
    }
}

static void follow(Search *search, const char *link)
{
    static const ShareRuleKind kinds[] = {SHARE_RULE_PROTECT, SHARE_RULE_HIDE};
    for (gsize i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_auto(GStrv) rests = share_rules_beneath(search->known, kinds[i], link);
        if (kinds[i] == SHARE_RULE_PROTECT && *rests &&
            share_rules_match(search->known, SHARE_RULE_UNPROTECT, link))
            continue;
        for (GStrv rest = rests; *rest; rest++)
            add_targets(search, kinds[i], link, *rest);
    }
}

ShareRules *share_rules_of_link_targets(const ShareRules *rules, const char *top,
                                        const GPtrArray *links)
{
    g_autoptr(ShareRules) known = share_rules_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    share_rules_add_all(known, rules);
    Search search = {top, known, share_rules_new(), seen};
    /* A folder that is a target may hold links of its own. */
    for (int round = 0; round < LINK_HOPS; round++) {
        guint before = g_hash_table_size(seen);
        for (guint i = 0; i < links->len; i++)
            follow(&search, links->pdata[i]);
        if (g_hash_table_size(seen) == before)
            break;
    }
    return search.found;
}
