/* Proves from inside that a VM, as it is configured now, keeps its boundary.
 *
 * A report is {result, time, stale, probes}. The result is "pass", "breach" or "inconclusive". Each
 * probe is {group, name, outcome, detail} and, unless all is well, "remedy". An outcome is one of
 * the results, or "open" for what the settings open on purpose. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Starts the VM if need be, and keeps the report. */
json_t *check_run(Vm *vm, User *user, GError **error);

/* The report that was kept, or NULL. It is stale if the settings or shares have changed since. */
json_t *check_last(const Vm *vm);
