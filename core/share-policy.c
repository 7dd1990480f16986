#include "core/share-policy.h"

#include "common/files.h"
#include "common/text.h"
#include "core/shareable.h"

#define NAME_DIGITS 12
#define LINK_HOPS 8

static const struct {
    const char *setting;
    ShareRuleKind kind;
    gboolean follows_links;
} pattern_settings[] = {
    {"share.protect", SHARE_RULE_PROTECT, TRUE},
    {"share.unprotect", SHARE_RULE_UNPROTECT, FALSE},
    {"share.hide", SHARE_RULE_HIDE, TRUE},
    {"share.guest-only", SHARE_RULE_GUEST_ONLY, FALSE},
};

char *share_policy_name(const char *guest_path)
{
    return text_short_hash(guest_path, NAME_DIGITS);
}

static void add_if_within(ShareRules *rules, ShareRuleKind kind, const char *top, const char *path)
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

static void add_link_targets(ShareRules *rules, ShareRuleKind kind, const char *top,
                             const char *start)
{
    g_autofree char *path = g_strdup(start);
    for (int hop = 0; hop < LINK_HOPS && path && path_is_within(path, top); hop++) {
        g_autofree char *link = path;
        path = follow_one_link(top, link);
        if (path)
            add_if_within(rules, kind, top, path);
    }
}

/* Searching the whole tree would make starts slow, so only the top is looked at. */
static void follow_links(ShareRules *rules, ShareRuleKind kind, const char *top,
                         const char *pattern)
{
    g_autofree char *path = g_build_filename(top, pattern, NULL);
    add_link_targets(rules, kind, top, path);
    g_auto(GStrv) names = folder_list(path);
    for (GStrv name = names; *name; name++) {
        g_autofree char *entry = g_build_filename(path, *name, NULL);
        if (g_file_test(entry, G_FILE_TEST_IS_SYMLINK))
            add_link_targets(rules, kind, top, entry);
    }
}

ShareRules *share_policy_rules(const Settings *settings, const char *host_path)
{
    ShareRules *rules = share_rules_new();
    for (gsize i = 0; i < G_N_ELEMENTS(pattern_settings); i++) {
        g_auto(GStrv) patterns = settings_list(settings, pattern_settings[i].setting);
        for (GStrv pattern = patterns; *pattern; pattern++) {
            share_rules_add(rules, pattern_settings[i].kind, *pattern, NULL);
            if (host_path && pattern_settings[i].follows_links)
                follow_links(rules, pattern_settings[i].kind, host_path, *pattern);
        }
    }
    g_auto(GStrv) on_path = host_path ? shareable_path_folders() : NULL;
    for (GStrv folder = on_path; folder && *folder; folder++)
        add_if_within(rules, SHARE_RULE_PROTECT, host_path, *folder);
    return rules;
}

/* Setting a list replaces this VM's entries, so the command repeats them. */
static char *unprotect_command(const Settings *settings, const char *path)
{
    g_auto(GStrv) present = settings_list(settings, "share.unprotect");
    g_autofree char *joined = g_strjoinv("; ", present);
    g_autofree char *literal = g_strdelimit(share_rules_literal(path), ";,", '?');
    g_autofree char *value = g_strconcat(joined, *joined ? "; " : "", literal, NULL);
    return text_format_command(
        (const char *[]){"vmctl", "config", "set", "share.unprotect", value, NULL});
}

static char *explain_reason(const char *reason, const char *path, const Settings *settings)
{
    g_autofree char *command = unprotect_command(settings, path);
    if (g_str_equal(reason, "protected"))
        return g_strdup_printf("the host may run it unasked; to allow it: %s", command);
    if (g_str_equal(reason, "git"))
        return g_strdup_printf("the host's git would obey it; work outside the share, or: %s",
                               command);
    if (g_str_equal(reason, "hidden"))
        return g_strdup("it is hidden; move it on the host, or take it out of share.hide");
    if (g_str_equal(reason, "undo-budget"))
        return g_strdup("there is no room to keep a copy; raise share.undo-budget, or drop older "
                        "copies with 'vmctl undo --forget --all'");
    if (g_str_equal(reason, "disk"))
        return g_strdup("the host's disk is nearly full; free some space");
    return g_strdup("a FIFO or device could hang the host's programs; make it outside the share");
}

char *share_policy_explain(const json_t *event, const Settings *settings)
{
    g_autofree char *path = json_member_dup_bytes(event, "path");
    const char *action = json_member_string(event, "action");
    const char *reason = json_member_string(event, "reason");
    if (!path || !action || !reason)
        return NULL;
    g_autofree char *shown = text_sanitize(path);
    g_autofree char *why = explain_reason(reason, path, settings);
    return g_strdup_printf("the VM may not %s %s: %s", action, shown, why);
}
