#include "core/network.h"

#include "core/github.h"
#include "core/network-private.h"
#include "core/vm-control.h"
#include "gateway/sets.h"

/* {"config", "secret_hosts", "questions"}: a running VM's own, or what it would start with. */
static json_t *load_state(const Vm *vm, GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_t *state = vm ? vm_call(vm, "net-state", NULL, &failure) : NULL;
    if (state || (failure && !error_is(failure, VMCTL_ERROR_CLOSED))) {
        if (failure)
            g_propagate_error(error, g_steal_pointer(&failure));
        return state;
    }
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return NULL;
    g_autoptr(Registries) registries = registries_load();
    json_t *config = network_config(settings, registries);
    json_auto_t *secrets = vm ? secrets_load(vm, NULL) : NULL;
    for (RuleAction action = 0; action < RULE_ACTION_COUNT; action++)
        github_add_rules(secrets, action, json_object_get(config, rule_action_name(action)));
    json_t *hosts = json_array();
    const char *name;
    json_t *secret;
    json_object_foreach (secrets, name, secret)
        json_array_extend(hosts, json_object_get(secret, "hosts"));
    return json_pack("{so so s[]}", "config", config, "secret_hosts", hosts, "questions");
}

json_t *network_questions(const Vm *vm, GError **error)
{
    json_auto_t *state = load_state(vm, error);
    return json_incref(json_object_get(state, "questions"));
}

static gboolean lists(const Settings *settings, RuleAction action, const char *rule)
{
    g_auto(GStrv) entries = settings ? settings_list(settings, network_setting_name(action)) : NULL;
    return entries && g_strv_contains((const char *const *)entries, rule);
}

static json_t *list_rules(const Vm *vm, const json_t *config)
{
    g_autoptr(Settings) global = settings_load(NULL, NULL, NULL);
    g_autoptr(Settings) project =
        vm ? settings_load(json_object_get(vm->record, "trusted"), NULL, NULL) : NULL;
    json_t *list = json_array();
    for (RuleAction action = RULE_ACTION_COUNT; action-- > 0;) {
        gsize i;
        json_t *entry;
        json_array_foreach (json_object_get(config, rule_action_name(action)), i, entry) {
            const char *text = json_string_value(entry);
            g_autoptr(GPtrArray) rules = rule_parse(action, text, NULL);
            const char *source = lists(global, action, text)    ? "global"
                                 : lists(project, action, text) ? "project"
                                                                : "vm";
            json_array_append_new(list,
                                  json_pack("{ss ss ss sb}", "action", rule_action_name(action),
                                            "rule", text, "source", source, "expired",
                                            rules && rule_has_expired(rules->pdata[0])));
        }
    }
    return list;
}

static json_t *list_sets(void)
{
    json_t *list = json_array();
    for (const RuleSet *set = rule_sets; set->name; set++)
        json_array_append_new(list, json_pack("{ss ss so}", "name", set->name, "summary",
                                              set->summary, "rules", json_bytes_array(set->rules)));
    return list;
}

json_t *network_list(const Vm *vm, GError **error)
{
    json_auto_t *state = load_state(vm, error);
    if (!state)
        return NULL;
    json_t *config = json_object_get(state, "config");
    return json_pack("{sO so sO so sO}", "profile", json_object_get(config, "profile"), "rules",
                     list_rules(vm, config), "registries", json_object_get(config, "registries"),
                     "sets", list_sets(), "questions", json_object_get(state, "questions"));
}

