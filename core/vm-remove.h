/* Removing VMs, and what no VM needs. Nothing here touches a worktree. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Lines that say what exists only in the VM; none if it never started. */
GStrv vm_losses(Vm *vm, User *user);

/* Unless @force, says what would be lost and asks. */
gboolean vm_remove(Vm *vm, gboolean force, User *user, GError **error);

/* Deletes what can be made again or that nothing refers to, and never a VM that could hold work.
 * Returns {freed, orphans}: bytes, and the names of the VMs whose folder is gone. */
json_t *vm_prune(User *user, GError **error);
