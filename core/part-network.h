/* What other parts may ask of the network. Its events reach them through their audit hook. */
#pragma once

#include "core/supervisor.h"
#include "gateway/gateway.h"
#include "gateway/registries.h"

/* Sets a member of the gateway's configuration (gateway/gateway.h), such as "secrets" or
 * "packages", at any time. "allow", "ask" and "deny" add to the user's rules. Parts that add to one
 * list each name it "MEMBER/PART". Steals @value. */
gboolean part_network_set(const char *member, json_t *value, GError **error);

/* Has the gateway's events and calls of @kind, a literal, go to @handle instead of the audit log.
 */
void part_network_handle(const char *kind, GatewayEventFunc handle, void *data);

/* Answers the call that has this "id". Steals @result. */
void part_network_reply(gint64 id, json_t *result);

/* As gateway_flush(). */
void part_network_flush(void);

/* As gateway_send(). */
void part_network_send(json_t *message);

/* The host's registries. Until the guest is set up, lines may be added to their npmrc. */
Registries *part_network_registries(void);

/* Shows "vmctl: VM HAPPENING" and @text on the user's desktop, if there is one. */
void network_notify_desktop(Supervisor *supervisor, const char *happening, const char *text);
