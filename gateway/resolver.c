#include "gateway/resolver.h"

#include "gateway/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#define MAX_THREADS 16
#define MAX_NAMES 4096
#define MAX_WAITERS 4096
#define MAX_ADDRESSES 16
#define KEEP_MS 2000 /* spares a burst of connections a look-up each */

typedef struct {
    Resolver *resolver; /* a reference */
    char *host;
    GArray *waiters; /* NULL once they have been told */
    json_t *result;
} Lookup;

struct Resolver {
    ResolverFunc on_result; /* NULL once freed */
    void *data;
    GThreadPool *threads;
    GHashTable *lookups; /* by host; each frees itself when it is forgotten */
};

static gboolean is_on_link(const struct ifaddrs *interface, const Address *own,
                           const Address *address)
{
    Address mask;
    if ((interface->ifa_flags & IFF_LOOPBACK) || address_is_ipv4(own) != address_is_ipv4(address) ||
        !address_from_socket(interface->ifa_netmask, &mask))
        return FALSE;
    for (gsize i = 0; i < sizeof mask.bytes; i++) {
        if ((own->bytes[i] ^ address->bytes[i]) & mask.bytes[i])
            return FALSE;
    }
    return TRUE;
}

/* The host and its neighbours may have addresses that look public, as is usual with IPv6. */
static AddressClass classify(const Address *address, const struct ifaddrs *interfaces)
{
    AddressClass class = address_classify(address);
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        Address own;
        if (!address_from_socket(each->ifa_addr, &own))
            continue;
        if (address_range_contains(&(AddressRange){own, 128}, address))
            class = MAX(class, ADDRESS_OWN);
        else if (is_on_link(each, &own, address))
            class = MAX(class, ADDRESS_PRIVATE);
    }
    return class;
}

static json_t *resolve(const char *host)
{
    struct addrinfo *found;
    int failure = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return json_sprintf("the host cannot resolve it (%s)", gai_strerror(failure));
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0) {
        freeaddrinfo(found);
        return json_string("the host's own addresses cannot be listed");
    }

    json_t *result = json_array();
    for (struct addrinfo *each = found; each; each = each->ai_next) {
        Address address;
        if (json_array_size(result) == MAX_ADDRESSES ||
            !address_from_socket(each->ai_addr, &address))
            continue;
        g_autofree char *text = address_to_text(&address);
        json_array_append_new(
            result, json_pack("{ss si}", "address", text, "class", classify(&address, interfaces)));
    }
    freeifaddrs(interfaces);
    freeaddrinfo(found);
    return result;
}

static void clear_resolver(gpointer data)
{
    g_hash_table_unref(((Resolver *)data)->lookups);
}

static gboolean forget(gpointer data)
{
    Lookup *lookup = data;
    g_hash_table_remove(lookup->resolver->lookups, lookup->host);
    g_rc_box_release_full(lookup->resolver, clear_resolver);
    json_decref(lookup->result);
    g_free(lookup->host);
    g_free(lookup);
    return G_SOURCE_REMOVE;
}

static gboolean deliver(gpointer data)
{
    Lookup *lookup = data;
    Resolver *resolver = lookup->resolver;
    g_autoptr(GArray) waiters = g_steal_pointer(&lookup->waiters);
    for (guint i = 0; i < waiters->len && resolver->on_result; i++)
        resolver->on_result(g_array_index(waiters, gint64, i), lookup->result, resolver->data);
    if (json_is_array(lookup->result))
        g_timeout_add(KEEP_MS, forget, lookup);
    else
        forget(lookup);
    return G_SOURCE_REMOVE;
}

static void work(gpointer data, gpointer unused)
{
    Lookup *lookup = data;
    lookup->result = resolve(lookup->host);
    g_idle_add_full(G_PRIORITY_DEFAULT, deliver, lookup, NULL);
}

Resolver *resolver_new(ResolverFunc on_result, void *data)
{
    Resolver *resolver = g_rc_box_new0(Resolver);
    resolver->on_result = on_result;
    resolver->data = data;
    resolver->lookups = g_hash_table_new(g_str_hash, g_str_equal);
    return resolver;
}

void resolver_free(Resolver *resolver)
{
    resolver->on_result = NULL;
    if (resolver->threads)
        g_thread_pool_free(resolver->threads, FALSE, FALSE);
    g_rc_box_release_full(resolver, clear_resolver);
}

static Lookup *begin(Resolver *resolver, const char *host)
{
    if (!resolver->threads)
        resolver->threads = g_thread_pool_new(work, NULL, MAX_THREADS, FALSE, NULL);
    Lookup *lookup = g_new0(Lookup, 1);
    lookup->resolver = g_rc_box_acquire(resolver);
    lookup->host = g_strdup(host);
    lookup->waiters = g_array_new(FALSE, FALSE, sizeof(gint64));
    g_hash_table_insert(resolver->lookups, lookup->host, lookup);
    g_thread_pool_push(resolver->threads, lookup, NULL);
    return lookup;
}

void resolver_look_up(Resolver *resolver, const char *host, gint64 id)
{
    g_autofree char *canonical = host ? host_canonical(host) : NULL;
    Lookup *lookup = canonical ? g_hash_table_lookup(resolver->lookups, canonical) : NULL;
    if (!lookup && canonical && g_hash_table_size(resolver->lookups) < MAX_NAMES)
        lookup = begin(resolver, canonical);

    if (lookup && !lookup->waiters) {
        resolver->on_result(id, lookup->result, resolver->data);
    } else if (lookup && lookup->waiters->len < MAX_WAITERS) {
        g_array_append_val(lookup->waiters, id);
    } else {
        json_auto_t *refusal = json_string("too many names are being looked up at once");
        resolver->on_result(id, refusal, resolver->data);
    }
}
