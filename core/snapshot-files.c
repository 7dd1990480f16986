#include "core/snapshot-files.h"

#include "common/files.h"
#include "core/saved.h"
#include "core/share-policy.h"
#include "core/vm-disks.h"
#include "share/store.h"

#include <errno.h>
#include <unistd.h>

static char *files_of(const Vm *vm, json_t *snapshot)
{
    g_autofree char *folder = saved_folder(vm, json_member_string(snapshot, "saved"));
    return g_build_filename(folder, SAVED_FILES, NULL);
}

GHashTable *snapshot_files_list(const Vm *vm, const char *folder, gboolean with_ignored,
                                GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    g_autoptr(ShareRules) rules = settings ? share_policy_rules_with_links(settings, folder) : NULL;
    return rules ? tree_list(folder, rules, with_ignored, error) : NULL;
}

static gboolean check_room(guint64 bytes, void *vm, GError **error)
{
    return vm_check_room(vm, bytes, error);
}

gboolean snapshot_files_copy(const Vm *vm, const char *from, const char *to, const char *earlier,
                             GHashTable *paths, GError **error)
{
    return tree_copy(&(TreeCopy){from, to, earlier, check_room, (void *)vm}, paths, error);
}

static gboolean remove_private(const char *state_dir, GError **error)
{
    g_autofree char *stores = g_build_filename(state_dir, STORE_FOLDER, NULL);
    g_auto(GStrv) shares = folder_list(stores);
    for (char **share = shares; *share; share++) {
        g_autofree char *folder = store_path(state_dir, *share, STORE_PRIVATE);
        if (!folder_remove_tree(folder, error))
            return FALSE;
    }
    return TRUE;
}

gboolean snapshot_files_copy_private(const Vm *vm, const char *from_dir, const char *to_dir,
                                     gboolean is_durable, GError **error)
{
    g_autofree char *stores = g_build_filename(from_dir, STORE_FOLDER, NULL);
    g_auto(GStrv) shares = folder_list(stores);
    for (char **share = shares; *share; share++) {
        g_autofree char *from = store_path(from_dir, *share, STORE_PRIVATE);
        g_autofree char *to = store_path(to_dir, *share, STORE_PRIVATE);
        if (access(from, F_OK) < 0 && errno == ENOENT)
            continue;
        g_autoptr(GHashTable) own = tree_list_copy(from, error);
        if (!own ||
            (g_hash_table_size(own) > 0 &&
             !(folder_make(to, error) && snapshot_files_copy(vm, from, to, NULL, own, error) &&
               (!is_durable || folder_sync_tree(to, error)))))
            return FALSE;
    }
    return TRUE;
}

gboolean snapshot_files_restore_private(const Vm *vm, json_t *snapshot, GError **error)
{
    g_autofree char *folder = saved_folder(vm, json_member_string(snapshot, "saved"));
    return remove_private(vm->state_dir, error) &&
           snapshot_files_copy_private(vm, folder, vm->state_dir, TRUE, error);
}

static char *newest_copy(const Vm *vm)
{
    json_t *newest = NULL;
    const char *name;
    json_t *snapshot;
    json_object_foreach (json_object_get(vm->record, "snapshots"), name, snapshot)
        newest = json_object_get(snapshot, "files") ? snapshot : newest;
    return newest ? files_of(vm, newest) : NULL;
}

static gboolean copy_worktree(const Vm *vm, const char *worktree, json_t *snapshot,
                              json_t *incoming, GError **error)
{
    g_autofree char *copy = files_of(vm, snapshot);
    g_autofree char *earlier = newest_copy(vm);
    g_autofree char *arriving = incoming ? files_of(vm, incoming) : NULL;
    g_autoptr(GHashTable) paths = snapshot_files_list(vm, worktree, FALSE, error);
    if (!paths || !folder_make(copy, error) ||
        !snapshot_files_copy(vm, worktree, copy, earlier, paths, error))
        return FALSE;
    g_autoptr(GHashTable) threatened = arriving ? tree_list_copy(arriving, error) : NULL;
    if (arriving &&
        !(threatened && snapshot_files_copy(vm, worktree, copy, earlier, threatened, error)))
        return FALSE;
    return folder_sync_tree(copy, error) &&
           json_object_set_new(snapshot, "files", json_bytes(worktree)) == 0;
}

gboolean snapshot_files_save(const Vm *vm, json_t *snapshot, json_t *incoming, GError **passed_over,
                             GError **error)
{
    /* A throwaway's changes to the worktree are on its own disk. */
    g_autofree char *worktree = json_member_dup_bytes(vm->record, "folder");
    if (worktree && !vm_is_throwaway(vm) && access(worktree, F_OK) == 0 &&
        !copy_worktree(vm, worktree, snapshot, incoming, passed_over ? passed_over : error)) {
        g_autofree char *part = files_of(vm, snapshot);
        if (!passed_over || !folder_remove_tree(part, error))
            return FALSE;
    }
    g_autofree char *folder = saved_folder(vm, json_member_string(snapshot, "saved"));
    if (!snapshot_files_copy_private(vm, vm->state_dir, folder, TRUE, error))
        return FALSE;
    json_object_set_new(snapshot, "size", json_integer((json_int_t)path_disk_usage(folder)));
    return TRUE;
}

gboolean snapshot_files_restore(const Vm *vm, json_t *snapshot, json_t *present, GError **error)
{
    g_autofree char *worktree = json_member_dup_bytes(snapshot, "files");
    g_autofree char *wanted_copy = files_of(vm, snapshot);
    g_autofree char *present_copy = files_of(vm, present);
    g_autoptr(GHashTable) wanted = tree_list_copy(wanted_copy, error);
    g_autoptr(GHashTable) saved = wanted ? tree_list_copy(present_copy, error) : NULL;
    return saved && tree_remove(worktree, saved, wanted, error) &&
           snapshot_files_copy(vm, wanted_copy, worktree, NULL, wanted, error);
}
