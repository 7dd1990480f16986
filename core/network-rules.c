#include "core/network.h"

#include "common/text.h"
#include "core/config.h"
#include "core/network-private.h"
#include "core/ports.h"
#include "core/vm-control.h"
#include "gateway/trust.h"

static const char *const setting_names[] = {
    [RULE_ALLOW] = "network.allow", [RULE_ASK] = "network.ask", [RULE_DENY] = "network.deny"};

const char *network_setting_name(RuleAction action)
{
    return setting_names[action];
}

static gboolean check_rule(RuleAction action, const char *text, GError **error)
{
    g_autoptr(GPtrArray) rules = rule_parse(action, text, error);
    return rules != NULL;
}

gboolean network_check_allow_rule(const char *text, GError **error)
{
    return check_rule(RULE_ALLOW, text, error);
}

gboolean network_check_ask_rule(const char *text, GError **error)
{
    return check_rule(RULE_ASK, text, error);
}

gboolean network_check_deny_rule(const char *text, GError **error)
{
    return check_rule(RULE_DENY, text, error);
}

json_t *network_config(const Settings *settings, const Registries *registries)
{
    json_t *config =
        json_pack("{ss so sO}", "profile", settings_text(settings, "network.profile"), "registries",
                  registries_to_json(registries), "proxy", registries->proxy);
    for (RuleAction action = 0; action < RULE_ACTION_COUNT; action++)
        json_object_set_new(config, rule_action_name(action),
                            json_copy(settings_value(settings, setting_names[action])));
    ports_add_host_rules(settings, json_object_get(config, rule_action_name(RULE_ALLOW)));
    return config;
}

static void append_option(GString *text, const char *key, const char *value)
{
    if (!value)
        return;
    g_autofree char *quoted = g_shell_quote(value);
    g_string_append_printf(text, " %s=%s", key, strpbrk(value, " \t\"'\\#") ? quoted : value);
}

static gboolean append_options(GString *text, const RuleOptions *options, GError **error)
{
    gint64 seconds = 0;
    if (options->duration && !text_parse_duration(options->duration, &seconds, error))
        return FALSE;
    g_autoptr(GDateTime) end = g_date_time_new_from_unix_utc(g_get_real_time() / G_USEC_PER_SEC +
                                                             MIN(seconds, G_MAXINT32));
    g_autofree char *until = options->duration ? g_date_time_format(end, "%FT%TZ") : NULL;
    g_autofree char *ca = options->ca_file ? g_canonicalize_filename(options->ca_file, NULL) : NULL;
    append_option(text, "requests", options->requests);
    append_option(text, "bytes", options->bytes);
    append_option(text, "after", options->after);
    append_option(text, "ca", ca);
    append_option(text, "until", until);
    return TRUE;
}

/* In a list of settings a comma would end the rule. */
static GString *with_bars_between_methods(const char *rule)
{
    GString *text = g_string_new(rule + strspn(rule, " \t"));
    gsize length = strspn(text->str, G_CSET_A_2_Z G_CSET_a_2_z ",|");
    for (gsize i = 0; i < length && text->str[length] == ' '; i++) {
        if (text->str[i] == ',')
            text->str[i] = '|';
    }
    return text;
}

/* Removes from one list what speaks of the same targets as @like, but for the entry @kept. */
static gboolean remove_alike(Vm *vm, RuleAction action, const char *like, const char *kept,
                             guint *count, User *user, GError **error)
{
    g_autoptr(GPtrArray) model =
        rule_parse(RULE_DENY, like, NULL) ?: rule_parse(action, like, NULL);
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return FALSE;
    g_auto(GStrv) entries = settings_list(settings, setting_names[action]);
    for (char **entry = entries; *entry && model; entry++) {
        g_autoptr(GPtrArray) rules = rule_parse(action, *entry, NULL);
        if (!rules || g_strcmp0(*entry, kept) == 0 ||
            !g_str_equal(((Rule *)rules->pdata[0])->subject, ((Rule *)model->pdata[0])->subject))
            continue;
        if (!config_list_remove(vm, setting_names[action], *entry, user, error))
            return FALSE;
        if (kept)
            user_notice(user, "this replaces the rule '%s %s'", rule_action_name(action), *entry);
        ++*count;
    }
    return TRUE;
}

