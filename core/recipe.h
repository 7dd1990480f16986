/* A recipe is what vm.packages, vm.node, vm.python and vm.setup add to an image. A builder makes a
 * layer of it once, which every VM with the same inputs then starts from. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

#define RECIPE_SCRIPT "images/base/vmctl-apply-recipe"

/* The layer that a system disk under @settings starts from, built if need be. Hold layers_hold().
 */
char *recipe_layer_ensure(const Settings *settings, User *user, GError **error);

/* The same for the base image with just @packages added, as tools of vmctl's own. */
char *recipe_tool_layer_ensure(const char *const *packages, const Settings *settings, User *user,
                               GError **error);

/* Whether @vm was made from another image or recipe than @settings now ask for. */
gboolean recipe_has_changed(const Vm *vm, const Settings *settings);

/* Tells the user if so. */
void recipe_mention_change(const Vm *vm, const Settings *settings, User *user);

/* The layers that recipes have made. The caller owns the list. */
GStrv recipe_layers(void);

/* For the table of settings. */
gboolean recipe_check_package(const char *text, GError **error);
gboolean recipe_check_version(const char *text, GError **error);
