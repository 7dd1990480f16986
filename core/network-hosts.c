#include "core/network-hosts.h"

#include "core/network.h"
#include "core/packages.h"

#define MAX_HOSTS 200

static void set_state(json_t *host, const char *state, json_t *cause)
{
    json_object_update_new(host, json_pack("{ss sO? sO?}", "state", state, "reason",
                                           json_object_get(cause, "reason"), "remedy",
                                           json_object_get(cause, "remedy")));
}

static void count_event(json_t *hosts, json_t *event, const char *state, const char *counter)
{
    const char *name = json_member_string(event, "host");
    if (!name)
        return;
    g_autofree char *key = host_with_port(name, (guint16)json_member_int(event, "port"), 0);
    json_t *host = json_object_get(hosts, key);
    if (!host) {
        if (json_object_size(hosts) == MAX_HOSTS)
            json_object_del(hosts, json_object_iter_key(json_object_iter(hosts)));
        host = json_pack("{ss sO?}", "host", name, "port", json_object_get(event, "port"));
        json_object_set_new(hosts, key, host);
    }
    if (counter)
        json_object_set_new(host, counter, json_integer(json_member_int(host, counter) + 1));
    set_state(host, state, event);
}

/* A host whose verdict is new since its last connection shows the verdict. */
static void judge_again(json_t *hosts, const Vm *vm)
{
    const char *key;
    json_t *host;
    json_object_foreach (hosts, key, host) {
        json_auto_t *test = network_test(vm, NULL, key, NULL);
        const char *verdict = json_member_string(test, "verdict");
        if (g_strcmp0(verdict, "deny") == 0)
            set_state(host, json_member_string(test, "rule") ? "denied" : "blocked", test);
        else if (g_strcmp0(verdict, "allow") == 0 && !json_member_bool(test, "opened"))
            set_state(host, "allowed", NULL);
    }
}

void network_hosts_add(json_t *hosts, const Vm *vm, json_t *events)
{
    gboolean has_new_rules = FALSE;
    gsize index;
    json_t *event;
    json_array_foreach (events, index, event) {
        const char *kind = json_member_string(event, "kind") ?: "";
        if (g_str_equal(kind, "connection") || g_str_equal(kind, "request"))
            count_event(hosts, event, "allowed", "allowed");
        else if (g_str_equal(kind, "denial"))
            count_event(hosts, event, "blocked", "blocked");
        else if (g_str_equal(kind, "failure"))
            count_event(hosts, event, "failed", NULL);
        has_new_rules = has_new_rules || g_str_equal(kind, "policy");
    }
    if (has_new_rules)
        judge_again(hosts, vm);
}

gboolean network_apply_remedy(Vm *vm, const char *remedy, User *user, GError **error)
{
    int count = 0;
    g_auto(GStrv) words = NULL;
    if (g_shell_parse_argv(remedy, &count, &words, NULL) && count == 4 && *words[3] != '-') {
        if (g_str_has_prefix(remedy, "vmctl net allow "))
            return network_add_rule(vm, RULE_ALLOW, words[3], NULL, user, error);
        if (g_str_has_prefix(remedy, "vmctl net rm "))
            return network_remove_rule(vm, NULL, words[3], user, error);
        if (g_str_has_prefix(remedy, "vmctl packages allow "))
            return packages_allow(vm, (const char *[]){words[3], NULL}, user, error);
    }
    return error_set(error, VMCTL_ERROR_INVALID, "that takes more than a rule; run: %s", remedy);
}
