/* A VM's network as its supervisor sees it: a tap in a namespace with no uplink, and the confined
 * program that alone carries connections out of it. Lives on the default main context.
 *
 * The configuration is an object, of which every member may be missing:
 *   "profile"                 "none" (the default), "registries" or "public"
 *   "allow", "ask", "deny"    arrays of rules (rule.h)
 *   "registries"              from registries_to_json()
 *   "secrets"                 [{"name", "placeholder", "value", "hosts": [rule, ...]}]
 *   "proxy"                   {"http": URL, "https": URL, "exempt": a NO_PROXY list, and
 *                             "HOST:PORT": URL for a registry with a proxy of its own}
 *   "packages"                the registry guard's own
 *
 * Events, with their fields:
 *   "connection"  host, port, rule, and address unless a proxy chose it: one passed through
 *   "request"     host, port, method, path (without its query), status: one that was opened
 *   "denial"      host, port, reason, and perhaps method, path, remedy
 *   "failure"     host, port, reason: allowed, but it could not be reached
 *   "secret-use"  name, host, port
 *   "busy", "idle" whether anything is being carried; "idle" comes a few seconds late
 *   "configured"  gateway_is_current() may have changed
 *   "restart"     reason: the program died, and with it every connection and call
 * Calls are events with an "id", which wait for gateway_reply():
 *   "ask"         host, port, rule, and perhaps method, path; the reply is true, false, or why it
 *                 cannot be asked
 *   "after"       command; the reply is true, or the reason why not
 *   "withdrawn"   is no call, but says that the one numbered "call" waits no longer */
#pragma once

#include "common/json.h"

typedef struct Gateway Gateway;

/* @fields is borrowed, and holds text that the guest chose. */
typedef void (*GatewayEventFunc)(const char *kind, json_t *fields, void *data);

/* Returns as soon as the tap exists; the rest comes up meanwhile, with nothing allowed. @folder is
 * the VM's, and keeps its certificate authority and what it has used of its limits. */
Gateway *gateway_start(const char *folder, GatewayEventFunc on_event, void *data, GError **error);
void gateway_free(Gateway *gateway);

/* Opened with IFF_VNET_HDR. Borrowed. */
int gateway_tap_fd(const Gateway *gateway);

/* {"received", "sent"}: the guest's bytes since its start. NULL if the kernel does not tell. */
json_t *gateway_traffic(const Gateway *gateway);

/* 0 while the program is being started again. */
GPid gateway_pid(const Gateway *gateway);

/* Takes effect in a moment, on open connections too. Borrows @config. If it is wrong, the last one
 * stays in force. */
gboolean gateway_configure(Gateway *gateway, json_t *config, GError **error);

/* Whether the program has put the last configuration in force, or is gone. */
gboolean gateway_is_current(const Gateway *gateway);

/* Blocks. The guest must not run before this has succeeded. */
gboolean gateway_await_ready(Gateway *gateway, GError **error);

/* The certificate of the VM's own authority, in PEM. Borrowed; NULL until the gateway is ready. */
const char *gateway_certificate(const Gateway *gateway);

/* Delivers now the events that have already been sent. */
void gateway_flush(Gateway *gateway);

/* Steals @message, which is {"survey"}; see packages-survey.h. */
void gateway_send(Gateway *gateway, json_t *message);

/* Steals @result. */
void gateway_reply(Gateway *gateway, gint64 id, json_t *result);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Gateway, gateway_free)
