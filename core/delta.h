/* Looking into a VM's disks from outside, whatever state it is in. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* As inspect_diff(). Changes to caches, logs and package records are marked "routine". */
json_t *delta_diff(const Vm *vm, gboolean system_only, User *user, GError **error);

/* Writes the guest's absolute @path to @out_fd as wire/archive.h has it. */
gboolean delta_pack(const Vm *vm, const char *path, int out_fd, Progress *progress, GError **error);
