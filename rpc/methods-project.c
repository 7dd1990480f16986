/* More of what the command line does: snapshots, worktrees, ports, secrets and copies. */
#include "rpc/command.h"
#include "rpc/rpc.h"

#include "core/copy.h"
#include "core/fork.h"
#include "core/packages.h"
#include "core/ports.h"
#include "core/review.h"
#include "core/secrets.h"
#include "core/storage.h"
#include "core/undo.h"
#include "core/vm-status.h"
#include "core/worktree.h"

static json_t *list_snapshots(RpcCall *call, GError **error)
{
    return snapshot_list(call->vm);
}

static json_t *save_snapshot(RpcCall *call, GError **error)
{
    SnapshotFlags flags = rpc_flag(call, "disk_only") ? SNAPSHOT_DISK_ONLY : SNAPSHOT_WHOLE;
    const char *name = rpc_text(call, "name");
    return vm_is_sandbox(call->vm)
               ? sandboxes_save(call->sandboxes, call->vm->id, name, flags, call->user, error)
               : snapshot_save(call->vm, name, flags, call->user, error);
}

static json_t *restore_snapshot(RpcCall *call, GError **error)
{
    const char *name = rpc_text(call, "name");
    gboolean with_files = rpc_flag(call, "files");
    if (!vm_is_sandbox(call->vm))
        return rpc_done(snapshot_restore(call->vm, name, with_files, NULL, call->user, error));
    if (with_files)
        return rpc_done(error_set(error, VMCTL_ERROR_INVALID,
                                  "a sandbox's snapshots hold no files of the host's"));
    return rpc_done(sandboxes_restore(call->sandboxes, call->vm->id, name, call->user, error));
}

static json_t *remove_snapshot(RpcCall *call, GError **error)
{
    return rpc_done(snapshot_remove(call->vm, rpc_text(call, "name"), error));
}

static json_t *fork_vm(RpcCall *call, GError **error)
{
    g_autoptr(Vm) child = vm_fork(call->vm, rpc_text(call, "name"), NULL, call->user, error);
    return child ? vm_status(child) : NULL;
}

static VmTarget target_of(const RpcCall *call)
{
    return (VmTarget){.name = call->vm->id, .folder = "/"};
}

static json_t *list_worktrees(RpcCall *call, GError **error)
{
    VmTarget target = target_of(call);
    return worktree_list(&target, error);
}

static json_t *add_worktree(RpcCall *call, GError **error)
{
    VmTarget target = target_of(call);
    return worktree_add(&target, rpc_text(call, "branch"), NULL, rpc_text(call, "start"),
                        call->user, error);
}

static json_t *remove_worktree(RpcCall *call, GError **error)
{
    VmTarget target = target_of(call);
    return rpc_done(worktree_remove(&target, rpc_text(call, "branch"), rpc_flag(call, "force"),
                                    call->user, error));
}

static json_t *review(RpcCall *call, GError **error)
{
    return vm_review(call->vm, rpc_flag(call, "done"), error);
}

static json_t *list_undo(RpcCall *call, GError **error)
{
    return undo_list(call->vm, error);
}

static json_t *undo(RpcCall *call, GError **error)
{
    return undo_restore(call->vm, (UndoChoice){rpc_text(call, "id"), rpc_flag(call, "all")}, error);
}

static PortDirection direction_of(const RpcCall *call)
{
    return rpc_flag(call, "from_host") ? PORT_FROM_HOST : PORT_PUBLISH;
}

static json_t *list_ports(RpcCall *call, GError **error)
{
    return ports_list(call->vm, error);
}

static json_t *add_port(RpcCall *call, GError **error)
{
    return rpc_done(
        ports_add(call->vm, direction_of(call), rpc_text(call, "port"), call->user, error));
}

static json_t *remove_port(RpcCall *call, GError **error)
{
    return rpc_done(
        ports_remove(call->vm, direction_of(call), rpc_text(call, "port"), call->user, error));
}

static json_t *list_secrets(RpcCall *call, GError **error)
{
    return secrets_list(call->vm, error);
}

static json_t *set_secret(RpcCall *call, GError **error)
{
    g_auto(GStrv) hosts = json_dup_bytes_array(json_object_get(call->params, "hosts"));
    SecretSource source = {.value = rpc_text(call, "value")};
    return rpc_done(secret_set(call->vm, rpc_text(call, "name"), &source,
                               (const char *const *)hosts, call->user, error));
}

static json_t *remove_secret(RpcCall *call, GError **error)
{
    return rpc_done(secret_remove(call->vm, rpc_text(call, "name"), error));
}

