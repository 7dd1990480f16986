/* The folders that no VM may be shown, whoever asks. */
#pragma once

#include "common/error.h"

/* Refuses the home folder and those above it, the system's, and any that is, holds or lies in a
 * folder of credentials, of settings or of vmctl's state, or is on PATH. @folder is canonical. */
gboolean shareable_check(const char *folder, GError **error);

/* The canonical folders of PATH. Those that lie inside a share must be protected there. */
GStrv shareable_path_folders(void);
