/* Keys in the user's SSH agent that a VM may have used on its behalf. The settings hold their
 * public halves; the private ones never leave the agent. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

typedef enum { KEY_SIGN, KEY_FORWARD, KEY_USES } KeyUse;

/* "sign" or "forward", and the setting of that name in the group "ssh". */
const char *keys_use_name(KeyUse use);
const char *keys_setting(KeyUse use);
gboolean keys_check(const char *text, GError **error);

/* @key is a public key, its file, its fingerprint or its note. For signing it may be NULL: then it
 * is git's user.signingkey, or the agent's only key. Also notes where the caller's agent is. */
gboolean keys_lend(Vm *vm, KeyUse use, const char *key, User *user, GError **error);
gboolean keys_withdraw(Vm *vm, KeyUse use, User *user, GError **error);

/* An array of {use, fingerprint, note}. */
json_t *keys_list(const Vm *vm, GError **error);

/* Appends what makes the guest's git sign, if the settings say so. */
void keys_add_git_config(const Settings *settings, GString *config);
