/* The verbs through which other programs use VMs. */
#include "core/agent.h"
#include "core/ssh.h"
#include "rpc/mcp.h"
#include "rpc/rpc.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <stdio.h>
#include <unistd.h>

#define DEFAULT_POOL_SIZE 1
#define DEFAULT_SANDBOX_LIMIT 8
#define COUNT_LIMIT 1024

static gboolean run_ssh(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    invocation->status = vm ? ssh_run(vm, (const char *const *)invocation->operands, error) : -1;
    return invocation->status >= 0;
}

/* Not sanitized, since ssh must find the paths as they are. No byte of it is a guest's. */
static void print_ssh_config(json_t *described)
{
    g_autofree char *config = json_member_dup_bytes(described, "config");
    fputs(config, stdout);
}

static gboolean run_ssh_config(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    return vm && invocation_report(invocation, ssh_describe(vm, error), print_ssh_config);
}

static gboolean run_ssh_proxy(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    invocation->status = vm ? ssh_proxy(vm, invocation->user, error) : -1;
    return invocation->status >= 0;
}

static void print_agents(json_t *agents)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"NAME", "INSTALLED", "SUMMARY", "KEY FROM", NULL});
    gsize index;
    json_t *agent;
    json_array_foreach (agents, index, agent) {
        g_auto(GStrv) secrets = json_dup_bytes_array(json_object_get(agent, "secrets"));
        g_autofree char *summary = json_member_dup_bytes(agent, "summary");
        table_add(table, json_member_string(agent, "name"));
        table_add(table, json_member_bool(agent, "installed") ? "yes" : "no");
        table_add(table, summary ? summary : "-");
        table_take(table, g_strjoinv(", ", secrets));
    }
    table_print(table);
}

static gboolean run_agent(Invocation *invocation, GError **error)
{
    const char *name = invocation->operands[0];
    if (invocation_has(invocation, "update"))
        return name ? agent_update(name, invocation->user, error)
                    : error_set(error, VMCTL_ERROR_INVALID, "name the agent to update");
    if (!name)
        return invocation_report(invocation, agent_list(), print_agents);
    AgentRun run = {name, invocation_option(invocation, "worktree"),
                    invocation_has(invocation, "fork")};
    WireCommand command = {
        .argv = (const char *const *)invocation->operands + 1,
        .is_foreground = TRUE,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .error = STDERR_FILENO,
        .cancel = -1,
    };
    invocation->status = agent_run(&invocation->target, &run, &command, invocation->user, error);
    return invocation->status >= 0;
}

static gboolean parse_count(const Invocation *invocation, const char *option, guint least,
                            guint *count, GError **error)
{
    const char *text = invocation_option(invocation, option);
    guint64 number = *count;
    if (text && !g_ascii_string_to_unsigned(text, 10, least, COUNT_LIMIT, &number, NULL))
        return error_set(error, VMCTL_ERROR_INVALID, "--%s takes a number from %u to %d", option,
                         least, COUNT_LIMIT);
    *count = (guint)number;
    return TRUE;
}

static gboolean run_rpc(Invocation *invocation, GError **error)
{
    guint pool_size = DEFAULT_POOL_SIZE;
    return parse_count(invocation, "pool", 0, &pool_size, error) && rpc_run(pool_size, error);
}

static json_t *values_of(const Invocation *invocation, const char *option)
{
    g_auto(GStrv) values = invocation_values(invocation, option);
    return json_bytes_array((const char *const *)values);
}

static void add_shares(json_t *shares, const Invocation *invocation, const char *option,
                       gboolean is_writable)
{
    json_auto_t *paths = values_of(invocation, option);
    for (gsize i = 0; i < json_array_size(paths); i++)
        json_array_append_new(shares, json_pack("{sO sb}", "path", json_array_get(paths, i),
                                                "writable", is_writable));
}

static json_t *policy_of(const Invocation *invocation)
{
    json_t *shares = json_array();
    add_shares(shares, invocation, "share", FALSE);
    add_shares(shares, invocation, "writable", TRUE);
    json_t *images = values_of(invocation, "image");
    json_t *policy =
        json_pack("{ss so so so sO*}", "network", "none", "allow", values_of(invocation, "allow"),
                  "shares", shares, "images", images, "image", json_array_get(images, 0));
    for (const char **option = (const char *[]){"network", "cpus", "memory", NULL}; *option;
         option++) {
        if (invocation_has(invocation, *option))
            json_object_set_new(policy, *option,
                                json_bytes(invocation_option(invocation, *option)));
    }
    return policy;
}

static gboolean run_mcp(Invocation *invocation, GError **error)
{
    json_auto_t *policy = policy_of(invocation);
    SandboxesConfig config = {
        .policy = policy, .limit = DEFAULT_SANDBOX_LIMIT, .pool_size = DEFAULT_POOL_SIZE};
    return parse_count(invocation, "pool", 0, &config.pool_size, error) &&
           parse_count(invocation, "limit", 1, &config.limit, error) && mcp_run(&config, error);
}

static const VerbOption agent_options[] = {
    {"worktree", "BRANCH", "Work on that branch, in a worktree of its own"},
    {"fork", NULL, "Work in a fork of the VM, with a worktree of its own"},
    {"update", NULL, "Install the agent's newest release, and do not run it"},
    {"yes", NULL, "Share the folder even though it is no repository"},
    {0},
};

static const VerbOption rpc_options[] = {
    {"pool", "N", "Keep N VMs ready to become sandboxes; by default 1"},
    {0},
};

static const VerbOption mcp_options[] = {
    {"network", "PROFILE", "The widest network that a sandbox may ask for; by default none"},
    {"allow", "RULE", "A network rule that it may ask for; may be repeated"},
    {"share", "FOLDER", "A folder that it may ask to read; may be repeated"},
    {"writable", "FOLDER", "A folder that it may ask to read or change; may be repeated"},
    {"image", "IMAGE", "An image that it may ask for; the first is the default"},
    {"memory", "SIZE", "Memory for each sandbox"},
    {"cpus", "N", "Processors for each sandbox"},
    {"limit", "N", "The most sandboxes at once; by default 8"},
    {"pool", "N", "Keep N VMs ready, within that limit; by default 1"},
    {0},
};

const Verb verbs_tools[] = {
    {"ssh", "[-- SSH-ARGUMENT...]", "Connect to the VM with OpenSSH", run_ssh, 0, ANY_NUMBER,
     VERB_COMMAND | VERB_OWN_STATUS, NULL},
    {"ssh-config", "", "Print the VM's block for ssh_config, for scp, rsync and editors",
     run_ssh_config, 0, 0, VERB_JSON, NULL},
    {SSH_PROXY_VERB, "", "Be ssh's ProxyCommand", run_ssh_proxy, 0, 0, VERB_HIDDEN, NULL},
    {"agent", "[NAME [-- ARGUMENT...]]", "Run a coding agent in the VM, or list the agents",
     run_agent, 0, ANY_NUMBER, VERB_JSON | VERB_OWN_STATUS, agent_options},
    {"mcp", "", "Offer sandboxes to an agent on the host, as an MCP server", run_mcp, 0, 0, 0,
     mcp_options},
    {"rpc", "", "Serve JSON-RPC on standard input and output", run_rpc, 0, 0, 0, rpc_options},
    {0},
};
