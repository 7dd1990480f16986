/* Which of the host's folders a VM sees. A running VM follows at once. Paths may be relative. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Asks first if the folder is no repository. Adding a shared folder again changes its mode. */
gboolean mount_add(Vm *vm, const char *path, gboolean read_only, User *user, GError **error);
gboolean mount_remove(Vm *vm, const char *path, GError **error);

/* Each {path, guest_path, read_only, missing}. */
json_t *mount_list(const Vm *vm);
