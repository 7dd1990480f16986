/* A VM's folder and its record, vm.json:
 *
 *   name, owner, created, machine_id
 *   repository   the git folder that its worktrees share, if it has one
 *   folder       where it was made, if anywhere
 *   shares       each {path, guest_path, read_only}
 *   trusted      the adopted copy of the project's settings; see settings.h
 *   settings     what commands have set
 *   throwaway    it is deleted when it stops, and its shares are copy-on-write
 *   kernel, disks {system, data}, data_disk_size   from its first start on
 *   snapshots    by name: {created, disks, kernel, data_disk_size, saved, boot_set, files}
 *   wake         while hibernated: {saved, boot_set, disks, tops}; see saved.h
 *   generation   changes when the disks are set back, or are a copy of another VM's
 *
 * Paths are json_bytes(). */
#pragma once

#include "core/settings.h"

#define VM_FORMAT 1
#define VM_OWNER_USER "user"
#define VM_THROWAWAY_PREFIX "run-" /* of the ID */

/* Files in a VM's folder. */
#define VM_RECORD "vm.json"
#define VM_LAST_STATE "state.json"
#define VM_OPERATION_LOCK "operation.lock"   /* held to start, stop or remove it */
#define VM_SUPERVISOR_LOCK "supervisor.lock" /* held while any of it runs */
#define VM_CONTROL_SOCKET "control.sock"
#define VM_SESSION_SOCKET "session.sock"
#define VM_LAUNCH_SOCKET "launch.sock"
#define VM_CONSOLE_LOG "console.log"
#define VM_SUPERVISOR_LOG "supervisor.log"
#define VM_COMMAND_LOGS "commands"

typedef struct {
    char *id;
    char *state_dir;
    json_t *record;
} Vm;

/* Fails with VMCTL_ERROR_NOT_FOUND if there is none. */
Vm *vm_open(const char *id, GError **error);
void vm_free(Vm *vm);

/* Every VM, by name. One whose record cannot be read has a record of just its "name", which is its
 * ID, and "damage", which says why. The array owns them. */
GPtrArray *vm_list(void);

/* One VM as vm_list() would have it, or NULL. */
Vm *vm_open_damaged(const char *id);

/* Stores a new VM, or opens the one that has @id already. Steals @record, and fills in what every
 * record has. If its "name" is taken, a number is added. A NULL @id makes a random one. */
Vm *vm_create(const char *id, json_t *record, GError **error);

/* Names serve as host names and in unit names, so they keep to what both allow. */
char *vm_plain_name(const char *wanted);

const char *vm_name(const Vm *vm);
gboolean vm_is_throwaway(const Vm *vm);

/* A throwaway that a program owns. It gets nothing that the user has granted to all their VMs, and
 * its shares are read-only or written through, never copy-on-write. */
gboolean vm_is_sandbox(const Vm *vm);

/* The caller owns these paths. @disk is "system" or "data". */
char *vm_path(const Vm *vm, const char *file);
char *vm_disk_path(const Vm *vm, const char *disk);

gboolean vm_reload(Vm *vm, GError **error);

/* Changes the record under a lock, starting from what is stored now. */
typedef gboolean (*VmEditFunc)(json_t *record, void *data, GError **error);
gboolean vm_edit(Vm *vm, VmEditFunc edit, void *data, GError **error);

/* Sets the members of @members, which is stolen. */
gboolean vm_update(Vm *vm, json_t *members, GError **error);

/* If @vm is NULL, the settings that hold outside any VM. */
Settings *vm_settings(const Vm *vm, GError **error);

/* Waits for VM_OPERATION_LOCK, reloads the record, and returns the lock's descriptor. */
int vm_lock(Vm *vm, GError **error);

/* Deletes the folder. Nothing of the VM may be running, unless the caller is its supervisor. */
gboolean vm_delete_folder(const Vm *vm, GError **error);

/* Deletes what removals and throwaway VMs that were cut short have left, and returns its size. */
guint64 vm_collect_leftovers(void);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vm, vm_free)
