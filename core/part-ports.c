/* Keeps the ports in the settings open, and offers those that the guest has begun to listen on.
 * A port that cannot be had does not stop the VM: the user is told, and it is tried again. */
#include "core/parts.h"

#include "common/files.h"
#include "core/guest-service.h"
#include "core/part-network.h"
#include "core/publisher.h"

/* From here on the kernel picks ports for programs that do not care which, such as tests. */
#define FIRST_EPHEMERAL_PORT 32768
#define OFFER_LIMIT 16
#define DESKTOP_PAUSE_MS 10000

typedef struct {
    PortDirection direction;
    PortPair pair;
    Publisher *publisher;
    int host_failure;
    GuestService *service;
    gboolean is_wanted, was_reported;
} Forward;

static GPtrArray *forwards;
static guint16 listeners[WIRE_LISTENER_LIMIT], offers[OFFER_LIMIT];
static guint listener_count, offer_count;
static gint64 desktop_quiet_until;

static void forward_free(gpointer data)
{
    Forward *forward = data;
    g_clear_pointer(&forward->publisher, publisher_free);
    g_clear_pointer(&forward->service, guest_service_free);
    g_free(forward);
}

static int failure_of(const Forward *forward)
{
    return forward->service ? guest_service_failure(forward->service) : forward->host_failure;
}

static void want(PortDirection direction, PortPair pair)
{
    for (guint i = 0; i < forwards->len; i++) {
        Forward *forward = forwards->pdata[i];
        if (forward->direction == direction && memcmp(&forward->pair, &pair, sizeof pair) == 0) {
            forward->is_wanted = TRUE;
            return;
        }
    }
    g_ptr_array_add(forwards,
                    g_memdup2(&(Forward){direction, pair, .is_wanted = TRUE}, sizeof(Forward)));
}

static void open_forwards(Supervisor *supervisor)
{
    for (guint i = 0; i < forwards->len; i++) {
        Forward *forward = forwards->pdata[i];
        if (forward->publisher || forward->service)
            continue;
        g_autofree char *guest = g_strdup_printf("%u", forward->pair.guest);
        g_autofree char *host = g_strdup_printf("%u", forward->pair.host);
        if (forward->direction == PORT_PUBLISH)
            forward->publisher =
                publisher_new(supervisor_vm(supervisor), forward->pair, &forward->host_failure);
        else
            forward->service = guest_service_start(
                supervisor, (const char *[]){WIRE_GUEST_PROGRAM, "port-listen", guest, host, NULL},
                NULL);
    }
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    for (guint i = 0; i < forwards->len; i++)
        ((Forward *)forwards->pdata[i])->is_wanted = FALSE;
    for (PortDirection direction = 0; direction < PORT_DIRECTIONS; direction++) {
        g_auto(GStrv) entries =
            settings_list(supervisor_settings(supervisor), ports_setting(direction));
        PortPair pair;
        for (char **entry = entries; *entry && ports_parse(*entry, &pair, NULL); entry++)
            want(direction, pair);
    }
    for (guint i = forwards->len; i-- > 0;) {
        if (!((Forward *)forwards->pdata[i])->is_wanted)
            g_ptr_array_remove_index(forwards, i);
    }
    open_forwards(supervisor);
    return TRUE;
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    forwards = g_ptr_array_new_with_free_func(forward_free);
    return TRUE;
}

static void guest_ready(Supervisor *supervisor)
{
    reload(supervisor, NULL);
}

static gboolean holds(const guint16 *ports, guint count, guint16 port)
{
    while (count > 0 && ports[count - 1] != port)
        count--;
    return count > 0;
}

static gboolean is_forwarded(guint16 guest_port)
{
    for (guint i = 0; i < forwards->len; i++) {
        if (((Forward *)forwards->pdata[i])->pair.guest == guest_port)
            return TRUE;
    }
    return FALSE;
}

static void guest_event(Supervisor *supervisor, const char *name)
{
    guint64 port;
    if (g_str_equal(name, WIRE_EVENT_LISTENERS))
        listener_count = 0;
    else if (g_str_has_prefix(name, WIRE_EVENT_LISTENER) && listener_count < WIRE_LISTENER_LIMIT &&
             g_ascii_string_to_unsigned(name + strlen(WIRE_EVENT_LISTENER), 10, 1, G_MAXUINT16,
                                        &port, NULL) &&
             !holds(listeners, listener_count, (guint16)port))
        listeners[listener_count++] = (guint16)port;
}

