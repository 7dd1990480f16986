#include "core/ports.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

typedef gboolean (*PortChange)(Vm *vm, PortDirection direction, const char *text, User *user,
                               GError **error);

static gboolean change_each(Invocation *invocation, Vm *vm, PortChange change, GError **error)
{
    PortDirection direction =
        invocation_has(invocation, "from-host") ? PORT_FROM_HOST : PORT_PUBLISH;
    for (char **port = invocation->operands; *port; port++) {
        if (!change(vm, direction, *port, invocation->user, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean run_port_add(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    return vm && change_each(invocation, vm, ports_add, error);
}

static gboolean run_port_rm(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && change_each(invocation, vm, ports_remove, error);
}

static char *format_port(json_t *row, const char *side)
{
    int port = (int)json_member_int(row, side);
    return port ? g_strdup_printf("localhost:%d", port) : g_strdup("-");
}

static char *format_state(json_t *row)
{
    const char *state = json_member_string(row, "state");
    if (g_str_equal(state, "offered"))
        return g_strdup_printf("not published; 'vmctl port add %d' does it",
                               (int)json_member_int(row, "guest"));
    return json_member_dup_bytes(row, "reason") ?: g_strdup(state);
}

static void print_ports(json_t *rows)
{
    g_autoptr(Table) table = table_new((const char *[]){"HOST", "", "GUEST", "STATE", NULL});
    gsize index;
    json_t *row;
    json_array_foreach (rows, index, row) {
        table_take(table, format_port(row, "host"));
        table_add(table,
                  g_str_equal(json_member_string(row, "direction"), "publish") ? "->" : "<-");
        table_take(table, format_port(row, "guest"));
        table_take(table, format_state(row));
    }
    table_print(table);
}

static gboolean run_port_ls(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, ports_list(vm, error), print_ports);
}

static const VerbOption port_options[] = {
    {"from-host", NULL, "The other way: a service of the host's, on the guest's loopback"}, {0}};

const Verb verbs_ports[] = {
    {"port add", "[HOST-PORT:]GUEST-PORT...", "Publish a guest's port on the host's loopback",
     run_port_add, 1, ANY_NUMBER, 0, port_options},
    {"port rm", "PORT...", "Close a port, and cut its connections", run_port_rm, 1, ANY_NUMBER, 0,
     port_options},
    {"port ls", "", "Show the ports, and what else the guest listens on", run_port_ls, 0, 0,
     VERB_JSON, NULL},
    {0},
};
