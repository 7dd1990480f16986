#include "core/agent.h"

#include "common/text.h"
#include "core/agent-layer.h"
#include "core/fork.h"
#include "core/network.h"
#include "core/secrets.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "core/worktree.h"

static json_t *secret_names(const Agent *agent)
{
    json_t *names = json_array();
    const char *name;
    json_t *hosts;
    json_object_foreach (agent->secrets, name, hosts)
        json_array_append_new(names, json_string(name));
    return names;
}

static gboolean refuse_without_key(const Agent *agent, GError **error)
{
    json_auto_t *names = secret_names(agent);
    g_auto(GStrv) list = json_dup_bytes_array(names);
    g_autofree char *joined = g_strjoinv(" or ", list);
    return error_set(error, VMCTL_ERROR_NOT_FOUND,
                     "%s needs a key, which the VM will not see; export %s, or use 'vmctl secret "
                     "set'",
                     agent->name, joined);
}

/* Those of the agent's secrets that it is to have, as secrets_load() gives them. What the VM has
 * been given wins over the host's environment, of which only one variable is ever taken. */
static json_t *choose_keys(const Agent *agent, const Vm *vm, GError **error)
{
    json_auto_t *held = secrets_load(vm, error);
    json_auto_t *chosen = json_object();
    const char *name;
    json_t *hosts;
    json_object_foreach (agent->secrets, name, hosts) {
        if (json_object_get(held, name))
            json_object_set(chosen, name, json_object_get(held, name));
    }
    json_object_foreach (agent->secrets, name, hosts) {
        const char *value = g_getenv(name);
        if (value && *value && !json_object_size(chosen))
            json_object_set_new(chosen, name,
                                json_pack("{so sO}", "value", json_bytes(value), "hosts", hosts));
    }
    if (!held || (json_object_size(agent->secrets) && !json_object_size(chosen) &&
                  !refuse_without_key(agent, error)))
        return NULL;
    return g_steal_pointer(&chosen);
}

static gboolean give_key(Vm *vm, const char *name, json_t *key, User *user, GError **error)
{
    if (secret_exists(vm, name))
        return TRUE;
    g_autofree char *command = json_member_dup_bytes(key, "command");
    g_autofree char *value = command ? NULL : json_member_dup_bytes(key, "value");
    g_auto(GStrv) hosts = json_dup_bytes_array(json_object_get(key, "hosts"));
    SecretSource source = {value, command, json_member_int(key, "refresh")};
    if (!secret_set(vm, name, &source, (const char *const *)hosts, NULL, error))
        return FALSE;
    user_notice(user, "'%s' has a placeholder for %s; 'vmctl secret set' replaces the key",
                vm_name(vm), name);
    return TRUE;
}

/* A host that a rule allows already, perhaps with limits, or asks about, is left as it is. */
static gboolean allow_hosts(Vm *vm, json_t *hosts, User *user, GError **error)
{
    g_auto(GStrv) list = json_dup_bytes_array(hosts);
    for (char **host = list; *host; host++) {
        json_auto_t *decision = network_test(vm, NULL, *host, NULL);
        const char *verdict = json_member_string(decision, "verdict");
        if (verdict && !g_str_equal(verdict, rule_action_name(RULE_DENY)))
            continue;
        if (!network_add_rule(vm, RULE_ALLOW, *host, NULL, user, error))
            return FALSE;
        user_notice(user, "'%s' has a rule that allows %s; 'vmctl net rm' takes it back",
                    vm_name(vm), *host);
    }
    return TRUE;
}

static gboolean add_to_record(json_t *record, void *name, GError **error)
{
    if (!json_object_get(record, AGENTS_MEMBER))
        json_object_set_new(record, AGENTS_MEMBER, json_object());
    json_object_set_new(json_object_get(record, AGENTS_MEMBER), name, json_true());
    return TRUE;
}