/* Returns the host, and sets *@path if @place has one or is a URL. */
static char *parse_place(const char *place, guint16 *port, char **path, GError **error)
{
    gboolean is_plain = g_ascii_strncasecmp(place, "http://", strlen("http://")) == 0;
    gboolean is_url = is_plain || g_ascii_strncasecmp(place, "https://", strlen("https://")) == 0;
    const char *start = is_url ? strstr(place, "//") + 2 : place;
    g_autofree char *authority = g_strndup(start, strcspn(start, "/?#"));
    const char *rest = start + strlen(authority);
    *port = is_plain ? 80 : 443;
    char *host = host_canonical(authority) ?: host_from_authority(authority, port);
    if (!host || !g_str_is_ascii(rest)) {
        g_free(host);
        error_set(error, VMCTL_ERROR_INVALID,
                  "'%s' is not a place to test; write HOST, HOST:PORT or https://HOST/PATH", place);
        return NULL;
    }
    if (is_url || *rest)
        *path = g_strdup_printf("%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
    return host;
}

static gboolean is_secret_host(const json_t *state, const Target *target)
{
    json_auto_t *config = json_pack("{sO}", "allow", json_object_get(state, "secret_hosts"));
    g_autoptr(Policy) hosts = policy_new(config, NULL);
    const GPtrArray *rules = hosts ? policy_rules(hosts) : NULL;
    for (guint i = 0; rules && i < rules->len; i++) {
        if (rule_covers_endpoint(rules->pdata[i], target->host, target->port))
            return TRUE;
    }
    return FALSE;
}

static json_t *list_notes(const Policy *policy, const Target *target, const Rule *rule)
{
    json_t *notes = json_array();
    g_autoptr(GPtrArray) conditions = policy_conditions(policy, target);
    for (guint i = 0; i < conditions->len; i++)
        json_array_append_new(notes, json_sprintf("only as far as the rule 'allow %s' permits",
                                                  ((const Rule *)conditions->pdata[i])->text));
    if (policy_is_registry(policy, target->host, target->port))
        json_array_append_new(notes, json_string("a registry: its guard passes only downloads"));
    if (rule->host_kind == RULE_HOST_ANY || rule->host_kind == RULE_HOST_SUFFIX)
        json_array_append_new(notes, json_string("only if it is at a public address"));
    return notes;
}

/* What the registry guard refuses whichever package is meant. */
static gboolean writes_to_registry(const Policy *policy, const Target *target, const Rule *rule)
{
    return policy_is_registry(policy, target->host, target->port) && !rule_selects_requests(rule) &&
           !g_str_equal(target->method, "GET") && !g_str_equal(target->method, "HEAD") &&
           !(g_str_equal(target->method, "POST") && strstr(target->path, "/-/npm/v1/security/"));
}

static json_t *explain(const json_t *state, const Policy *policy, const Target *target)
{
    Address address;
    const Rule *rule = policy_decide(policy, target);
    g_autoptr(Denial) denial = policy_denial(policy, target);
    if (!denial && address_parse(target->host, &address))
        denial = policy_address_denial(policy, target, &address, address_classify(&address));
    if (!denial && rule && writes_to_registry(policy, target, rule))
        denial = denial_new(NULL, "a registry serves only downloads");
    g_autofree char *what = network_describe_target(target);
    json_t *report = json_pack("{ss ss* sb s[]}", "target", what, "rule", rule ? rule->text : NULL,
                               "opened", FALSE, "notes");
    if (denial || !rule) {
        json_object_update_new(report, json_pack("{ss ss ss*}", "verdict", "deny", "reason",
                                                 denial->reason, "remedy", denial->remedy));
        return report;
    }

    const char *action = rule_action_name(rule->action);
    json_t *reason = rule->origin ? json_sprintf("the profile '%s' allows it", rule->origin)
                                  : json_sprintf("by the rule '%s %s'", action, rule->text);
    gboolean is_opened =
        policy_opens(policy, target->host, target->port) || is_secret_host(state, target);
    json_object_update_new(report,
                           json_pack("{ss so sb so}", "verdict", action, "reason", reason, "opened",
                                     is_opened, "notes", list_notes(policy, target, rule)));
    return report;
}

json_t *network_test(const Vm *vm, const char *method, const char *place, GError **error)
{
    guint16 port;
    g_autofree char *path = NULL;
    g_autofree char *host = parse_place(place, &port, &path, error);
    g_autofree char *upper = g_ascii_strup(method ? method : "GET", -1);
    if (host && (!*upper || upper[strspn(upper, G_CSET_A_2_Z "-")])) {
        error_set(error, VMCTL_ERROR_INVALID, "'%s' is not an HTTP method such as GET", method);
        return NULL;
    }
    json_auto_t *state = host ? load_state(vm, error) : NULL;
    g_autoptr(Policy) policy = state ? policy_new(json_object_get(state, "config"), error) : NULL;
    if (!policy)
        return NULL;
    Target target = {.host = host, .port = port};
    if (policy_judges_requests(policy, host, port) || policy_is_registry(policy, host, port)) {
        target.method = upper;
        target.path = path ? path : "/";
    }
    return explain(state, policy, &target);
}
