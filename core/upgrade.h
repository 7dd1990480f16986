/* Moving a VM's system disk to the image, recipe and kernel that a new VM would get. The data disk
 * is untouched. The old system disk becomes a layer, which the record's "before_upgrade" keeps. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Members of the record. */
#define UPGRADE_BEFORE "before_upgrade"
#define UPGRADE_OWED "packages_to_restore" /* stays until that has been done */

/* Returns {upgraded, restored, not_restored, left_behind}: whether there was anything newer, two
 * lists of Debian packages, and the changes of delta_diff() that the new disk lacks. */
json_t *vm_upgrade(Vm *vm, User *user, GError **error);

/* Swaps the system disk and kernel with the kept ones, so a second undo takes back the first. */
gboolean vm_upgrade_undo(Vm *vm, GError **error);

/* Lets go of the kept ones, for 'prune' to delete. */
gboolean vm_upgrade_forget(Vm *vm, GError **error);

/* Whether a newer image of the same name, or a newer kernel, is there to upgrade to. */
gboolean vm_is_outdated(const Vm *vm);
