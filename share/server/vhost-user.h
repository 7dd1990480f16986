/* The back end of a vhost-user connection from QEMU, on the default main context.
 * The protocol is in QEMU's docs/interop/vhost-user.rst. */
#pragma once

#include "share/server/virtqueue.h"

/* Below the supervisor's messages, so that a share added before a request is there for it. */
#define GUEST_PRIORITY (G_PRIORITY_DEFAULT + 10)

typedef struct VhostUser VhostUser;

/* Takes ownership of @socket. If QEMU hangs up or breaks the protocol, serving just stops. */
VhostUser *vhost_user_new(int socket, VirtqueueFunc answer, void *data);
void vhost_user_free(VhostUser *connection);
