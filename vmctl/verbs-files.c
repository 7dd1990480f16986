#include "common/format.h"
#include "core/mount.h"
#include "core/undo.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

static gboolean run_mount_add(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    return vm && mount_add(vm, invocation->operands[0], invocation_has(invocation, "ro"),
                           invocation->user, error);
}

static gboolean run_mount_rm(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && mount_remove(vm, invocation->operands[0], error);
}

static void print_mounts(json_t *mounts)
{
    g_autoptr(Table) table = table_new((const char *[]){"FOLDER", "MODE", "IN THE VM", NULL});
    gsize index;
    json_t *mount;
    json_array_foreach (mounts, index, mount) {
        table_take(table, format_member_path(mount, "path"));
        table_add(table, json_member_bool(mount, "missing")     ? "missing"
                         : json_member_bool(mount, "read_only") ? "read-only"
                                                                : "writable");
        table_take(table, format_member_path(mount, "guest_path"));
    }
    table_print(table);
}

static gboolean run_mount_ls(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, mount_list(vm), print_mounts);
}

static char *format_paths(const json_t *batch)
{
    g_auto(GStrv) paths = json_dup_bytes_array(json_object_get(batch, "paths"));
    g_autofree char *joined = g_strjoinv(", ", paths);
    gint64 more = json_member_int(batch, "count") - g_strv_length(paths);
    return more > 0 ? g_strdup_printf("%s and %" G_GINT64_FORMAT " more", joined, more)
                    : g_steal_pointer(&joined);
}

static void print_batches(json_t *batches)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"ID", "AGE", "SIZE", "SHARE", "PATHS", NULL});
    gsize index;
    json_t *batch;
    json_array_foreach (batches, index, batch) {
        table_add(table, json_member_string(batch, "id"));
        table_take(table, format_member_age(batch, "time"));
        table_take(table, format_member_size(batch, "size"));
        table_take(table, format_member_path(batch, "share"));
        table_take(table, format_paths(batch));
    }
    table_print(table);
}

static void print_outcome(json_t *outcome)
{
    gsize restored = json_array_size(json_object_get(outcome, "restored"));
    gsize replaced = json_array_size(json_object_get(outcome, "replaced"));
    json_t *failed = json_object_get(outcome, "failed");
    gsize index;
    json_t *failure;
    json_array_foreach (failed, index, failure) {
        g_autofree char *path = format_member_path(failure, "path");
        print_line("Cannot restore %s: %s.", path, json_member_string(failure, "reason"));
    }
    if (restored > 0)
        print_line("Restored %zu %s.", restored, restored == 1 ? "path" : "paths");
    if (json_array_size(failed) > 0)
        print_line("The copies are still kept; clear the cause and undo again.");
    else if (restored == 0)
        print_line("There is nothing to undo.");
    if (replaced > 0)
        print_line("What stood in the way is kept too; see 'vmctl undo --list'.");
    if (json_member_int(outcome, "remaining") > 0)
        print_line("Other changes can be undone as well; see 'vmctl undo --list'.");
}

static gboolean run_undo(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    UndoChoice choice = {invocation->operands[0], invocation_has(invocation, "all")};
    if (!vm)
        return FALSE;
    if (invocation_has(invocation, "list"))
        return invocation_report(invocation, undo_list(vm, error), print_batches);
    if (invocation_has(invocation, "forget"))
        return undo_forget(vm, choice, error);
    json_t *outcome = undo_restore(vm, choice, error);
    invocation->status = json_array_size(json_object_get(outcome, "failed")) > 0;
    return invocation_report(invocation, outcome, print_outcome);
}

static const VerbOption mount_options[] = {
    {"ro", NULL, "Read-only"}, {"yes", NULL, "Share a folder that is no repository"}, {0}};
static const VerbOption undo_options[] = {{"list", NULL, "Show what is kept"},
                                          {"all", NULL, "Everything that is kept, not the latest"},
                                          {"forget", NULL, "Drop the copies instead"},
                                          {0}};

const Verb verbs_files[] = {
    {"mount add", "PATH", "Show the VM another folder", run_mount_add, 1, 1, 0, mount_options},
    {"mount rm", "PATH", "Take a folder away from the VM", run_mount_rm, 1, 1, 0, NULL},
    {"mount ls", "", "List the folders that the VM sees", run_mount_ls, 0, 0, VERB_JSON, NULL},
    {"undo", "[ID]", "Bring back what the VM last deleted or overwrote", run_undo, 0, 1, VERB_JSON,
     undo_options},
    {0},
};
