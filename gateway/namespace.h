/* The network namespace that holds a guest's tap, and has no other way in or out. */
#pragma once

#include "common/error.h"

/* The descriptors are all that keeps the namespace alive. */
typedef struct {
    int tap;
    int tcp; /* listens for every connection that the guest makes */
    int dns; /* UDP */
    GPid firewall;
    int firewall_output;
    int counters; /* its /proc/net/dev, or -1 */
} Namespace;

/* Makes the namespace and starts loading its firewall. */
Namespace *namespace_new(GError **error);
void namespace_free(Namespace *namespace);

/* Blocks until the firewall is loaded. */
gboolean namespace_await_firewall(Namespace *namespace, GError **error);

/* The bytes that the guest has received and sent. */
gboolean namespace_read_traffic(const Namespace *namespace, guint64 *received, guint64 *sent);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Namespace, namespace_free)
