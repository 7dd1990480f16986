#pragma once

#include "common/error.h"

/* From here on the process can use only the system calls that serving files needs: it cannot run
 * a program, make a socket, or mount anything. */
gboolean confine_system_calls(GError **error);
