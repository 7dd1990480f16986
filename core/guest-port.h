/* The host's end of the port to the guest program: requests, and the frames of commands. */
#pragma once

#include "wire/channel.h"

typedef struct GuestPort GuestPort;

/* @error is borrowed, and NULL if the guest says that it did as asked. */
typedef void (*GuestReplyFunc)(const GError *error, void *data);

/* Takes ownership of @fd. Freeing drops the requests that are unanswered. */
GuestPort *guest_port_new(int fd);
void guest_port_free(GuestPort *port);
WireChannel *guest_port_channel(GuestPort *port);

gboolean guest_port_await_hello(GuestPort *port, int timeout_ms, GError **error);

/* Asks for one of the deeds in guest/requests.c. @fields and @on_reply may be NULL. Every request
 * carries the time, and the guest corrects its clock by it. */
void guest_port_request(GuestPort *port, const char *name, const WireBuffer *fields,
                        GuestReplyFunc on_reply, void *data);

/* Blocks until every request has its reply, delivering other frames meanwhile; fails as the last
 * request did. Not for use from within a delivery. */
gboolean guest_port_await_replies(GuestPort *port, int timeout_ms, GError **error);

/* For how long the oldest request has been unanswered; 0 if none is. */
gint64 guest_port_silence_ms(const GuestPort *port);

/* Delivers all frames but replies from the main loop. */
void guest_port_watch(GuestPort *port, WireFrameFunc on_frame, void *data);
