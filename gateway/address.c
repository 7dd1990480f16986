#include "gateway/address.h"

#include <arpa/inet.h>
#include <string.h>

enum {
    IPV4_OFFSET = 12,
    IPV4_PREFIX = 96,
    MAX_NAME_LENGTH = 253,
    MAX_LABEL_LENGTH = 63,
};

static const Address ipv4_mapped = {{[10] = 0xff, [11] = 0xff}};

/* The first match counts. */
static const struct {
    const char *range;
    AddressClass class;
} classes[] = {
    {"127.0.0.0/8", ADDRESS_LOOPBACK},
    {"::1", ADDRESS_LOOPBACK},
    {"0.0.0.0/8", ADDRESS_UNUSABLE},
    {"224.0.0.0/4", ADDRESS_UNUSABLE},
    {"255.255.255.255", ADDRESS_UNUSABLE},
    {"::/96", ADDRESS_UNUSABLE},
    {"ff00::/8", ADDRESS_UNUSABLE},
    {"169.254.0.0/16", ADDRESS_LINK_LOCAL},
    {"fe80::/10", ADDRESS_LINK_LOCAL},
    {"100.100.100.200", ADDRESS_LINK_LOCAL}, /* Alibaba Cloud */
    {"168.63.129.16", ADDRESS_LINK_LOCAL},   /* Azure */
    {"192.0.0.192", ADDRESS_LINK_LOCAL},     /* Oracle Cloud */
    {"fd00:ec2::/32", ADDRESS_LINK_LOCAL},   /* AWS */
    {"fd20:ce::254", ADDRESS_LINK_LOCAL},    /* Google Cloud */
    {"10.0.0.0/8", ADDRESS_PRIVATE},
    {"100.64.0.0/10", ADDRESS_PRIVATE},
    {"172.16.0.0/12", ADDRESS_PRIVATE},
    {"192.0.0.0/24", ADDRESS_PRIVATE},
    {"192.0.2.0/24", ADDRESS_PRIVATE},
    {"192.168.0.0/16", ADDRESS_PRIVATE},
    {"198.18.0.0/15", ADDRESS_PRIVATE},
    {"198.51.100.0/24", ADDRESS_PRIVATE},
    {"203.0.113.0/24", ADDRESS_PRIVATE},
    {"240.0.0.0/4", ADDRESS_PRIVATE},
    {"0.0.0.0/0", ADDRESS_PUBLIC},
    {"2001::/23", ADDRESS_PRIVATE},
    {"2001:db8::/32", ADDRESS_PRIVATE},
    {"2000::/3", ADDRESS_PUBLIC},
};

static Address from_ipv4(const void *four_bytes)
{
    Address address = ipv4_mapped;

    memcpy(address.bytes + IPV4_OFFSET, four_bytes, 4);
    return address;
}

gboolean address_parse(const char *text, Address *address)
{
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, address->bytes) == 1;
    *address = from_ipv4(&ipv4);
    return TRUE;
}

gboolean address_from_socket(const struct sockaddr *socket_address, Address *address)
{
    if (socket_address == NULL)
        return FALSE;
    if (socket_address->sa_family == AF_INET)
        *address = from_ipv4(&((const struct sockaddr_in *)socket_address)->sin_addr);
    else if (socket_address->sa_family == AF_INET6)
        memcpy(address->bytes, &((const struct sockaddr_in6 *)socket_address)->sin6_addr, 16);
    else
        return FALSE;
    return TRUE;
}

socklen_t address_to_socket(const Address *address, guint16 port, struct sockaddr_storage *out)
{
    struct sockaddr_in *ipv4 = (struct sockaddr_in *)out;
    struct sockaddr_in6 *ipv6 = (struct sockaddr_in6 *)out;

    if (address_is_ipv4(address)) {
        *ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&ipv4->sin_addr, address->bytes + IPV4_OFFSET, 4);
        return sizeof *ipv4;
    }
    *ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&ipv6->sin6_addr, address->bytes, 16);
    return sizeof *ipv6;
}

gboolean address_is_ipv4(const Address *address)
{
    return memcmp(address->bytes, ipv4_mapped.bytes, IPV4_OFFSET) == 0;
}

char *address_to_text(const Address *address)
{
    char text[INET6_ADDRSTRLEN];

    if (address_is_ipv4(address))
        return g_strdup(inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, text, sizeof text));
    return g_strdup(inet_ntop(AF_INET6, address->bytes, text, sizeof text));
}

