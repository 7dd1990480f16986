/* The last stage of the gateway's confinement. Its jail has already taken away the user's files,
 * other processes and every capability. */
#pragma once

#include "common/error.h"

/* Leaves threads, outgoing TCP and the files in the jail, and little else. Call it while there is
 * only one thread. */
gboolean confine(GError **error);
