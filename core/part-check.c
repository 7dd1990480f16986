/* The supervisor's side of a containment check: it opens the controls' ports for the check's
 * duration, and bears witness to what the gateway and the file server refuse meanwhile. */
#include "core/parts.h"

#include "common/process.h"
#include "core/part-network.h"
#include "gateway/layout.h"

#include <unistd.h>

#define DURATION_LIMIT_SECONDS 90 /* in case the check is killed */
#define EVENT_LIMIT 10000

static json_t *events; /* NULL unless a check is under way */
static guint expiry;

gboolean part_check_is_under_way(void)
{
    return events != NULL;
}

static void close_ports(void)
{
    g_clear_pointer(&events, json_decref);
    g_clear_handle_id(&expiry, g_source_remove);
    part_network_set("allow/check", json_array(), NULL);
    part_network_set("secrets/check", json_array(), NULL);
}

static gboolean on_expiry(gpointer unused)
{
    expiry = 0;
    close_ports();
    return G_SOURCE_REMOVE;
}

static void begin(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    close_ports();
    events = json_array();
    expiry = g_timeout_add_seconds(DURATION_LIMIT_SECONDS, on_expiry, NULL);
    if (part_network_set("allow/check", json_incref(json_object_get(params, "allow")), &error) &&
        part_network_set("secrets/check", json_incref(json_object_get(params, "secrets")), &error))
        supervisor_call_finish(call, NULL);
    else
        supervisor_call_fail(call, error);
}

static void take_tap_as_input(gpointer unused)
{
    dup2(part_network_tap(), STDIN_FILENO);
}

static json_t *inspect_firewall(void)
{
    g_autofree char *program = program_find("gateway/vmctl-firewall", NULL);
    g_autofree char *report = NULL;
    if (program)
        g_spawn_sync(NULL, (char *[]){program, GATEWAY_FIREWALL_INSPECT, NULL}, NULL,
                     G_SPAWN_DEFAULT, take_tap_as_input, NULL, &report, NULL, NULL, NULL);
    return report ? json_loads(report, 0, NULL) : NULL;
}

static void end(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    part_network_flush();
    json_t *witness = json_pack("{sO* so*}", "events", events, "firewall", inspect_firewall());
    close_ports();
    supervisor_call_finish(call, witness);
}

static void audit(Supervisor *supervisor, const char *kind, json_t *details)
{
    if (events && json_array_size(events) < EVENT_LIMIT) {
        json_t *event = json_copy(details);
        json_object_set_new(event, "kind", json_string(kind));
        json_array_append_new(events, event);
    }
}

const SupervisorPart part_check = {
    .audit = audit,
    .methods = (const SupervisorMethod[]){{"check-begin", begin}, {"check-end", end}, {0}},
};
