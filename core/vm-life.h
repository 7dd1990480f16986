/* Starting and stopping. */
#pragma once

#include "core/vm-control.h"

/* Returns with the VM running, whatever state it was in. */
gboolean vm_start(Vm *vm, User *user, GError **error);

/* Starts a VM that is not running, for only as long as the returned link is open: when the caller
 * frees it, or dies, the VM is stopped by force, and deleted if it is a throwaway. */
Link *vm_start_tethered(Vm *vm, User *user, GError **error);

/* Lets commands finish for a while, then shuts the guest down; or, by @force, cuts its power.
 * Returns once no process of the VM is left. A VM that is not running is no error. */
gboolean vm_stop(Vm *vm, gboolean force, GError **error);

/* Leaves no process and no memory; the next start carries on where the guest was. */
gboolean vm_hibernate(Vm *vm, GError **error);

/* For callers that hold vm_lock(). Halting cuts the power but keeps even a throwaway. Launching
 * carries on from the memory called @saved if it can, and is tethered unless @tether is NULL. */
gboolean vm_halt(Vm *vm, GError **error);
gboolean vm_launch(Vm *vm, const char *saved, Link **tether, User *user, GError **error);

gboolean vm_pause(const Vm *vm, GError **error);
gboolean vm_resume(const Vm *vm, GError **error);
