/* The Node and Python that a project's version files ask for. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* A layer of settings with the versions that @folder asks for and the base image does not have. */
json_t *recipe_proposal(const char *folder);

/* For a VM about to get its disks: offers those that @settings leave open, and sets them on the VM
 * if the user agrees. */
gboolean recipe_propose(Vm *vm, const Settings *settings, User *user, GError **error);
