/* Connecting to a server that the rules permit by name. The name is looked up once, and the very
 * address that was judged is the one connected to. */
#pragma once

#include "gateway/flow.h"
#include "gateway/proxy.h"
#include "gateway/stream.h"

/* Connects to @flow's target, or to @proxy if that is not NULL. NULL sets @denial or @error. */
Stream *dial(const Config *config, const Flow *flow, const Proxy *proxy, Peer *peer,
             Denial **denial, GError **error);

/* Has @proxy, which @stream leads to, join it to @target. */
gboolean dial_tunnel(Stream *stream, const Proxy *proxy, const Target *target, GError **error);
