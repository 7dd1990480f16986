#include "gateway/policy.h"

#include "common/json.h"
#include "gateway/layout.h"

#include <string.h>

enum { MAX_SUGGESTED_PATH = 200 };

struct Policy {
    GPtrArray *rules;
    json_t *registries;
};

Denial *denial_new(char *remedy, const char *format, ...)
{
    Denial *denial = g_new(Denial, 1);
    va_list arguments;

    va_start(arguments, format);
    denial->reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    denial->remedy = remedy;
    return denial;
}

void denial_free(Denial *denial)
{
    g_free(denial->reason);
    g_free(denial->remedy);
    g_free(denial);
}

static gboolean add_rule(Policy *policy, RuleAction action, const char *text, const char *origin,
                         GError **error)
{
    GPtrArray *rules = rule_parse(action, text != NULL ? text : "", error);

    if (rules == NULL)
        return FALSE;
    for (guint i = 0; i < rules->len; i++)
        ((Rule *)rules->pdata[i])->origin = g_strdup(origin);
    g_ptr_array_extend_and_steal(policy->rules, rules);
    return TRUE;
}

static gboolean add_profile(Policy *policy, const json_t *config, GError **error)
{
    const char *profile = json_member_string(config, "profile");
    json_t *registry;
    gsize i;

    if (profile == NULL || g_str_equal(profile, "none"))
        return TRUE;
    if (!g_str_equal(profile, "registries") && !g_str_equal(profile, "public"))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "there is no network profile '%s'; choose none, registries or public",
                         profile);

    json_array_foreach (json_object_get(config, "registries"), i, registry) {
        const char *host = json_member_string(registry, "host");
        g_autofree char *endpoint =
            host_with_port(host != NULL ? host : "", json_member_int(registry, "port"), 0);

        if (!add_rule(policy, RULE_ALLOW, endpoint, "registries", error))
            return FALSE;
    }
    return !g_str_equal(profile, "public") || add_rule(policy, RULE_ALLOW, "*:*", "public", error);
}

Policy *policy_new(const json_t *config, GError **error)
{
    g_autoptr(Policy) policy = g_new0(Policy, 1);

    policy->rules = g_ptr_array_new_with_free_func((GDestroyNotify)rule_free);
    policy->registries = json_incref(json_object_get(config, "registries"));
    for (RuleAction action = 0; action < RULE_ACTION_COUNT; action++) {
        json_t *text;
        gsize i;

        json_array_foreach (json_object_get(config, rule_action_name(action)), i, text)
            if (!add_rule(policy, action, json_string_value(text), NULL, error))
                return NULL;
    }
    return add_profile(policy, config, error) ? g_steal_pointer(&policy) : NULL;
}

void policy_free(Policy *policy)
{
    g_ptr_array_unref(policy->rules);
    json_decref(policy->registries);
    g_free(policy);
}

const GPtrArray *policy_rules(const Policy *policy)
{
    return policy->rules;
}

const Rule *policy_decide(const Policy *policy, const Target *target)
{
    const Rule *best = NULL;

    for (guint i = 0; i < policy->rules->len; i++) {
        const Rule *rule = policy->rules->pdata[i];
        int narrower;

        if (!rule_matches(rule, target))
            continue;
        if (rule->action == RULE_DENY)
            return rule;
        narrower = best != NULL ? rule_compare_narrowness(rule, best) : 1;
        if (narrower > 0 || (narrower == 0 && rule->action == RULE_ASK))
            best = rule;
    }
    return best;
}

static gboolean is_live_for(const Rule *rule, const char *host, guint16 port)
{
    return !rule_has_expired(rule) && rule_covers_endpoint(rule, host, port);
}

gboolean policy_judges_requests(const Policy *policy, const char *host, guint16 port)
{
    const Rule *whole = policy_decide(policy, &(Target){.host = host, .port = port});

    if (whole != NULL && whole->action == RULE_DENY)
        return FALSE;
    for (guint i = 0; i < policy->rules->len; i++) {
        const Rule *rule = policy->rules->pdata[i];
        gboolean conditional = rule->after != NULL || rule->bytes.amount != 0;

        if (!is_live_for(rule, host, port))
            continue;
        if (rule->requests.amount != 0)
            return TRUE;
        if (!rule_selects_requests(rule))
            continue;
        /* Nothing is opened for a rule that only repeats what holds for the whole connection. */
        if (whole == NULL ? rule->action != RULE_DENY
                          : rule->action != whole->action || conditional)
            return TRUE;
    }
    return FALSE;
}

gboolean policy_is_registry(const Policy *policy, const char *host, guint16 port)
{
    gsize i;
    json_t *registry;
    json_array_foreach (policy->registries, i, registry) {
        if (g_strcmp0(json_member_string(registry, "host"), host) == 0 &&
            json_member_int(registry, "port") == port)
            return TRUE;
    }
    return FALSE;
}

gboolean policy_opens(const Policy *policy, const char *host, guint16 port)
{
    /* On port 80 only the Host header tells apart the sites that share an address. */
    return (port == 80 && !g_str_equal(host, GATEWAY_HOST_NAME)) ||
           policy_is_registry(policy, host, port) || policy_judges_requests(policy, host, port);
}

