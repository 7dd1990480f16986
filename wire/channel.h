/* Frames in both directions on a socket, driven by the default main loop. */
#pragma once

#include "common/error.h"
#include "wire/protocol.h"

typedef struct WireChannel WireChannel;

/* Both are borrowed. @header is NULL, once and last, when the peer has gone or sent nonsense.
 * The function may free the channel. */
typedef void (*WireFrameFunc)(const WireHeader *header, const char *payload, void *data);

/* Takes ownership of @fd. A payload over @limit is nonsense. */
WireChannel *wire_channel_new(int fd, gsize limit);
void wire_channel_watch(WireChannel *channel, WireFrameFunc on_frame, void *data);
void wire_channel_free(WireChannel *channel);

/* Frees the channel once its backlog has gone out, or the peer has. Delivers no more frames. */
void wire_channel_close(WireChannel *channel);

/* Queues; the frames of one turn of the loop go out together. */
void wire_channel_send(WireChannel *channel, WireHeader header, const void *payload);
gsize wire_channel_backlog(const WireChannel *channel);

/* While corked, frames sent from now on are kept back; the backlog still goes out. */
void wire_channel_cork(WireChannel *channel, gboolean is_corked);

/* Sends what the socket takes now. */
void wire_channel_flush(WireChannel *channel);

/* Waits for the next frame outside the main loop. *@payload holds until the next call. */
gboolean wire_channel_receive(WireChannel *channel, gint64 deadline, WireHeader *header,
                              const char **payload, GError **error);
