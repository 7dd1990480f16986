/* Runs the git exchange's commands in a VM. */
#pragma once

#include "common/error.h"

/* As GitGuest's run, given the VM's session socket. Blocks. */
gboolean git_transport_run(const char *socket_path, const char *const *argv, const GString *input,
                           int output_fd, guint64 limit, GError **error);