GPtrArray *policy_conditions(const Policy *policy, const Target *target)
{
    GPtrArray *conditions = g_ptr_array_new();

    for (guint i = 0; i < policy->rules->len; i++) {
        Rule *rule = policy->rules->pdata[i];

        if (rule_restricts(rule, target))
            g_ptr_array_add(conditions, rule);
    }
    return conditions;
}

char *policy_command(const char *verb, const char *rule)
{
    gboolean plain = rule[strspn(rule, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "@.:/_-")] == '\0';
    g_autofree char *word = plain ? g_strdup(rule) : g_shell_quote(rule);

    return g_strdup_printf("vmctl net %s %s", verb, word);
}

/* The guest chose @path and the user may paste the result, so only tame characters are kept. */
static char *suggest_path(const char *path)
{
    gsize whole = strcspn(path, "?");
    gsize tame = strspn(path, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "@./_~+-");

    if (tame != whole || tame > MAX_SUGGESTED_PATH)
        for (tame = MIN(tame, MAX_SUGGESTED_PATH); tame > 0 && path[tame] != '/';)
            tame--;
    return g_strndup(path, tame > 1 ? tame : 0);
}

char *policy_suggest_rule(const Target *target)
{
    Address address;
    gboolean is_address = address_parse(target->host, &address);
    gboolean implied = (target->port == 80 || target->port == 443) && !is_address &&
                       !g_str_equal(target->host, GATEWAY_HOST_NAME);
    g_autofree char *endpoint =
        host_with_port(target->host, target->port, implied ? target->port : 0);
    g_autofree char *path = NULL;

    if (target->method == NULL)
        return g_steal_pointer(&endpoint);
    path = suggest_path(target->path);
    if (target->uploads && g_str_equal(target->method, "GET"))
        return g_strconcat(endpoint, path, NULL);
    return g_strconcat(target->method, " ", endpoint, path, NULL);
}

static char *allowing_command(const Target *target)
{
    g_autofree char *rule = policy_suggest_rule(target);

    return policy_command("allow", rule);
}

static Denial *denied_by(const Rule *rule)
{
    return denial_new(policy_command("rm deny", rule->text), "the rule 'deny %s' forbids it",
                      rule->text);
}

Denial *policy_denial(const Policy *policy, const Target *target)
{
    const Rule *rule = policy_decide(policy, target);

    if (rule != NULL)
        return rule->action == RULE_DENY ? denied_by(rule) : NULL;

    for (guint i = 0; i < policy->rules->len; i++) {
        rule = policy->rules->pdata[i];
        if (rule->action == RULE_ALLOW && rule_has_expired(rule) &&
            rule_covers_endpoint(rule, target->host, target->port))
            return denial_new(allowing_command(target), "its allowance has expired");
    }
    return denial_new(allowing_command(target), "no rule allows it");
}

/* Whether an allow or ask rule is explicit enough to reach an address that is not public. */
static gboolean vouches_for(const Rule *rule, const Target *target, const Address *address,
                            AddressClass class)
{
    gboolean names_port = rule_names_port(rule);

    if (rule->host_kind == RULE_HOST_NAME && g_str_equal(rule->name, target->host))
        return class <= ADDRESS_OWN || g_str_equal(rule->name, GATEWAY_HOST_NAME);
    if (rule->host_kind != RULE_HOST_RANGE || !address_range_contains(&rule->range, address))
        return FALSE;
    if (class == ADDRESS_PRIVATE || class == ADDRESS_OWN)
        return class == ADDRESS_PRIVATE || names_port;
    return rule->range.prefix == 128 && (class == ADDRESS_LINK_LOCAL || names_port);
}

Denial *policy_address_denial(const Policy *policy, const Target *target, const Address *address,
                              AddressClass class)
{
    g_autofree char *text = address_to_text(address);
    Target by_address = *target;
    Target needed = {.host = class <= ADDRESS_OWN ? target->host : text, .port = target->port};
    gboolean reachable = class == ADDRESS_PUBLIC;

    by_address.host = text;
    for (guint i = 0; i < policy->rules->len; i++) {
        const Rule *rule = policy->rules->pdata[i];

        if (rule->action == RULE_DENY) {
            if (rule->host_kind == RULE_HOST_RANGE && rule_matches(rule, &by_address))
                return denied_by(rule);
        } else if (!rule_has_expired(rule) && rule_covers_port(rule, target->port))
            reachable = reachable || vouches_for(rule, target, address, class);
    }

    if (class == ADDRESS_UNUSABLE)
        return denial_new(NULL, "it is %s", address_class_name(class));
    if (reachable)
        return NULL;
    /* The guest reads this too, so a private address is not named. Nor is the user led to open a
     * metadata service. */
    return denial_new(class != ADDRESS_LINK_LOCAL ? allowing_command(&needed) : NULL,
                      "it is at %s, which needs a rule of its own", address_class_name(class));
}
