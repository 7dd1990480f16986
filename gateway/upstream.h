/* Connections on which the gateway itself speaks HTTP to a server. Idle ones are kept a while. */
#pragma once

#include "gateway/flow.h"
#include "gateway/http1.h"
#include "gateway/http2-client.h"
#include "gateway/proxy.h"

typedef struct {
    Stream *stream;
    Http1Reader *reader; /* one of these two is NULL */
    Http2Client *http2;
    Proxy *proxy; /* set if requests go to a proxy as they are, not through a tunnel */
    gboolean is_reused;

    char *key;
    Config *config;
    Peer peer;
    gint64 idle_since;
} Upstream;

/* A connection to @flow's target, attached to @flow. With TLS, the server has proved its name.
 * NULL sets @denial or @error. */
Upstream *upstream_acquire(Config *config, Flow *flow, const HttpRequest *request,
                           gboolean may_reuse, Denial **denial, GError **error);

/* Detaches it from @flow, and keeps it if @is_clean and the server allows. */
void upstream_release(Upstream *upstream, Flow *flow, gboolean is_clean);
