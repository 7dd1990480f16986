/* Private GitHub repositories for a VM. All of it hangs on one secret, whose entry lists them: the
 * network rules and the guest's git settings follow from that, and go when it is removed. */
#pragma once

#include "core/secrets.h"
#include "gateway/rule.h"

#define GITHUB_SECRET "GH_TOKEN"

/* A regular expression for OWNER/NAME. It takes as little as it can, so ".git" may follow. */
#define GITHUB_REPOSITORY_PATTERN                                                                  \
    "[A-Za-z0-9][A-Za-z0-9_-]{0,38}/(?!\\.git\\b(?!-))\\.?[A-Za-z0-9_-][A-Za-z0-9._-]{0,99}?"

/* Each of @repositories is OWNER/NAME or a remote's address; they replace any given earlier. If
 * @source is empty and the VM has no token yet, the host's gh or git is asked for one. */
gboolean github_grant(Vm *vm, const char *const *repositories, const SecretSource *source,
                      User *user, GError **error);

/* @secrets is from secrets_load(). These append to @rules and @config. */
void github_add_rules(json_t *secrets, RuleAction action, json_t *rules);
void github_add_git_config(json_t *secrets, GString *config);
