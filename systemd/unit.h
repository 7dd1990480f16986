/* A supervisor as a transient unit of the user's systemd manager, vmctl@INSTANCE.service. It is
 * transient because its limits come from the VM's settings, and so that vmctl needs no installing.
 */
#pragma once

#include "common/error.h"

typedef struct {
    guint64 memory;
    guint cpus, tasks;
} UnitLimits;

gboolean unit_manager_is_present(void);

/* @instance holds only letters, digits and '-'. Returns once @argv has been executed. */
gboolean unit_start(const char *instance, const char *const *argv, const UnitLimits *limits,
                    GError **error);
