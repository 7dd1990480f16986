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

void share_rules_add_link_targets(ShareRules *rules, ShareRuleKind kind, const char *top,
                                  const char *start)
{
    g_autofree char *path = g_strdup(start);
    for (int hop = 0; hop < LINK_HOPS && path && path_is_within(path, top); hop++) {
        g_autofree char *link = path;
        path = follow_one_link(top, link);
        if (path)
            share_rules_add_within(rules, kind, top, path);
    }
}
