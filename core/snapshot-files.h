/* A snapshot's copy of the VM's own worktree, in saved/NAME/files. It is plain files, so nothing
 * that happens to the repository can harm it; unchanged ones are linked with the last copy. */
#pragma once

#include "core/vm.h"
#include "share/tree-copy.h"

/* Adds "files" and "size" to @snapshot. Unless @incoming is NULL, the copy also holds whatever
 * restoring that snapshot's files would overwrite. Unless @passed_over is NULL, a worktree that
 * cannot be copied is left out, and that says why. */
gboolean snapshot_files_save(const Vm *vm, json_t *snapshot, json_t *incoming, GError **passed_over,
                             GError **error);

/* Makes the worktree as in @snapshot. Deletes only what @present, a snapshot just made, holds. */
gboolean snapshot_files_restore(const Vm *vm, json_t *snapshot, json_t *present, GError **error);

/* The guest's own files at hidden and guest-only paths belong with its disks, but lie in the state
 * folder. The first copies them between folders laid out like that one; the second needs the VM
 * stopped. */
gboolean snapshot_files_copy_private(const Vm *vm, const char *from_dir, const char *to_dir,
                                     gboolean is_durable, GError **error);
gboolean snapshot_files_restore_private(const Vm *vm, json_t *snapshot, GError **error);

/* What the guest sees in @folder, one of its shares; see tree_list(). */
GHashTable *snapshot_files_list(const Vm *vm, const char *folder, gboolean with_ignored,
                                GError **error);

/* tree_copy(), stopping short of filling the disk. */
gboolean snapshot_files_copy(const Vm *vm, const char *from, const char *to, const char *earlier,
                             GHashTable *paths, GError **error);
