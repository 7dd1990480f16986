/* The network's decisions by host, and acting on what a denial suggests. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* Adds audit @events to @hosts, an object by "HOST:PORT" in the order of first contact, of {host,
 * port, allowed, blocked, state, and perhaps reason, remedy}. The two counts are of connections
 * and requests. The state is "allowed", "blocked", "failed", or "denied" by a later rule. */
void network_hosts_add(json_t *hosts, const Vm *vm, json_t *events);

/* Does what the remedy of a denial or of a held package says, if that only changes a rule or
 * approves a package. */
gboolean network_apply_remedy(Vm *vm, const char *remedy, User *user, GError **error);
