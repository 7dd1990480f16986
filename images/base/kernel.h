/* Debian's stock cloud kernel, kept in kernels/ID as fetch-kernel.sh lays it out. The ID is the
 * hash of its package. The caller owns the returned IDs. */
#pragma once

#include "common/error.h"
#include "common/progress.h"

/* The kernel for new VMs, or NULL if none has been fetched. */
char *kernel_current(void);

/* The same, but fetches the first. */
char *kernel_ensure(Progress *progress, GError **error);

/* Makes the archive's newest kernel the current one. */
char *kernel_update(Progress *progress, GError **error);

/* As `uname -r` prints it, or NULL. */
char *kernel_release(const char *id);
