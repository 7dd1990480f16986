/* The guest's network: runs the gateway, keeps it configured, and passes on what it reports. */
#include "core/network-private.h"
#include "core/network.h"
#include "core/parts.h"

#define MAX_HANDLERS 8

static Supervisor *owner;
static Gateway *gateway;
static Registries *registries;
static json_t *from_settings;
static json_t *from_parts;
static Policy *policy;
static gint64 denial_count;
static gboolean is_carrying;
static struct {
    const char *kind;
    GatewayEventFunc handle;
    void *data;
} handlers[MAX_HANDLERS];
static guint handler_count;

Registries *part_network_registries(void)
{
    if (!registries)
        registries = registries_load();
    return registries;
}

int part_network_tap(void)
{
    return gateway_tap_fd(gateway);
}

void part_network_reply(gint64 id, json_t *result)
{
    if (gateway)
        gateway_reply(gateway, id, result);
    else
        json_decref(result);
}

void part_network_send(json_t *message)
{
    gateway_send(gateway, message);
}

void part_network_flush(void)
{
    gateway_flush(gateway);
}

void part_network_handle(const char *kind, GatewayEventFunc handle, void *data)
{
    g_assert(handler_count < MAX_HANDLERS);
    handlers[handler_count].kind = kind;
    handlers[handler_count].handle = handle;
    handlers[handler_count++].data = data;
}

static json_t *whole_config(void)
{
    json_t *config = json_deep_copy(from_settings);
    const char *member;
    json_t *value;
    json_object_foreach (from_parts, member, value) {
        g_autofree char *name = g_strndup(member, strcspn(member, "/"));
        if (json_array_extend(json_object_get(config, name), value) < 0)
            json_object_set_new(config, name, json_copy(value));
    }
    return config;
}

/* Whoever takes a rule or a secret away must not hear "done" while it is still in use. */
static void hold_until_current(void)
{
    static gboolean is_holding;
    if (is_holding != gateway_is_current(gateway))
        return;
    is_holding = !is_holding;
    (is_holding ? supervisor_hold : supervisor_release)(owner);
}

static gboolean configure(GError **error)
{
    json_auto_t *config = whole_config();
    g_autoptr(Policy) parsed = policy_new(config, error);
    if (!parsed || !gateway_configure(gateway, config, error))
        return FALSE;
    g_clear_pointer(&policy, policy_free);
    policy = g_steal_pointer(&parsed);
    network_questions_review(policy);
    hold_until_current();
    return TRUE;
}

gboolean part_network_set(const char *member, json_t *value, GError **error)
{
    if (!from_parts)
        from_parts = json_object();
    json_object_set_new(from_parts, member, value);
    return !gateway || configure(error);
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    json_decref(from_settings);
    from_settings = network_config(supervisor_settings(supervisor), part_network_registries());
    return !gateway || configure(error);
}

static void record(Supervisor *supervisor, const char *kind, json_t *fields)
{
    /* The gateway reads hostile bytes, so it does not get to write entries of any kind. */
    static const char *const kinds[] = {"connection", "request",    "denial",
                                        "failure",    "secret-use", NULL};
    if (!g_strv_contains(kinds, kind) && !g_str_has_prefix(kind, "package"))
        return;
    gboolean is_news = !part_check_is_under_way();
    denial_count += is_news && g_str_equal(kind, "denial");
    if (is_news && (g_str_equal(kind, "denial") || g_str_equal(kind, "failure")))
        network_notices_record(kind, fields);
    supervisor_audit(supervisor, kind, json_incref(fields));
}

