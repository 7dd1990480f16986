/* Where vmctl keeps things: the XDG folders, or one folder if VMCTL_HOME is set.
 * Each call joins its NULL-terminated arguments onto the folder; the caller owns the result. */
#pragma once

#include "common/error.h"

/* VMs, layers, images and boot sets. */
char *paths_data(const char *first, ...);

/* What can be made again: templates and downloads. */
char *paths_cache(const char *first, ...);

/* The user's own settings. */
char *paths_config(const char *first, ...);
