/* A VM's secrets. They are kept in a file of the VM's own and never in settings, so that neither a
 * project's file nor the user's can name a host for one, or a command to run. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

#define SECRET_VALUE_LIMIT ((gsize)16 << 10)

/* With neither a value nor a command, a secret keeps the source that it has. */
typedef struct {
    const char *value;
    const char *command;    /* for the host's shell; it prints the value */
    gint64 refresh_seconds; /* of a command; 0 for as before, or the default */
} SecretSource;

/* @hosts are network rules. If it is NULL or empty, a secret keeps those that it has. It keeps its
 * placeholder in any case. A command is tried first. A running VM follows at once. */
gboolean secret_set(Vm *vm, const char *name, const SecretSource *source, const char *const *hosts,
                    User *user, GError **error);
gboolean secret_remove(Vm *vm, const char *name, GError **error);
gboolean secret_exists(const Vm *vm, const char *name);

/* An array of {name, placeholder, hosts, changed}, with "command" and "refresh" if it has one,
 * "failure" if that last failed, and "repositories" if it is GitHub's. Never a value. */
json_t *secrets_list(const Vm *vm, GError **error);

/* The rest is for core's own files. */

/* An object from names to entries as secrets_list() gives them, with "value" and "revision". */
json_t *secrets_load(const Vm *vm, GError **error);

/* Checks the arguments of secret_set(), and gives the members of an entry that they change. */
json_t *secret_change(const char *name, const SecretSource *source, const char *const *hosts,
                      GError **error);

/* Makes all of @changes, an object from names to secret_change()s or null for removal, or none. */
gboolean secrets_apply(Vm *vm, json_t *changes, User *user, GError **error);

/* The value that @command prints. Blocks; any thread may call it. */
char *secret_fetch(const char *command, GError **error);
