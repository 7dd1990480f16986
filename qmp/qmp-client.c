#include "qmp/qmp-client.h"

#include "common/files.h"
#include "common/link.h"

#define QUEUED_EVENTS_LIMIT 1000

struct QmpClient {
    Link *link;
    int timeout_ms;
    json_int_t last_id;
    json_t *events; /* those that came during a call */
    guint delivery;
    QmpEventFunc on_event;
    void *data;
};

static void deliver_queued(QmpClient *client)
{
    while (json_array_size(client->events)) {
        json_auto_t *event = json_incref(json_array_get(client->events, 0));
        json_array_remove(client->events, 0);
        client->on_event(event, client->data);
    }
}

static gboolean on_idle(gpointer data)
{
    QmpClient *client = data;
    client->delivery = 0;
    deliver_queued(client);
    return G_SOURCE_REMOVE;
}

static void schedule_delivery(QmpClient *client)
{
    if (client->on_event && !client->delivery && json_array_size(client->events))
        client->delivery = g_idle_add_full(G_PRIORITY_HIGH, on_idle, client, NULL);
}

/* The next message, which is also queued if it is an event. */
static json_t *receive(QmpClient *client, gint64 deadline, GError **error)
{
    gint64 left_ms = (deadline - g_get_monotonic_time()) / 1000;
    if (left_ms < 0) {
        error_set(error, VMCTL_ERROR_TIMEOUT, "no answer came in time");
        return NULL;
    }
    json_t *message = link_receive(client->link, (int)left_ms, error);
    if (json_member_string(message, "event")) {
        if (json_array_size(client->events) == QUEUED_EVENTS_LIMIT)
            json_array_remove(client->events, 0);
        json_array_append(client->events, message);
        schedule_delivery(client);
    }
    return message;
}

static json_t *await_reply(QmpClient *client, GError **error)
{
    /* The id tells this reply from the late one to a call that timed out. */
    gint64 deadline = deadline_after(client->timeout_ms);
    for (;;) {
        json_auto_t *message = receive(client, deadline, error);
        if (!message)
            return NULL;
        if (json_member_int(message, "id") != client->last_id)
            continue;
        json_t *result = json_object_get(message, "return");
        if (result)
            return json_incref(result);
        const char *reason = json_member_string(json_object_get(message, "error"), "desc");
        error_set(error, VMCTL_ERROR_FAILED, "%s", reason ? reason : "no reason was given");
        return NULL;
    }
}

json_t *qmp_client_call_with_fd(QmpClient *client, const char *command, json_t *arguments, int fd,
                                GError **error)
{
    json_t *request = json_pack("{ss sI so*}", "execute", command, "id", ++client->last_id,
                                "arguments", arguments);
    json_t *result = link_send_fds(client->link, request, &fd, fd >= 0, error)
                         ? await_reply(client, error)
                         : NULL;
    if (!result)
        g_prefix_error(error, "QEMU failed at '%s': ", command);
    return result;
}

json_t *qmp_client_call(QmpClient *client, const char *command, json_t *arguments, GError **error)
{
    return qmp_client_call_with_fd(client, command, arguments, -1, error);
}

gboolean qmp_client_do(QmpClient *client, const char *command, json_t *arguments, GError **error)
{
    json_auto_t *result = qmp_client_call(client, command, arguments, error);
    return result != NULL;
}

json_t *qmp_client_wait_event(QmpClient *client, const char *name, GError **error)
{
    gint64 deadline = deadline_after(client->timeout_ms);
    for (;;) {
        gsize index;
        json_t *event;
        json_array_foreach (client->events, index, event) {
            if (g_str_equal(json_member_string(event, "event"), name)) {
                json_incref(event);
                json_array_remove(client->events, index);
                return event;
            }
        }
        json_auto_t *message = receive(client, deadline, error);
        if (!message) {
            g_prefix_error(error, "QEMU did not report %s: ", name);
            return NULL;
        }
    }
}

static void on_message(Link *link, json_t *message, void *data)
{
    QmpClient *client = data;
    deliver_queued(client);
    if (!message || json_member_string(message, "event"))
        client->on_event(message, client->data);
}

void qmp_client_watch(QmpClient *client, QmpEventFunc on_event, void *data)
{
    client->on_event = on_event;
    client->data = data;
    link_watch(client->link, on_message, client);
    schedule_delivery(client);
}

QmpClient *qmp_client_new(int fd, int timeout_ms, GError **error)
{
    g_autoptr(QmpClient) client = g_new0(QmpClient, 1);
    client->link = link_new(fd);
    client->timeout_ms = timeout_ms;
    client->events = json_array();
    /* The greeting has no id, so it is passed over on the way to the reply. */
    return qmp_client_do(client, "qmp_capabilities", NULL, error) ? g_steal_pointer(&client) : NULL;
}

void qmp_client_free(QmpClient *client)
{
    g_clear_handle_id(&client->delivery, g_source_remove);
    link_free(client->link);
    json_decref(client->events);
    g_free(client);
}
