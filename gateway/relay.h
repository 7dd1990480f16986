/* Carrying bytes between two sockets without reading them. */
#pragma once

#include "gateway/flow.h"
#include "gateway/stream.h"

/* Carries what the server says before the guest has said anything. Returns when the guest has,
 * or when either has finished; with FALSE if the connection is broken. */
gboolean relay_until_guest_speaks(Flow *flow, Stream *guest, Stream *server);

/* Carries both directions, what was read ahead included, until both have ended. */
void relay_run(Flow *flow, Stream *guest, Stream *server);