static void warn_if_overruled(const Vm *vm, const Rule *added, User *user)
{
    g_autoptr(Settings) settings = vm_settings(vm, NULL);
    g_auto(GStrv) denials = settings ? settings_list(settings, setting_names[RULE_DENY]) : NULL;
    if (!denials || added->action == RULE_DENY || added->host_kind != RULE_HOST_NAME)
        return;
    Target target = {.host = added->name, .port = added->first_port ?: 443};
    for (char **denial = denials; *denial; denial++) {
        g_autoptr(GPtrArray) rules = rule_parse(RULE_DENY, *denial, NULL);
        if (!rules || !rule_matches(rules->pdata[0], &target))
            continue;
        g_autofree char *command = policy_command("rm deny", *denial);
        user_notice(user, "the rule 'deny %s' still forbids it; to remove that: %s", *denial,
                    command);
    }
}

gboolean network_add_rule(Vm *vm, RuleAction action, const char *rule, const RuleOptions *options,
                          User *user, GError **error)
{
    g_autoptr(GString) text = with_bars_between_methods(rule);
    if (options && !append_options(text, options, error))
        return FALSE;
    g_autoptr(GPtrArray) rules = rule_parse(action, g_strchomp(text->str), error);
    if (!rules)
        return FALSE;
    const Rule *added = rules->pdata[0];
    g_autofree char *pem = added->ca_file ? trust_read_file(added->ca_file, error) : NULL;
    if (added->ca_file && !pem)
        return FALSE;

    guint count = 0;
    gboolean ends_asking = action == RULE_ALLOW && !added->until && !added->after;
    if (!config_list_add(vm, setting_names[action], text->str, user, error) ||
        !remove_alike(vm, action, text->str, text->str, &count, user, error) ||
        (ends_asking && !remove_alike(vm, RULE_ASK, added->subject, NULL, &count, user, error)))
        return FALSE;
    warn_if_overruled(vm, added, user);
    return TRUE;
}

gboolean network_remove_rule(Vm *vm, const char *action, const char *rule, User *user,
                             GError **error)
{
    guint count = 0;
    for (RuleAction each = 0; each < RULE_ACTION_COUNT; each++) {
        if ((!action || g_str_equal(action, rule_action_name(each))) &&
            !remove_alike(vm, each, rule, NULL, &count, user, error))
            return FALSE;
    }
    return count || error_set(error, VMCTL_ERROR_NOT_FOUND,
                              "there is no rule '%s'; 'vmctl net ls' shows them", rule);
}

/* The rule that would have settled @question: as wide as the rule that asked, in kind. */
static char *rule_for_question(const json_t *question)
{
    Target target = network_event_target(question);
    g_autoptr(GPtrArray) asking =
        rule_parse(RULE_ASK, json_member_string(question, "rule") ?: "", NULL);
    const Rule *rule = asking ? asking->pdata[0] : NULL;
    if (rule && rule->host_kind == RULE_HOST_NAME && !(rule->path && strchr(rule->path, '*')))
        return g_strdup(rule->subject);
    if (rule && !rule_selects_requests(rule))
        target.method = NULL;
    return policy_suggest_rule(&target);
}

json_t *network_answer(Vm *vm, gint64 id, gboolean allow, gboolean remember, const char *duration,
                       User *user, GError **error)
{
    if (duration && !text_parse_duration(duration, &(gint64){0}, error))
        return NULL;
    json_auto_t *question = vm_call(
        vm, "net-answer", json_pack("{sI sb}", "id", (json_int_t)id, "allow", allow), error);
    if (!question || !remember)
        return g_steal_pointer(&question);
    g_autofree char *rule = rule_for_question(question);
    RuleAction action = allow ? RULE_ALLOW : RULE_DENY;
    if (!network_add_rule(vm, action, rule, &(RuleOptions){.duration = duration}, user, error))
        return NULL;
    user_notice(user, "added the rule '%s %s'", rule_action_name(action), rule);
    return g_steal_pointer(&question);
}