static void on_event(const char *kind, json_t *fields, void *supervisor)
{
    for (guint i = 0; i < handler_count; i++) {
        if (g_str_equal(kind, handlers[i].kind)) {
            handlers[i].handle(kind, fields, handlers[i].data);
            return;
        }
    }
    if (g_str_equal(kind, "ask")) {
        network_questions_add(supervisor, fields);
    } else if (g_str_equal(kind, "withdrawn")) {
        network_questions_withdraw(json_member_int(fields, "call"));
    } else if (g_str_equal(kind, "after")) {
        network_after_check(supervisor, fields);
    } else if (g_str_equal(kind, "busy") || g_str_equal(kind, "idle")) {
        is_carrying = g_str_equal(kind, "busy");
    } else if (g_str_equal(kind, "configured")) {
        hold_until_current();
    } else if (g_str_equal(kind, "restart")) {
        hold_until_current();
        is_carrying = FALSE;
        network_questions_clear();
        g_message("%s; starting it again", json_member_string(fields, "reason") ?: "?");
        supervisor_audit(supervisor, kind, json_incref(fields));
    } else {
        record(supervisor, kind, fields);
    }
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    owner = supervisor;
    gateway = gateway_start(supervisor_vm(supervisor)->state_dir, on_event, supervisor, error);
    return gateway && reload(supervisor, error);
}

static gboolean await_ready(Supervisor *supervisor, GError **error)
{
    return gateway_await_ready(gateway, error);
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    network_guest_files(supervisor_vm(supervisor), gateway_certificate(gateway), registries,
                        fields);
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    network_guest_environment(part_network_registries(), fields);
}

static void command_ended(Supervisor *supervisor, Command *command)
{
    if (!gateway)
        return;
    gateway_flush(gateway);
    network_notices_show(supervisor, command);
    network_after_note(supervisor_vm(supervisor), policy, command);
}

static gboolean is_busy(Supervisor *supervisor)
{
    json_auto_t *questions = network_questions_list();
    return is_carrying || json_array_size(questions) > 0;
}

static void describe(Supervisor *supervisor, json_t *status)
{
    if (!gateway)
        return;
    const char *profile = json_member_string(from_settings, "profile");
    json_t *questions = network_questions_list();
    g_autoptr(GString) summary = g_string_new(profile);
    if (denial_count)
        g_string_append_printf(summary, ", %" G_GINT64_FORMAT " blocked", denial_count);
    if (json_array_size(questions))
        g_string_append_printf(summary, ", %zu waiting for 'vmctl net answer'",
                               json_array_size(questions));
    if (gateway_pid(gateway))
        json_object_set_new(json_object_get(status, "pids"), "gateway",
                            json_integer(gateway_pid(gateway)));
    else
        g_string_append(summary, ", down until the gateway has restarted");
    json_object_set_new(json_object_get(status, "summaries"), "network", json_string(summary->str));
    json_object_set_new(status, "network",
                        json_pack("{ss sb sI so so*}", "profile", profile, "busy",
                                  is_busy(supervisor), "denials", (json_int_t)denial_count,
                                  "questions", questions, "traffic", gateway_traffic(gateway)));
}

static void stop(Supervisor *supervisor)
{
    g_clear_pointer(&gateway, gateway_free);
}

/* Without the secrets' values. */
static void report_state(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    json_t *config = whole_config();
    json_object_del(config, "proxy");
    gsize i;
    json_t *secret;
    json_t *hosts = json_array();
    json_array_foreach (json_object_get(config, "secrets"), i, secret)
        json_array_extend(hosts, json_object_get(secret, "hosts"));
    json_object_del(config, "secrets");
    supervisor_call_finish(call, json_pack("{so so so}", "config", config, "secret_hosts", hosts,
                                           "questions", network_questions_list()));
}

const SupervisorPart part_network = {
    .start = start,
    .await_ready = await_ready,
    .guest_setup = guest_setup,
    .environment = environment,
    .reload = reload,
    .command_ended = command_ended,
    .is_busy = is_busy,
    .describe = describe,
    .tick = network_notices_tick,
    .stop = stop,
    .methods = (const SupervisorMethod[]){{"net-state", report_state},
                                          {"net-answer", network_questions_answer},
                                          {0}},
};
