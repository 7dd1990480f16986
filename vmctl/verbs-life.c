#include "common/format.h"
#include "common/text.h"
#include "core/saved.h"
#include "core/supervisor.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "core/vm-remove.h"
#include "core/vm-status.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <stdio.h>

static char *format_state(json_t *status)
{
    return g_strconcat(json_member_string(status, "state"),
                       json_member_bool(status, "unresponsive") ? " (unresponsive)" : "",
                       json_member_bool(status, "outdated") ? " (outdated)" : "", NULL);
}

static void print_vms(json_t *all)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"NAME", "STATE", "UP", "MEMORY", "DISK", "FOLDER", NULL});
    gsize index;
    json_t *status;
    json_array_foreach (all, index, status) {
        table_add(table, json_member_string(status, "name"));
        table_take(table, format_state(status));
        table_take(table, format_member_age(status, "started"));
        table_take(table, format_member_size(status, "memory_used"));
        table_take(table, format_member_size(status, "disk_used"));
        table_take(table, format_member_path(status, "folder"));
    }
    table_print(table);
}

static gboolean run_ls(Invocation *invocation, GError **error)
{
    return invocation_report(invocation, vm_status_of_all(), print_vms);
}

static void add_row(Table *table, const char *label, char *text)
{
    if (text) {
        table_add(table, label);
        table_take(table, text);
    }
}

static void add_machine_rows(Table *table, json_t *status)
{
    gboolean has_kvm = g_strcmp0(json_member_string(status, "accelerator"), "kvm") == 0;
    gboolean has_unit = g_strcmp0(json_member_string(status, "manager"), "systemd") == 0;
    g_autofree char *used = format_member_size(status, "memory_used");
    g_autofree char *memory = format_member_size(status, "memory");
    add_row(table, "up for", format_member_age(status, "started"));
    add_row(table, "processors",
            g_strdup_printf("%d, %s", (int)json_member_int(status, "cpus"),
                            has_kvm ? "KVM" : "TCG (emulated, since KVM does not work here)"));
    add_row(table, "memory", g_strdup_printf("%s of %s", used, memory));
    add_row(table, "supervisor",
            g_strdup(has_unit
                         ? "a systemd user unit"
                         : "detached, under limits of its own (there is no systemd user manager)"));
    add_row(table, "commands",
            g_strdup_printf("%d running", (int)json_member_int(status, "commands")));
}

static void print_status(json_t *status)
{
    g_autoptr(Table) table = table_new((const char *[]){"", "", NULL});
    add_row(table, "name", json_member_dup_bytes(status, "name"));
    add_row(table, "state", format_state(status));
    add_row(table, "reason", json_member_dup_bytes(status, "reason"));
    json_t *shares = json_object_get(status, "shares");
    for (gsize i = 0; i < json_array_size(shares); i++)
        add_row(table, "shares", format_member_path(json_array_get(shares, i), "path"));
    add_row(table, "disk", format_member_size(status, "disk_used"));
    if (json_object_get(status, "accelerator"))
        add_machine_rows(table, status);

    const char *label;
    json_t *summary;
    json_object_foreach (json_object_get(status, "summaries"), label, summary)
        add_row(table, label, json_dup_bytes(summary));
    table_print(table);
}

static gboolean run_status(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, vm_status(vm), print_status);
}

static void print_log(json_t *log)
{
    fputs(json_member_string(log, "text"), stdout);
}

static gboolean run_logs(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    g_autofree char *text = vm ? vm_logs(vm, invocation->operands[0], error) : NULL;
    return text && invocation_report(invocation, json_pack("{ss}", "text", text), print_log);
}

static void print_commands(json_t *commands)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"ID", "AGE", "USER", "MODE", "COMMAND", NULL});
    gsize index;
    json_t *command;
    json_array_foreach (commands, index, command) {
        g_auto(GStrv) argv = json_dup_bytes_array(json_object_get(command, "command"));
        table_take(table, g_strdup_printf("%" G_GINT64_FORMAT, json_member_int(command, "id")));
        table_take(table, format_member_age(command, "started"));
        table_add(table, json_member_bool(command, "root") ? "root" : g_get_user_name());
        table_add(table, json_member_bool(command, "detached") ? "detached" : "attached");
        table_take(table, text_format_command((const char *const *)argv));
    }
    table_print(table);
}

static gboolean run_ps(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, vm_commands(vm, error), print_commands);
}

static gboolean run_kill(Invocation *invocation, GError **error)
{
    const char *signal_name = invocation_option(invocation, "signal");
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    for (char **id = invocation->operands; vm && *id; id++) {
        if (!vm_signal_command(vm, *id, signal_name ? signal_name : "TERM", error))
            return FALSE;
    }
    return vm != NULL;
}

static gboolean run_stop(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && vm_stop(vm, invocation_has(invocation, "force"), error);
}

static gboolean run_pause(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && vm_pause(vm, error);
}

static gboolean run_resume(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm &&
           (vm_is_hibernated(vm) ? vm_start(vm, invocation->user, error) : vm_resume(vm, error));
}

static gboolean run_hibernate(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && vm_hibernate(vm, error);
}

static gboolean run_rm(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && vm_remove(vm, invocation_has(invocation, "force"), invocation->user, error);
}

static void print_pruned(json_t *pruned)
{
    g_autofree char *freed = format_member_size(pruned, "freed");
    print_line("Freed %s.", freed);
    g_auto(GStrv) orphans = json_dup_bytes_array(json_object_get(pruned, "orphans"));
    for (char **name = orphans; *name; name++)
        print_line("The folder of '%s' is gone; 'vmctl --vm %s rm' removes that VM.", *name, *name);
}

static gboolean run_prune(Invocation *invocation, GError **error)
{
    return invocation_report(invocation, vm_prune(invocation->user, error), print_pruned);
}

static gboolean run_supervise(Invocation *invocation, GError **error)
{
    invocation->status = supervisor_main(invocation->operands[0]);
    return TRUE;
}

static const VerbOption kill_options[] = {{"signal", "NAME", "Send that signal, not TERM"}, {0}};
static const VerbOption stop_options[] = {{"force", NULL, "Cut the power at once"}, {0}};
static const VerbOption rm_options[] = {{"force", NULL, "Do not ask"}, {0}};

const Verb verbs_life[] = {
    {"ls", "", "List all VMs", run_ls, 0, 0, VERB_JSON, NULL},
    {"status", "", "Show how the VM is doing", run_status, 0, 0, VERB_JSON, NULL},
    {"logs", "[ID]", "Show the console, or a detached command's output", run_logs, 0, 1, VERB_JSON,
     NULL},
    {"ps", "", "List the commands that are running", run_ps, 0, 0, VERB_JSON, NULL},
    {"kill", "ID...", "Signal running commands", run_kill, 1, ANY_NUMBER, 0, kill_options},
    {"stop", "", "Let commands finish, then shut the VM down", run_stop, 0, 0, 0, stop_options},
    {"pause", "", "Freeze the VM", run_pause, 0, 0, 0, NULL},
    {"resume", "", "Let a paused or hibernated VM go on", run_resume, 0, 0, 0, NULL},
    {"hibernate", "", "Save the VM to disk and free its memory", run_hibernate, 0, 0, 0, NULL},
    {"rm", "", "Delete the VM and its disks", run_rm, 0, 0, 0, rm_options},
    {"prune", "", "Delete what no VM needs", run_prune, 0, 0, VERB_JSON, NULL},
    {SUPERVISOR_VERB, "FOLDER", "Be a VM's supervisor", run_supervise, 1, 1, VERB_HIDDEN, NULL},
    {0},
};
