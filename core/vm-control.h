/* Talking to a VM's supervisor. A call is {"method", "params"}; its answer is {"result"} or
 * {"error", "code"}, and may follow any number of {"progress", "fraction"} and {"notice"}. */
#pragma once

#include "common/link.h"
#include "core/user.h"
#include "core/vm.h"

#define VM_CALL_TIMEOUT_MS 120000

/* Whether any process of the VM lives. */
gboolean vm_is_alive(const Vm *vm);

/* Steals @params, which may be NULL. Fails with VMCTL_ERROR_CLOSED if the VM is not running. */
json_t *vm_call(const Vm *vm, const char *method, json_t *params, GError **error);

/* The two halves of a call, for several at once or for one that reports progress. The timeout
 * starts anew with each message. */
Link *vm_call_begin(const Vm *vm, const char *method, json_t *params, GError **error);
json_t *vm_call_finish(Link *link, int timeout_ms, User *user, GError **error);

/* Has a running VM read its record and settings again, and returns when they are in force. */
gboolean vm_announce_change(const Vm *vm, GError **error);

/* The same for every VM, after a change to the user's own settings. */
void vm_announce_change_to_all(User *user);
