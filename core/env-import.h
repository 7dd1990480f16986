/* Gives the guest its own version of a .env file that it cannot see. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Each of @choices is about keys of the host's @path:
 *   KEY@HOST    a secret for that host, with its placeholder in the file; may be repeated
 *   KEY=VALUE   another value; the key may be new
 *   KEY         a copy; KEY may be a pattern such as VITE_*, which yields to the other two
 * All other keys are left out. The guest's file has the same path if @path is in a share, and is
 * otherwise .env at the top of the project. Starts the VM if need be.
 *
 * Returns {"path", "keys"}, the second from each key to "placeholder", "replaced", "copied" or
 * "left out". */
json_t *env_import(Vm *vm, const char *path, const char *const *choices, User *user,
                   GError **error);
