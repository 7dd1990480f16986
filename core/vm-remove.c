#include "core/vm-remove.h"

#include "common/files.h"
#include "common/text.h"
#include "core/git-vm.h"
#include "core/saved.h"
#include "core/storage.h"
#include "core/template.h"
#include "core/undo.h"
#include "core/vm-life.h"

#include <unistd.h>

#define PRUNED_TEMPLATE_SECONDS ((gint64)24 * 3600)

static void add_disk_loss(GStrvBuilder *losses, const Vm *vm, const char *disk, const char *holds)
{
    g_autofree char *path = vm_disk_path(vm, disk);
    g_autofree char *size = text_format_size(path_disk_usage(path));
    g_autofree char *line = g_strdup_printf("its %s disk (%s): %s", disk, size, holds);
    if (access(path, F_OK) == 0)
        g_strv_builder_add(losses, line);
}

GStrv vm_losses(Vm *vm, User *user)
{
    g_autoptr(GStrvBuilder) losses = g_strv_builder_new();
    vm_git_add_losses(vm, losses);
    undo_add_losses(vm, losses);
    add_disk_loss(losses, vm, "data", "the guest's home folder and guest-only folders");
    add_disk_loss(losses, vm, "system", "installed packages and other changes to the system");
    gsize snapshots = json_object_size(json_object_get(vm->record, "snapshots"));
    g_autofree char *line =
        g_strdup_printf("its snapshots (%zu), with their copies of the worktree", snapshots);
    if (snapshots > 0)
        g_strv_builder_add(losses, line);
    return g_strv_builder_end(losses);
}

static gboolean confirm_removal(Vm *vm, User *user, GError **error)
{
    g_auto(GStrv) losses = vm_losses(vm, user);
    g_autofree char *list = g_strjoinv("\n  ", losses);
    return !losses[0] ||
           user_confirm(user, "Removing '%s' loses:\n  %s\nRemove it?", vm_name(vm), list) ||
           error_set(error, VMCTL_ERROR_REFUSED,
                     "'%s' was kept; 'vmctl rm --force' removes it, and loses:\n  %s", vm_name(vm),
                     list);
}

gboolean vm_remove(Vm *vm, gboolean force, User *user, GError **error)
{
    if (!force && !confirm_removal(vm, user, error))
        return FALSE;
    /* Not vm_lock(), which needs a record that can be read. */
    g_autofree char *lock_path = vm_path(vm, VM_OPERATION_LOCK);
    auto_fd lock = file_lock(lock_path, TRUE, error);
    if (lock < 0 || !vm_halt(vm, error))
        return FALSE;
    vm_git_release(vm);
    return vm_delete_folder(vm, error);
}

static json_t *list_orphans(void)
{
    json_t *names = json_array();
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++) {
        Vm *vm = vms->pdata[i];
        g_autofree char *repository = json_member_dup_bytes(vm->record, "repository");
        g_autofree char *folder = json_member_dup_bytes(vm->record, "folder");
        if (folder && access(repository ? repository : folder, F_OK) < 0)
            json_array_append_new(names, json_string(vm_name(vm)));
    }
    return names;
}

static guint64 collect_unfinished_saves(void)
{
    guint64 freed = 0;
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++) {
        g_autofree char *path = vm_path(vms->pdata[i], VM_OPERATION_LOCK);
        auto_fd lock = file_lock(path, FALSE, NULL);
        if (lock >= 0 && vm_reload(vms->pdata[i], NULL))
            freed += saved_collect(vms->pdata[i]);
    }
    return freed;
}

json_t *vm_prune(User *user, GError **error)
{
    guint64 freed = vm_collect_leftovers() + collect_unfinished_saves() +
                    templates_collect(PRUNED_TEMPLATE_SECONDS);
    g_autoptr(GError) failure = NULL;
    if (!storage_collect(STORAGE_PRUNE, &freed, &failure))
        user_notice(user, "no image was deleted: %s", failure->message);
    return json_pack("{sI so}", "freed", (json_int_t)freed, "orphans", list_orphans());
}
