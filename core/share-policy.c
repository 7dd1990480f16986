#include "core/share-policy.h"

#include "common/files.h"
#include "common/text.h"
#include "core/shareable.h"
#include "share/link-targets.h"
#include "share/tree-survey.h"

#define NAME_DIGITS 12

static const struct {
    const char *setting;
    ShareRuleKind kind;
} pattern_settings[] = {
    {"share.protect", SHARE_RULE_PROTECT},
    {"share.unprotect", SHARE_RULE_UNPROTECT},
    {"share.hide", SHARE_RULE_HIDE},
    {"share.guest-only", SHARE_RULE_GUEST_ONLY},
};

char *share_policy_name(const char *guest_path)
{
    return text_short_hash(guest_path, NAME_DIGITS);
}

ShareRules *share_policy_rules(const Settings *settings, const char *host_path)
{
    ShareRules *rules = share_rules_new();
    for (gsize i = 0; i < G_N_ELEMENTS(pattern_settings); i++) {
        g_auto(GStrv) patterns = settings_list(settings, pattern_settings[i].setting);
        for (GStrv pattern = patterns; *pattern; pattern++)
            share_rules_add(rules, pattern_settings[i].kind, *pattern, NULL);
    }
    g_auto(GStrv) on_path = host_path ? shareable_path_folders() : NULL;
    for (GStrv folder = on_path; folder && *folder; folder++)
        share_rules_add_within(rules, SHARE_RULE_PROTECT, host_path, *folder);
    return rules;
}

ShareRules *share_policy_rules_with_links(const Settings *settings, const char *host_path)
{
    ShareRules *rules = share_policy_rules(settings, host_path);
    if (!host_path)
        return rules;
    g_auto(TreeSurvey) survey = tree_survey(host_path, rules);
    g_autoptr(ShareRules) targets = share_rules_of_link_targets(rules, host_path, survey.links);
    share_rules_add_all(rules, targets);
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
    if (g_str_equal(reason, "hard-link"))
        return g_strdup_printf("it has another name on the host, which would change too; replace "
                               "the file with a copy, or: %s",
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
