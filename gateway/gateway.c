#include "gateway/gateway.h"

#include "common/files.h"
#include "common/jail.h"
#include "common/link.h"
#include "common/paths.h"
#include "common/process.h"
#include "gateway/layout.h"
#include "gateway/namespace.h"
#include "gateway/policy.h"
#include "gateway/resolver.h"
#include "gateway/trust.h"

#include <fcntl.h>
#include <unistd.h>

#define AUTHORITY_FORMAT 1
#define READY_TIMEOUT_MS 30000
#define FIRST_RESTART_MS 100
#define LAST_RESTART_MS 10000
#define STEADY_US (60 * (gint64)G_USEC_PER_SEC) /* a run this long resets the delay */
#define MAX_FLUSHED 4096

struct Gateway {
    GatewayEventFunc on_event;
    void *data;
    char *folder;
    Namespace *namespace;
    Resolver *resolver;
    json_t *authority; /* {"certificate", "key"}; NULL until the program has made one */
    json_t *config;

    GPid pid;
    Link *link; /* NULL while there is no program */
    gboolean is_ready;
    guint unconfirmed; /* configurations that the program has not yet put in force */
    gint64 started;
    guint restart_ms;
    guint restart_timer;
};

void gateway_send(Gateway *gateway, json_t *message)
{
    /* A failure shows as the end of the link. */
    if (gateway->link)
        link_send(gateway->link, message, NULL);
    else
        json_decref(message);
}

void gateway_reply(Gateway *gateway, gint64 id, json_t *result)
{
    gateway_send(gateway, json_pack("{sI so?}", "id", (json_int_t)id, "result", result));
}

static void on_resolved(gint64 id, json_t *result, void *data)
{
    gateway_reply(data, id, json_incref(result));
}

static char *authority_path(const Gateway *gateway)
{
    return g_build_filename(gateway->folder, "authority.json", NULL);
}

/* Not synced: a start should not wait for the disk, and a lost authority is simply made again. */
static void adopt_authority(Gateway *gateway, json_t *authority)
{
    if (!json_member_string(authority, "certificate"))
        return;
    json_decref(gateway->authority);
    gateway->authority = json_incref(authority);
    json_object_set_new(authority, "format", json_integer(AUTHORITY_FORMAT));
    g_autofree char *text = json_dumps(authority, 0);
    g_autofree char *path = authority_path(gateway);
    g_autoptr(GError) error = NULL;
    if (!file_replace_volatile(path, text, strlen(text), &error))
        g_message("%s", error->message);
}

static void handle_message(Gateway *gateway, json_t *message)
{
    const char *kind = json_member_string(message, "kind");
    json_t *fields = json_object_get(message, "fields");
    gint64 id = json_member_int(fields, "id");
    if (!kind || !json_is_object(fields))
        return;

    if (g_str_equal(kind, "ready")) {
        if (!gateway->is_ready)
            adopt_authority(gateway, json_object_get(fields, "authority"));
        gateway->is_ready = TRUE;
    } else if (g_str_equal(kind, "configured")) {
        gateway->unconfirmed -= gateway->unconfirmed > 0;
        gateway->on_event(kind, fields, gateway->data);
    } else if (g_str_equal(kind, "resolve")) {
        resolver_look_up(gateway->resolver, json_member_string(fields, "host"), id);
    } else if (g_str_equal(kind, "trust")) {
        g_autofree char *bundle = trust_load();
        gateway_reply(gateway, id, json_string(bundle));
    } else {
        gateway->on_event(kind, fields, gateway->data);
    }
}

/* Returns how the program ended. */
static char *end_program(Gateway *gateway)
{
    g_clear_pointer(&gateway->link, link_free);
    int status = gateway->pid ? process_reap(gateway->pid, 0) : 0;
    gateway->pid = 0;
    gateway->is_ready = FALSE;
    gateway->unconfirmed = 0;
    return process_describe_end(status);
}

static gboolean restart(gpointer data);

static void plan_restart(Gateway *gateway, const char *reason)
{
    if (g_get_monotonic_time() - gateway->started > STEADY_US)
        gateway->restart_ms = 0;
    gateway->restart_ms = CLAMP(gateway->restart_ms * 2, FIRST_RESTART_MS, LAST_RESTART_MS);
    gateway->restart_timer = g_timeout_add(gateway->restart_ms, restart, gateway);
    json_auto_t *fields = json_pack("{so}", "reason", json_bytes(reason));
    gateway->on_event("restart", fields, gateway->data);
}

static void on_message(Link *link, json_t *message, void *data)
{
    if (message) {
        handle_message(data, message);
        return;
    }
    g_autofree char *end = end_program(data);
    g_autofree char *reason = g_strconcat("the gateway ", end, NULL);
    plan_restart(data, reason);
}

