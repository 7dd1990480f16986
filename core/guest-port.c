#include "core/guest-port.h"

#include "common/files.h"
#include "common/text.h"

#define REPLY_SHOWN_BYTES 1024

typedef struct {
    GuestReplyFunc on_reply;
    void *data;
    gint64 time;
} Request;

struct GuestPort {
    WireChannel *channel;
    GQueue requests;
    GError *last_failure;
    WireFrameFunc on_frame;
    void *data;
};

GuestPort *guest_port_new(int fd)
{
    GuestPort *port = g_new0(GuestPort, 1);
    port->channel = wire_channel_new(fd, WIRE_DATA_LIMIT);
    return port;
}

void guest_port_free(GuestPort *port)
{
    wire_channel_free(port->channel);
    g_queue_clear_full(&port->requests, g_free);
    g_clear_error(&port->last_failure);
    g_free(port);
}

WireChannel *guest_port_channel(GuestPort *port)
{
    return port->channel;
}

gboolean guest_port_await_hello(GuestPort *port, int timeout_ms, GError **error)
{
    WireHeader header;
    const char *payload;
    if (!wire_channel_receive(port->channel, deadline_after(timeout_ms), &header, &payload, error))
        return FALSE;
    return (header.type == WIRE_HELLO && header.value == WIRE_VERSION) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "the guest program is of another version; build or install vmctl again");
}

void guest_port_request(GuestPort *port, const char *name, const WireBuffer *fields,
                        GuestReplyFunc on_reply, void *data)
{
    WireBuffer all = {0};
    wire_fields_add(&all, "request", "%s", name);
    wire_fields_add(&all, "time", "%" G_GINT64_FORMAT, g_get_real_time());
    if (fields)
        wire_buffer_append(&all, wire_buffer_front(fields), wire_buffer_length(fields));
    wire_channel_send(port->channel,
                      (WireHeader){.type = WIRE_REQUEST, .length = wire_buffer_length(&all)},
                      wire_buffer_front(&all));
    wire_buffer_clear(&all);

    Request request = {on_reply, data, g_get_monotonic_time()};
    g_queue_push_tail(&port->requests, g_memdup2(&request, sizeof request));
}

static void on_any_frame(const WireHeader *header, const char *payload, void *data)
{
    GuestPort *port = data;
    if (!header || header->type != WIRE_REPLY) {
        if (port->on_frame)
            port->on_frame(header, payload, port->data);
        return;
    }

    g_autofree Request *request = g_queue_pop_head(&port->requests);
    g_clear_error(&port->last_failure);
    if (header->length > 0) {
        g_autofree char *raw = g_strndup(payload, MIN(header->length, REPLY_SHOWN_BYTES));
        g_autofree char *reason = text_sanitize(raw);
        error_set(&port->last_failure, VMCTL_ERROR_REFUSED, "the guest says: %s", reason);
    }
    if (request && request->on_reply)
        request->on_reply(port->last_failure, request->data);
}

gboolean guest_port_await_replies(GuestPort *port, int timeout_ms, GError **error)
{
    gint64 deadline = deadline_after(timeout_ms);
    while (port->requests.length > 0) {
        WireHeader header;
        const char *payload;
        if (!wire_channel_receive(port->channel, deadline, &header, &payload, error))
            return FALSE;
        on_any_frame(&header, payload, port);
    }
    if (!port->last_failure)
        return TRUE;
    g_propagate_error(error, g_steal_pointer(&port->last_failure));
    return FALSE;
}

gint64 guest_port_silence_ms(const GuestPort *port)
{
    const Request *oldest = port->requests.head ? port->requests.head->data : NULL;
    return oldest ? MAX(1, (g_get_monotonic_time() - oldest->time) / 1000) : 0;
}

void guest_port_watch(GuestPort *port, WireFrameFunc on_frame, void *data)
{
    port->on_frame = on_frame;
    port->data = data;
    wire_channel_watch(port->channel, on_any_frame, port);
}
