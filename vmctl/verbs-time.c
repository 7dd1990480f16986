#include "common/format.h"
#include "core/fork.h"
#include "core/snapshot.h"
#include "core/vm-status.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

static void print_saved(json_t *snapshot)
{
    print_line("Saved the snapshot '%s'.", json_member_string(snapshot, "name"));
}

static gboolean run_save(Invocation *invocation, GError **error)
{
    SnapshotFlags flags =
        invocation_has(invocation, "disk-only") ? SNAPSHOT_DISK_ONLY : SNAPSHOT_WHOLE;
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(
                     invocation,
                     snapshot_save(vm, invocation->operands[0], flags, invocation->user, error),
                     print_saved);
}

static gboolean run_restore(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && snapshot_restore(vm, invocation->operands[0], invocation_has(invocation, "files"),
                                  NULL, invocation->user, error);
}

static void print_snapshots(json_t *snapshots)
{
    g_autoptr(Table) table = table_new((const char *[]){"NAME", "AGE", "SIZE", "HOLDS", NULL});
    gsize index;
    json_t *snapshot;
    json_array_foreach (snapshots, index, snapshot) {
        table_add(table, json_member_string(snapshot, "name"));
        table_take(table, format_member_age(snapshot, "created"));
        table_take(table, format_member_size(snapshot, "size"));
        table_take(table,
                   g_strconcat("disks", json_member_bool(snapshot, "has_memory") ? ", memory" : "",
                               json_member_bool(snapshot, "has_files") ? ", files" : "", NULL));
    }
    table_print(table);
}

static gboolean run_ls(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, snapshot_list(vm), print_snapshots);
}

static gboolean run_rm(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    for (char **name = invocation->operands; vm && *name; name++) {
        if (!snapshot_remove(vm, *name, error))
            return FALSE;
    }
    return vm != NULL;
}

static void print_fork(json_t *status)
{
    g_autofree char *folder = format_member_path(status, "folder");
    print_line("'%s' is running, with its files in %s.", json_member_string(status, "name"),
               folder);
}

static gboolean run_fork(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) parent = invocation_vm(invocation, error);
    g_autoptr(Vm) child =
        parent ? vm_fork(parent, invocation->operands[0], NULL, invocation->user, error) : NULL;
    return child && invocation_report(invocation, vm_status(child), print_fork);
}

static const VerbOption save_options[] = {{"disk-only", NULL, "Leave out the memory"}, {0}};
static const VerbOption restore_options[] = {{"files", NULL, "Set the worktree's files back too"},
                                             {0}};

const Verb verbs_time[] = {
    {"snapshot save", "[NAME]", "Save the disks, the memory and the worktree's files", run_save, 0,
     1, VERB_JSON, save_options},
    {"snapshot restore", "[NAME]", "Go back to a snapshot, by default the newest", run_restore, 0,
     1, 0, restore_options},
    {"snapshot ls", "", "List the snapshots", run_ls, 0, 0, VERB_JSON, NULL},
    {"snapshot rm", "NAME...", "Delete snapshots", run_rm, 1, ANY_NUMBER, 0, NULL},
    {"fork", "NAME", "Make a running copy of the VM, on a new branch", run_fork, 1, 1, VERB_JSON,
     NULL},
    {0},
};