static gboolean start_program(Gateway *gateway, GError **error)
{
    gateway->started = g_get_monotonic_time();
    g_autofree char *program = program_find("gateway/vmctl-gateway", error);
    g_autofree char *cache = paths_cache("packages", NULL);
    auto_fd ours = -1;
    auto_fd theirs = -1;
    if (!program || !folder_make(cache, error) || !socket_pair(&ours, &theirs, error))
        return FALSE;
    g_autofree char *quotas_path = g_build_filename(gateway->folder, "network-quotas", NULL);
    auto_fd quotas = open(quotas_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (quotas < 0)
        return error_errno(error, "cannot open %s", quotas_path);

    g_autoptr(Jail) jail = jail_new();
    jail_keep_host_network(jail);
    jail_bind(jail, cache, GATEWAY_CACHE_FOLDER, JAIL_WRITABLE);
    jail_bind(jail, "/etc/localtime", "/etc/localtime", JAIL_OPTIONAL);
    jail_set_output(jail, STDERR_FILENO);
    /* In the order of layout.h. */
    jail_pass_fd(jail, theirs);
    jail_pass_fd(jail, gateway->namespace->tcp);
    jail_pass_fd(jail, gateway->namespace->dns);
    jail_pass_fd(jail, quotas);
    GPid pid = jail_spawn(jail, (const char *const[]){program, NULL}, error);
    if (pid < 0)
        return FALSE;

    gateway->pid = pid;
    gateway->link = link_new(g_steal_fd(&ours));
    link_watch(gateway->link, on_message, gateway);
    gateway_send(gateway,
                 json_pack("{sO sO?}", "config", gateway->config, "authority", gateway->authority));
    return TRUE;
}

static gboolean restart(gpointer data)
{
    Gateway *gateway = data;
    g_autoptr(GError) error = NULL;
    gateway->restart_timer = 0;
    if (!start_program(gateway, &error))
        plan_restart(gateway, error->message);
    return G_SOURCE_REMOVE;
}

Gateway *gateway_start(const char *folder, GatewayEventFunc on_event, void *data, GError **error)
{
    g_autoptr(Gateway) gateway = g_new0(Gateway, 1);
    gateway->on_event = on_event;
    gateway->data = data;
    gateway->folder = g_strdup(folder);
    gateway->config = json_object();
    gateway->resolver = resolver_new(on_resolved, gateway);
    g_autofree char *path = authority_path(gateway);
    gateway->authority = json_file_load(path, AUTHORITY_FORMAT, NULL);
    gateway->namespace = namespace_new(error);
    if (!gateway->namespace || !start_program(gateway, error))
        return NULL;
    return g_steal_pointer(&gateway);
}

void gateway_free(Gateway *gateway)
{
    g_clear_handle_id(&gateway->restart_timer, g_source_remove);
    g_free(end_program(gateway));
    g_clear_pointer(&gateway->namespace, namespace_free);
    resolver_free(gateway->resolver);
    json_decref(gateway->authority);
    json_decref(gateway->config);
    g_free(gateway->folder);
    g_free(gateway);
}

int gateway_tap_fd(const Gateway *gateway)
{
    return gateway->namespace->tap;
}

json_t *gateway_traffic(const Gateway *gateway)
{
    guint64 received, sent;
    if (!namespace_read_traffic(gateway->namespace, &received, &sent))
        return NULL;
    return json_pack("{sI sI}", "received", (json_int_t)received, "sent", (json_int_t)sent);
}

GPid gateway_pid(const Gateway *gateway)
{
    return gateway->pid;
}

const char *gateway_certificate(const Gateway *gateway)
{
    return json_member_string(gateway->authority, "certificate");
}

/* The certificates that rules name with ca=, by path, since the jail holds none of them. */
static json_t *read_authorities(const Policy *policy)
{
    json_t *authorities = json_object();
    const GPtrArray *rules = policy_rules(policy);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        g_autofree char *pem = rule->ca_file ? trust_read_file(rule->ca_file, NULL) : NULL;
        if (pem)
            json_object_set_new(authorities, rule->ca_file, json_string(pem));
    }
    return authorities;
}

gboolean gateway_configure(Gateway *gateway, json_t *config, GError **error)
{
    g_autoptr(Policy) policy = policy_new(config, error);
    if (!policy)
        return FALSE;
    json_auto_t *whole = json_deep_copy(config);
    json_object_set_new(whole, "authorities", read_authorities(policy));
    if (json_equal(whole, gateway->config))
        return TRUE;
    json_decref(gateway->config);
    gateway->config = json_incref(whole);
    gateway->unconfirmed += gateway->link != NULL;
    gateway_send(gateway, json_pack("{sO}", "config", whole));
    return TRUE;
}

gboolean gateway_is_current(const Gateway *gateway)
{
    return gateway->unconfirmed == 0;
}

gboolean gateway_await_ready(Gateway *gateway, GError **error)
{
    if (gateway->namespace->firewall && !namespace_await_firewall(gateway->namespace, error))
        return FALSE;
    while (gateway->link && !gateway->is_ready) {
        json_auto_t *message = link_receive(gateway->link, READY_TIMEOUT_MS, NULL);
        if (!message)
            break;
        handle_message(gateway, message);
    }
    if (gateway->is_ready && gateway_certificate(gateway))
        return TRUE;
    g_autofree char *end = end_program(gateway);
    return error_set(error, VMCTL_ERROR_FAILED,
                     "the gateway %s before it was ready; 'vmctl logs' shows why", end);
}

void gateway_flush(Gateway *gateway)
{
    for (int i = 0; i < MAX_FLUSHED && gateway->link; i++) {
        json_auto_t *message = link_receive(gateway->link, 0, NULL);
        if (!message)
            break;
        handle_message(gateway, message);
    }
}
