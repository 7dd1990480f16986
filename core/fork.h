/* A fork is a running copy of a VM, with its own disks, identity and copy of the worktree. */
#pragma once

#include "core/vm-control.h"

/* The copy of the worktree lies beside the original, on a new branch @name, and the guest sees it
 * at the original's path. A throwaway's fork is a throwaway, and needs @tether, as in
 * vm_start_tethered(); its @name may be NULL. */
Vm *vm_fork(Vm *parent, const char *name, Link **tether, User *user, GError **error);
