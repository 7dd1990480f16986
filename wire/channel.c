#include "wire/channel.h"

#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

struct WireChannel {
    GSource source;
    int fd;
    gsize limit;
    WireBuffer received, to_send, kept_back;
    gboolean is_corked;
    gpointer poll_tag;
    GIOCondition wanted;
    WireFrameFunc on_frame;
    void *data;
    gboolean is_closing;
};

void wire_channel_flush(WireChannel *channel)
{
    if (wire_buffer_length(&channel->to_send) &&
        wire_buffer_send(&channel->to_send, channel->fd) < 0 && errno != EAGAIN)
        wire_buffer_clear(&channel->to_send);
}

static gboolean prepare(GSource *source, int *timeout)
{
    WireChannel *channel = (WireChannel *)source;
    wire_channel_flush(channel);
    gboolean has_backlog = wire_buffer_length(&channel->to_send) > 0;
    GIOCondition wanted = (has_backlog ? G_IO_OUT : 0) | (channel->is_closing ? 0 : G_IO_IN);
    if (wanted != channel->wanted)
        g_source_modify_unix_fd(source, channel->poll_tag, wanted | G_IO_HUP | G_IO_ERR);
    channel->wanted = wanted;
    *timeout = -1;
    return channel->is_closing && !has_backlog;
}

static gboolean read_some(WireChannel *channel)
{
    ssize_t count = wire_buffer_read(&channel->received, channel->fd, WIRE_WINDOW);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static gboolean dispatch(GSource *source, GSourceFunc unused, gpointer unused_data)
{
    WireChannel *channel = (WireChannel *)source;
    if (channel->is_closing) {
        wire_channel_flush(channel);
        if (!wire_buffer_length(&channel->to_send))
            wire_channel_free(channel);
        return G_SOURCE_CONTINUE;
    }

    /* The main loop holds a reference, so a channel that the callback frees can still be asked. */
    gboolean is_open = read_some(channel);
    while (!g_source_is_destroyed(source) && !channel->is_closing) {
        WireHeader header;
        const char *payload;
        WireTake take = wire_take(&channel->received, channel->limit, &header, &payload);
        if (take == WIRE_INCOMPLETE && is_open)
            break;
        if (take != WIRE_TAKEN)
            g_source_destroy(source);
        channel->on_frame(take == WIRE_TAKEN ? &header : NULL, take == WIRE_TAKEN ? payload : NULL,
                          channel->data);
    }
    return G_SOURCE_CONTINUE;
}

static void finalize(GSource *source)
{
    WireChannel *channel = (WireChannel *)source;
    wire_buffer_clear(&channel->received);
    wire_buffer_clear(&channel->to_send);
    wire_buffer_clear(&channel->kept_back);
    close(channel->fd);
}

WireChannel *wire_channel_new(int fd, gsize limit)
{
    static GSourceFuncs functions = {
        .prepare = prepare, .dispatch = dispatch, .finalize = finalize};
    WireChannel *channel = (WireChannel *)g_source_new(&functions, sizeof *channel);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    channel->fd = fd;
    channel->limit = limit;
    channel->wanted = G_IO_IN;
    channel->poll_tag = g_source_add_unix_fd(&channel->source, fd, G_IO_IN | G_IO_HUP | G_IO_ERR);
    return channel;
}

void wire_channel_watch(WireChannel *channel, WireFrameFunc on_frame, void *data)
{
    channel->on_frame = on_frame;
    channel->data = data;
    g_source_attach(&channel->source, NULL);
}

void wire_channel_free(WireChannel *channel)
{
    if (channel->on_frame)
        g_source_destroy(&channel->source);
    g_source_unref(&channel->source);
}

void wire_channel_close(WireChannel *channel)
{
    wire_channel_flush(channel);
    channel->is_closing = TRUE;
    if (!wire_buffer_length(&channel->to_send) || g_source_is_destroyed(&channel->source))
        wire_channel_free(channel);
}

void wire_channel_send(WireChannel *channel, WireHeader header, const void *payload)
{
    wire_put(channel->is_corked ? &channel->kept_back : &channel->to_send, header, payload);
}

void wire_channel_cork(WireChannel *channel, gboolean is_corked)
{
    WireBuffer *kept = &channel->kept_back;
    channel->is_corked = is_corked;
    wire_buffer_append(&channel->to_send, wire_buffer_front(kept), wire_buffer_length(kept));
    wire_buffer_clear(kept);
}

gsize wire_channel_backlog(const WireChannel *channel)
{
    return wire_buffer_length(&channel->to_send);
}

gboolean wire_channel_receive(WireChannel *channel, gint64 deadline, WireHeader *header,
                              const char **payload, GError **error)
{
    WireTake take;
    while ((take = wire_take(&channel->received, channel->limit, header, payload)) ==
           WIRE_INCOMPLETE) {
        wire_channel_flush(channel);
        short events = wire_channel_backlog(channel) ? POLLIN | POLLOUT : POLLIN;
        if (g_get_monotonic_time() > deadline || !fd_wait(channel->fd, events, deadline))
            return error_set(error, VMCTL_ERROR_TIMEOUT, "the guest did not answer in time");
        if (!read_some(channel))
            return error_set(error, VMCTL_ERROR_CLOSED, "the machine ended");
    }
    return take == WIRE_TAKEN ||
           error_set(error, VMCTL_ERROR_INVALID, "the guest broke the protocol");
}
