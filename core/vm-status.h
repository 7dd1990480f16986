/* What VMs are doing. A status is an object with id, name, owner, repository, folder, shares,
 * created, outdated, disk_used and state: creating, running, paused, hibernated, draining, stopped
 * or crashed. It may have a "reason" for the state. A live VM adds what its supervisor and each
 * part describe, or just "unresponsive" if it does not answer within VM_STATUS_TIMEOUT_MS. */
#pragma once

#include "core/vm.h"

#define VM_STATUS_TIMEOUT_MS 1000

json_t *vm_status(const Vm *vm);

gboolean vm_is_running(const Vm *vm);

/* An array, by name. All VMs are asked at once, so that a frozen one delays no other. */
json_t *vm_status_of_all(void);

/* Records how a VM stands, for when no supervisor is there to ask. A supervisor that is killed
 * leaves "running", which reads as a crash. @reason may be NULL. */
void vm_note_state(const Vm *vm, const char *state, const char *reason);

/* The guest's console and the supervisor's log; or, if @command_id is not NULL, the output of that
 * detached command. Sanitized. */
char *vm_logs(const Vm *vm, const char *command_id, GError **error);