gboolean address_range_parse(const char *text, AddressRange *range)
{
    const char *slash = strchr(text, '/');
    g_autofree char *network = slash != NULL ? g_strndup(text, slash - text) : g_strdup(text);
    guint implied = strchr(network, ':') != NULL ? 0 : IPV4_PREFIX;
    guint64 bits = 128 - implied;

    if (!address_parse(network, &range->network))
        return FALSE;
    if (slash != NULL && !g_ascii_string_to_unsigned(slash + 1, 10, 0, 128 - implied, &bits, NULL))
        return FALSE;
    range->prefix = implied + bits;
    return TRUE;
}

static gboolean has_prefix(const Address *address, const Address *network, guint bits)
{
    guint whole = bits / 8;
    guint rest = bits % 8;

    return memcmp(address->bytes, network->bytes, whole) == 0 &&
           (rest == 0 || (address->bytes[whole] ^ network->bytes[whole]) >> (8 - rest) == 0);
}

/* Where a translator or a tunnel would deliver what is sent to @address. */
static Address unwrap(const Address *address)
{
    static const Address nat64 = {{0x00, 0x64, 0xff, 0x9b}};
    static const Address six_to_four = {{0x20, 0x02}};

    if (has_prefix(address, &nat64, IPV4_PREFIX))
        return from_ipv4(address->bytes + IPV4_OFFSET);
    if (has_prefix(address, &six_to_four, 16))
        return from_ipv4(address->bytes + 2);
    return *address;
}

gboolean address_range_contains(const AddressRange *range, const Address *address)
{
    Address unwrapped = unwrap(address);

    return has_prefix(address, &range->network, range->prefix) ||
           has_prefix(&unwrapped, &range->network, range->prefix);
}

AddressClass address_classify(const Address *address)
{
    for (gsize i = 0; i < G_N_ELEMENTS(classes); i++) {
        AddressRange range;

        if (address_range_parse(classes[i].range, &range) &&
            address_range_contains(&range, address))
            return classes[i].class;
    }
    return ADDRESS_PRIVATE;
}

const char *address_class_name(AddressClass class)
{
    static const char *const names[] = {
        [ADDRESS_PUBLIC] = "a public address",
        [ADDRESS_PRIVATE] = "a private address",
        [ADDRESS_OWN] = "an address of the host",
        [ADDRESS_LINK_LOCAL] = "a link-local or metadata address",
        [ADDRESS_LOOPBACK] = "a loopback address",
        [ADDRESS_UNUSABLE] = "not the address of one machine",
    };

    return names[class];
}

static gboolean is_name(const char *name)
{
    struct in_addr number;
    const char *label = name;

    /* Resolvers read "127.1" and "0x7f000001" as addresses. */
    if (strlen(name) > MAX_NAME_LENGTH || inet_aton(name, &number) != 0 || name[0] == '-')
        return FALSE;
    for (;;) {
        gsize length = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");

        if (length == 0 || length > MAX_LABEL_LENGTH)
            return FALSE;
        if (label[length] != '.')
            return label[length] == '\0' && strspn(label, "0123456789") < length;
        label += length + 1;
    }
}

char *host_canonical(const char *text)
{
    g_autofree char *name = NULL;
    Address address;

    if (address_parse(text, &address))
        return address_to_text(&address);
    name = g_ascii_strdown(text, -1);
    if (g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    return is_name(name) ? g_steal_pointer(&name) : NULL;
}

char *host_with_port(const char *host, guint16 port, guint16 implied_port)
{
    GString *text = g_string_new(host);

    if (strchr(host, ':') != NULL)
        g_string_append_c(g_string_prepend_c(text, '['), ']');
    if (port != implied_port)
        g_string_append_printf(text, ":%u", port);
    return g_string_free(text, FALSE);
}

char *host_from_authority(const char *authority, guint16 *port)
{
    g_autofree char *copy = g_strdup(authority);
    char *host = copy;
    char *colon = strrchr(copy, ':');
    guint64 number;

    if (colon != NULL && strchr(colon, ']') == NULL) {
        if (!g_ascii_string_to_unsigned(colon + 1, 10, 1, G_MAXUINT16, &number, NULL))
            return NULL;
        *port = number;
        *colon = '\0';
    }
    if (host[0] == '[' && g_str_has_suffix(host, "]")) {
        host[strlen(host) - 1] = '\0';
        host++;
    }
    return host_canonical(host);
}