static json_t *list_packages(RpcCall *call, GError **error)
{
    return packages_list(call->vm, NULL, error);
}

static json_t *copy(RpcCall *call, GError **error)
{
    g_autofree char *folder = g_get_current_dir();
    g_autofree char *source = json_member_dup_bytes(call->params, "source");
    g_autofree char *destination = json_member_dup_bytes(call->params, "destination");
    return rpc_done((rpc_flag(call, "to_host") ? copy_from_guest : copy_to_guest)(
        call->vm, folder, source, destination, rpc_flag(call, "root"), call->user, error));
}

static json_t *list_images(RpcCall *call, GError **error)
{
    return storage_list();
}

#define SECRET_PARAM NEEDS("name", PARAM_TEXT, "The variable that holds its placeholder")
#define BRANCH_PARAM NEEDS("branch", PARAM_TEXT, "The worktree's branch")

static const Param port_params[] = {
    VM_PARAM,
    NEEDS("port", PARAM_TEXT, "PORT or HOST-PORT:GUEST-PORT"),
    MAY("from_host", PARAM_BOOL, "The host's port is shown to the guest"),
    {0},
};

const RpcMethod rpc_project_methods[] = {
    {"snapshot.list", "List a VM's snapshots", list_snapshots, PARAMS(VM_PARAM)},
    {"snapshot.save", "Save a VM's disks and memory", save_snapshot,
     PARAMS(VM_PARAM, MAY("name", PARAM_TEXT, "By default the next number"),
            MAY("disk_only", PARAM_BOOL, "Leave the memory out"))},
    {"snapshot.restore", "Take a VM back to a snapshot", restore_snapshot,
     PARAMS(VM_PARAM, MAY("name", PARAM_TEXT, "By default the newest"),
            MAY("files", PARAM_BOOL, "Bring back the worktree's files too"))},
    {"snapshot.remove", "Delete a snapshot", remove_snapshot,
     PARAMS(VM_PARAM, NEEDS("name", PARAM_TEXT, "The snapshot's name"))},
    {"vm.fork", "Make a running copy of a project's VM", fork_vm,
     PARAMS(VM_PARAM, NEEDS("name", PARAM_TEXT, "For the copy and its branch"))},

    {"worktree.list", "List a repository's worktrees", list_worktrees, PARAMS(VM_PARAM)},
    {"worktree.add", "Check a branch out in a new worktree, and share it", add_worktree,
     PARAMS(VM_PARAM, BRANCH_PARAM, MAY("start", PARAM_TEXT, "Where a new branch starts"))},
    {"worktree.remove", "Take a worktree from the VM", remove_worktree,
     PARAMS(VM_PARAM, BRANCH_PARAM, MAY("force", PARAM_BOOL, "Even with uncommitted changes"))},
    {"review", "List what the guest has changed", review,
     PARAMS(VM_PARAM, MAY("done", PARAM_BOOL, "Start the next review from here"))},
    {"undo.list", "List what can be brought back", list_undo, PARAMS(VM_PARAM)},
    {"undo.restore", "Bring back what the guest deleted or overwrote", undo,
     PARAMS(VM_PARAM, MAY("id", PARAM_TEXT, "That batch, and not the newest"),
            MAY("all", PARAM_BOOL, "Every batch"))},

    {"port.list", "List a VM's ports", list_ports, PARAMS(VM_PARAM)},
    {"port.add", "Publish a guest's port on the host's loopback", add_port, port_params},
    {"port.remove", "Take a port back", remove_port, port_params},
    {"secret.list", "List a VM's secrets, without their values", list_secrets, PARAMS(VM_PARAM)},
    {"secret.set", "Give a VM a placeholder for a secret", set_secret,
     PARAMS(VM_PARAM, SECRET_PARAM, NEEDS("value", PARAM_TEXT, "The real value"),
            MAY("hosts", PARAM_NAMES, "Rules for the hosts that may see it"))},
    {"secret.remove", "Take a secret back", remove_secret, PARAMS(VM_PARAM, SECRET_PARAM)},
    {"packages.list", "List the packages that a VM has fetched", list_packages, PARAMS(VM_PARAM)},
    {"copy", "Copy a file or folder into or out of a guest", copy,
     PARAMS(VM_PARAM, NEEDS("source", PARAM_NAME, "What to copy"),
            NEEDS("destination", PARAM_NAME, "Where to"),
            MAY("to_host", PARAM_BOOL, "The source is the guest's"), ROOT_PARAM)},
    {"image.list", "List the images", list_images, NULL},
    {0},
};
