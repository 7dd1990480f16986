/* Which VM a command means. A VM's ID is a hash of its place: the repository's common git folder,
 * or a folder itself. So finding it takes no index, and two commands cannot make two. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

typedef struct {
    const char *name;   /* a name or an ID; if NULL, the VM is that of the folder */
    const char *folder; /* canonical */
} VmTarget;

char *vm_id_of_place(const char *place);

/* Fails with VMCTL_ERROR_NOT_FOUND if there is none. The record may be a damaged one, as in
 * vm_list(), only if the target is a name. */
Vm *vm_find(const VmTarget *target, GError **error);

/* As vm_find(), but makes the folder's VM if need be, and shares the folder's worktree with it. */
Vm *vm_ensure(const VmTarget *target, User *user, GError **error);

/* A new VM that sees the target's worktree copy-on-write, under the target's settings. @image may
 * be NULL. Outside a repository it sees a folder only if that has a VM, or if the user agrees. */
Vm *vm_create_throwaway(const VmTarget *target, const char *image, User *user, GError **error);

/* The host's path of the innermost share that holds @path, or NULL. The caller owns the result. */
char *vm_share_around(const Vm *vm, const char *path);

/* Where the guest sees the host's @path, or NULL if it does not. The caller owns the result. */
char *vm_guest_path(const Vm *vm, const char *path);

/* Where a command typed in @folder runs: there, or else in the VM's own folder, or else in its
 * image's, or else at home. */
char *vm_guest_working_folder(const Vm *vm, const char *folder);
