/* A VM's two disks, which it gets at its first start. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Makes the disks if the VM has none, building the image if need be, and grows the data disk to
 * vm.disk. The caller holds vm_lock(), and the VM is not running. */
gboolean vm_disks_prepare(Vm *vm, const Settings *settings, User *user, GError **error);

gboolean vm_has_disks(const Vm *vm);

/* The files of "system" or "data", the writable top first. */
GStrv vm_disk_chain(const Vm *vm, const char *disk, GError **error);
