/* The proxy through which the host reaches the outside, if it has one. */
#pragma once

#include "common/json.h"

typedef struct {
    char *host;
    guint16 port;
    char *authorization; /* the value of Proxy-Authorization, or NULL */
} Proxy;

/* The proxy for an endpoint according to a configuration's "proxy". NULL without an error means
 * that the connection is direct. */
Proxy *proxy_choose(const json_t *settings, const char *host, guint16 port, gboolean plain_http,
                    GError **error);
void proxy_free(Proxy *proxy);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Proxy, proxy_free)
