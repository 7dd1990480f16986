/* Saved state: a folder saved/NAME in the VM's, with SAVED_MEMORY, SAVED_MACHINE and what the parts
 * put there, or a snapshot's SAVED_FILES. It counts once the record names it, so one that a kill
 * cut short is only a leftover. */
#pragma once

#include "core/vm.h"

#define SAVED_MEMORY "memory"
#define SAVED_MACHINE "machine.json" /* {key, boot_set, cpus, memory, commands, last_command} */
#define SAVED_FILES "files"
#define SAVED_FORMAT 1

/* The caller owns the results. */
char *saved_new_name(void);
char *saved_folder(const Vm *vm, const char *name);
json_t *saved_load_machine(const char *folder, GError **error);

/* Deletes those that the record does not name, and returns their size. Hold vm_lock(). */
guint64 saved_collect(const Vm *vm);

/* Deletes just that @folder, unless the record names it. */
guint64 saved_release(const Vm *vm, const char *folder);

gboolean vm_is_hibernated(const Vm *vm);

/* Binds the memory called @name to the disks as they are now, which QEMU has let go of. */
gboolean saved_record_hibernation(Vm *vm, const char *name, const char *boot_set, GError **error);

/* That name; NULL with no error if the VM is not hibernated, or with VMCTL_ERROR_STALE if its disks
 * have been touched since. */
char *saved_hibernation(const Vm *vm, GError **error);
gboolean saved_forget_hibernation(Vm *vm, GError **error);
