/* A VM's two disks, which it gets at its first start. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Makes the disks if the VM has none, building the image if need be, and grows the data disk to
 * vm.disk unless saved memory @is_waking. The caller holds vm_lock(), and the VM is not running. */
gboolean vm_disks_prepare(Vm *vm, const Settings *settings, gboolean is_waking, User *user,
                          GError **error);

/* Finishes a restore that was cut short, under the same conditions. */
gboolean vm_disks_mend(Vm *vm, GError **error);

gboolean vm_has_disks(const Vm *vm);

/* The files of "system" or "data", the writable top first. */
GStrv vm_disk_chain(const Vm *vm, const char *disk, GError **error);

/* Fails, with the remedy, if writing @bytes more would leave the host's disk nearly full. */
gboolean vm_check_room(const Vm *vm, guint64 bytes, GError **error);

/* Makes layers of both tops, which nothing may be writing, records them, and puts empty tops over
 * them. The caller holds layers_hold(). A top that was never written is left as it is if
 * @skips_empty. A failure leaves what was sealed to be mended by the next vm_disk_chain(). */
gboolean vm_disks_seal(Vm *vm, gboolean skips_empty, GError **error);