static gboolean equip(Vm *vm, const Agent *agent, json_t *keys, User *user, GError **error)
{
    const char *name;
    json_t *key;
    json_object_foreach (keys, name, key) {
        if (!give_key(vm, name, key, user, error) ||
            !allow_hosts(vm, json_object_get(agent->secrets, name), user, error))
            return FALSE;
    }
    json_auto_t *hosts = json_bytes_array((const char *const *)agent->hosts);
    return allow_hosts(vm, hosts, user, error) && vm_edit(vm, add_to_record, agent->name, error) &&
           vm_announce_change(vm, error);
}

static Vm *fork_for(Vm *parent, const AgentRun *run, User *user, GError **error)
{
    g_autofree char *random = text_random_hex(2);
    g_autofree char *name =
        run->branch ? g_strdup(run->branch) : g_strconcat(run->name, "-", random, NULL);
    Vm *fork = vm_start(parent, user, error) ? vm_fork(parent, name, NULL, user, error) : NULL;
    if (fork)
        user_notice(user, "%s works on the branch %s, in the VM '%s'", run->name, name,
                    vm_name(fork));
    return fork;
}

/* Replaces *@vm with the VM to run in, and returns the guest's working folder. */
static char *make_place(Vm **vm, const VmTarget *target, const AgentRun *run, User *user,
                        GError **error)
{
    if (run->branch && !run->is_forked) {
        json_auto_t *worktree = worktree_add(target, run->branch, NULL, NULL, user, error);
        g_autofree char *path = json_member_dup_bytes(worktree, "path");
        return path && vm_reload(*vm, error) ? vm_guest_working_folder(*vm, path) : NULL;
    }
    g_autofree char *cwd = vm_guest_working_folder(*vm, target->folder);
    if (run->is_forked) {
        g_autoptr(Vm) parent = g_steal_pointer(vm);
        *vm = fork_for(parent, run, user, error);
    }
    return *vm ? g_steal_pointer(&cwd) : NULL;
}

int agent_run(const VmTarget *target, const AgentRun *run, const WireCommand *command, User *user,
              GError **error)
{
    g_autoptr(Agent) agent = agent_load(run->name, error);
    g_autoptr(Vm) vm = agent ? vm_ensure(target, user, error) : NULL;
    json_auto_t *keys = vm ? choose_keys(agent, vm, error) : NULL;
    g_autofree char *prefix = keys ? agent_layer_ensure(agent, FALSE, user, error) : NULL;
    g_autofree char *cwd = prefix ? make_place(&vm, target, run, user, error) : NULL;
    if (!cwd || !equip(vm, agent, keys, user, error))
        return -1;

    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, "sh", "-c", agent->run, agent->name, NULL);
    g_strv_builder_addv(words, (const char **)command->argv);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    g_auto(GStrv) environment =
        g_environ_setenv(g_strdupv(agent->environment), AGENT_PREFIX_VARIABLE, prefix, TRUE);
    WireCommand placed = *command;
    placed.argv = (const char *const *)argv;
    placed.environment = (const char *const *)environment;
    placed.cwd = cwd;
    return vm_exec(vm, &placed, user, error);
}

gboolean agent_update(const char *name, User *user, GError **error)
{
    g_autoptr(Agent) agent = agent_load(name, error);
    g_autofree char *prefix = agent ? agent_layer_ensure(agent, TRUE, user, error) : NULL;
    return prefix != NULL;
}

json_t *agent_list(void)
{
    json_t *list = json_array();
    g_auto(GStrv) names = agent_names();
    for (char **name = names; *name; name++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Agent) agent = agent_load(*name, &error);
        g_autofree char *prefix = agent ? agent_layer_find(agent) : NULL;
        json_array_append_new(list, json_pack("{ss so sb so}", "name", *name, "summary",
                                              json_bytes(agent ? agent->summary : error->message),
                                              "installed", prefix != NULL, "secrets",
                                              agent ? secret_names(agent) : json_array()));
    }
    return list;
}
