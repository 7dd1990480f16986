/* Snapshots: a VM's disks, its memory if it is running, and its worktree's files. */
#pragma once

#include "core/vm-control.h"

typedef enum {
    SNAPSHOT_WHOLE = 0,
    SNAPSHOT_DISK_ONLY = 1 << 0, /* without the memory */
} SnapshotFlags;

/* A NULL @name takes the next number. Returns the snapshot as snapshot_list() would. */
json_t *snapshot_save(Vm *vm, const char *name, SnapshotFlags flags, User *user, GError **error);

/* First saves the state that it replaces, as "before-restore-N". A NULL @name is the newest that
 * the user saved. The VM ends up running. For a tethered VM, *@tether is replaced. */
gboolean snapshot_restore(Vm *vm, const char *name, gboolean with_files, Link **tether, User *user,
                          GError **error);

/* An array of {name, created, has_memory, has_files, size}, oldest first. */
json_t *snapshot_list(const Vm *vm);
gboolean snapshot_remove(Vm *vm, const char *name, GError **error);

/* For callers that hold vm_lock() and layers_hold(). Seals the disks and, if the VM is running and
 * @saved is not NULL, saves its memory under that name. Returns the members of a record that name
 * the disks, with "boot_set" if memory was saved. */
json_t *snapshot_capture(Vm *vm, const char *saved, gboolean is_durable, GError **error);

/* Takes vm_lock() on a VM that has disks, waking it first if it is hibernated. */
int snapshot_lock(Vm *vm, User *user, GError **error);
