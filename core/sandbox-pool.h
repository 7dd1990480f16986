/* Started VMs that wait to become sandboxes, and the count of those that have. A VM leaves the pool
 * once and never returns. Every function may be called from any thread. */
#pragma once

#include "core/vm-life.h"

typedef struct SandboxPool SandboxPool;

/* A running VM, and the link that keeps it so. */
typedef struct {
    Vm *vm;
    Link *tether;
} TetheredVm;

/* Lets go of the VM, which then stops and is deleted. */
void tethered_vm_free(TetheredVm *tethered);

/* The VMs that wait and those given out are together never more than @limit. */
SandboxPool *sandbox_pool_new(const char *owner, guint limit);

/* Lets go of the VMs that wait, and starts no more. */
void sandbox_pool_close(SandboxPool *pool);

/* Keeps @size VMs with the settings @machine ready. Unless @is_pinned, the pool changes over to
 * whatever machine is asked for next. */
void sandbox_pool_keep(SandboxPool *pool, json_t *machine, guint size, gboolean is_pinned);

/* Waits until the pool is full, and returns how many VMs it holds, or -1 if it cannot start one. */
int sandbox_pool_await(SandboxPool *pool, GError **error);

/* A VM from the pool, or else a new one. It counts against the limit until released. */
TetheredVm *sandbox_pool_take(SandboxPool *pool, json_t *machine, User *user, GError **error);

/* Counts a VM that is made elsewhere. */
gboolean sandbox_pool_reserve(SandboxPool *pool, GError **error);
void sandbox_pool_release(SandboxPool *pool);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TetheredVm, tethered_vm_free)
