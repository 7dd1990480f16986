/* The host's credentials for private registries. Granting one to a VM copies it into a secret of
 * that VM's, whose placeholder the registry guard puts on each request of a download protocol. So
 * no client in the guest needs to be told anything. */
#pragma once

#include "core/user.h"
#include "core/vm.h"
#include "gateway/registries.h"

/* Each of @places is a registry's URL, its host, or a scope that it serves. */
gboolean packages_grant_tokens(Vm *vm, const char *const *places, User *user, GError **error);

/* An object from a registry's URL to an Authorization with a placeholder. @secrets is from
 * secrets_load(). */
json_t *registry_authorizations(const Registries *registries, const json_t *secrets);

/* Whether the host's npm or pip settings, or its .netrc, hold credentials for @registry. */
gboolean registry_has_credentials(const Registry *registry);
