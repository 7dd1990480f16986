/* Reading and changing settings. In each call a NULL
 * @vm stands for the user's own file, which applies to every VM. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* As settings_describe(), with only @name if that is not NULL. */
json_t *config_get(const Vm *vm, const char *name, GError **error);

/* A NULL @text takes the setting out of this layer. A running VM follows at once where it can. */
gboolean config_set(Vm *vm, const char *name, const char *text, User *user, GError **error);

/* Adds @entry to a list setting in this layer, or takes it out of the list in force. */
gboolean config_list_add(Vm *vm, const char *name, const char *entry, User *user, GError **error);
gboolean config_list_remove(Vm *vm, const char *name, const char *entry, User *user,
                            GError **error);

/* Tells the user if a change to @name waits for the running VM to be restarted. */
void config_mention_restart(const Vm *vm, const char *name, User *user);
