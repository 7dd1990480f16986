/* JSON objects, one a line, with descriptors attached, over a unix stream socket.
 *
 * A link is read either by blocking in link_receive() or from a main loop after link_watch().
 * The peer may be hostile: a message is at most LINK_MESSAGE_LIMIT bytes, and a peer that stops
 * reading a watched link is dropped once LINK_BACKLOG_LIMIT bytes wait for it. */
#pragma once

#include "common/json.h"

#define LINK_MESSAGE_LIMIT ((gsize)32 << 20)
#define LINK_BACKLOG_LIMIT ((gsize)64 << 20)

typedef struct Link Link;

/* @message is borrowed. It is NULL, once and last, when the peer has gone or sent nonsense.
 * The function may free the link. */
typedef void (*LinkFunc)(Link *link, json_t *message, void *data);

/* Takes ownership of @fd. */
Link *link_new(int fd);
void link_free(Link *link);
int link_fd(const Link *link);

/* Steals @message. A watched link queues what the socket will not take; any other waits. */
gboolean link_send(Link *link, json_t *message, GError **error);

/* Borrows @fds, which the peer collects in order with link_take_fd(). Waits, for 10 s at most. */
gboolean link_send_fds(Link *link, json_t *message, const int *fds, guint count, GError **error);

/* The next message, or NULL with VMCTL_ERROR_TIMEOUT, _CLOSED or _INVALID. A negative
 * @timeout_ms waits for ever. May be called on a watched link too. */
json_t *link_receive(Link *link, int timeout_ms, GError **error);

/* The oldest descriptor received and not yet taken, or -1. The caller owns it. */
int link_take_fd(Link *link);

/* Delivers messages from the thread's default main context. */
void link_watch(Link *link, LinkFunc on_message, void *data);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Link, link_free)