static void tell_news(Supervisor *supervisor, Command *command)
{
    if (command->is_detached)
        return;
    for (guint i = 0; i < forwards->len; i++) {
        Forward *forward = forwards->pdata[i];
        gboolean is_published = forward->direction == PORT_PUBLISH;
        if (forward->was_reported || !failure_of(forward))
            continue;
        forward->was_reported = TRUE;
        command_notice(command, "port %u of the %s could not be opened; 'vmctl port ls' says why",
                       is_published ? forward->pair.host : forward->pair.guest,
                       is_published ? "host" : "guest");
    }
    if (vm_is_throwaway(supervisor_vm(supervisor)))
        return;
    for (guint i = 0; i < listener_count && offer_count < OFFER_LIMIT; i++) {
        guint16 port = listeners[i];
        if (port >= FIRST_EPHEMERAL_PORT || is_forwarded(port) || holds(offers, offer_count, port))
            continue;
        offers[offer_count++] = port;
        g_autofree char *offer = g_strdup_printf(
            "the guest listens on port %u; publish it with 'vmctl port add %u'", port, port);
        command_notice(command, "%s", offer);
        /* A command that has the terminal shows its notices only when it ends. */
        if (g_get_monotonic_time() >= desktop_quiet_until)
            network_notify_desktop(supervisor, "runs a server", offer);
        desktop_quiet_until = deadline_after(DESKTOP_PAUSE_MS);
    }
}

static void tick(Supervisor *supervisor)
{
    open_forwards(supervisor);
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = commands->len; i-- > 0;)
        tell_news(supervisor, commands->pdata[i]);
}

/* {"offered": [port], and for each setting an object from "HOST:GUEST" to 0 or an errno}. */
static json_t *state(void)
{
    json_t *report = json_pack("{s{} s{} s[]}", ports_setting(PORT_PUBLISH),
                               ports_setting(PORT_FROM_HOST), "offered");
    for (guint i = 0; i < forwards->len; i++) {
        const Forward *forward = forwards->pdata[i];
        g_autofree char *key = g_strdup_printf("%u:%u", forward->pair.host, forward->pair.guest);
        json_object_set_new(json_object_get(report, ports_setting(forward->direction)), key,
                            json_integer(failure_of(forward)));
    }
    for (guint i = 0; i < listener_count; i++) {
        if (!is_forwarded(listeners[i]))
            json_array_append_new(json_object_get(report, "offered"), json_integer(listeners[i]));
    }
    return report;
}

static void handle_ports(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    supervisor_call_finish(call, state());
}

static void describe(Supervisor *supervisor, json_t *status)
{
    g_autoptr(GString) summary = g_string_new(NULL);
    json_t *published = json_array();
    json_object_set_new(status, "published", published);
    for (guint i = 0; i < forwards->len; i++) {
        const Forward *forward = forwards->pdata[i];
        if (forward->direction == PORT_PUBLISH && !failure_of(forward))
            json_array_append_new(published, json_integer(forward->pair.host));
        g_string_append_printf(summary, ", host %u %s guest %u%s", forward->pair.host,
                               forward->direction == PORT_PUBLISH ? "->" : "<-",
                               forward->pair.guest, failure_of(forward) ? " (failed)" : "");
    }
    for (guint i = 0; i < listener_count; i++) {
        if (listeners[i] < FIRST_EPHEMERAL_PORT && !is_forwarded(listeners[i]))
            g_string_append_printf(summary, ", guest %u (not published)", listeners[i]);
    }
    if (summary->len)
        json_object_set_new(json_object_get(status, "summaries"), "ports",
                            json_string(summary->str + strlen(", ")));
}

/* Nothing would wake a hibernated VM for a browser. */
static gboolean is_busy(Supervisor *supervisor)
{
    for (guint i = 0; i < forwards->len; i++) {
        const Forward *forward = forwards->pdata[i];
        if (forward->publisher && holds(listeners, listener_count, forward->pair.guest))
            return TRUE;
    }
    return publisher_connection_count() > 0;
}

/* The ports must be free by the time that 'vmctl stop' returns. */
static void stop(Supervisor *supervisor)
{
    for (guint i = 0; i < forwards->len; i++)
        g_clear_pointer(&((Forward *)forwards->pdata[i])->publisher, publisher_free);
}

const SupervisorPart part_ports = {
    .start = start,
    .guest_ready = guest_ready,
    .reload = reload,
    .command_started = tell_news,
    .guest_event = guest_event,
    .describe = describe,
    .tick = tick,
    .is_busy = is_busy,
    .stop = stop,
    .methods = (const SupervisorMethod[]){{"ports", handle_ports}, {0}},
};
