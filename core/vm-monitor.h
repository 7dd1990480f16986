/* Keeps the status of every VM fresh, from the default main context, which it never blocks on a VM.
 *
 * To a status (vm-status.h) it adds "project" (vm-project.h), "needs", a list of {topic, text} for
 * what waits for the user, and while the VM lives "cpu_history", in percent of a core, and
 * "memory_history", both oldest first. */
#pragma once

#include "core/vm.h"

#define VM_MONITOR_PERIOD_SECONDS 2

/* There is one monitor, and it lasts as long as the process. */
void vm_monitor_start(void (*on_change)(void));

/* The caller owns the array. A VM is missing until its first status is in. */
json_t *vm_monitor_statuses(void);
gboolean vm_monitor_is_complete(void);

/* Looks again now, and more thoroughly at the VM @id, which may be NULL. */
void vm_monitor_refresh(const char *id);

/* The project of this VM is read more often than the others'. */
void vm_monitor_favour(const char *id);

/* What the VM was denied so far needs the user no longer. */
void vm_monitor_acknowledge_denials(const char *id);
