/* IP addresses and host names, each in one canonical form. */
#pragma once

#include <glib.h>
#include <sys/socket.h>

/* IPv4 is held in its IPv4-mapped form, so the two spellings cannot be told apart. */
typedef struct {
    guint8 bytes[16];
} Address;

typedef struct {
    Address network;
    guint prefix; /* of 128 bits */
} AddressRange;

/* Ordered by how explicit a rule must be to reach the address. */
typedef enum {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,
    ADDRESS_OWN,        /* of one of the host's interfaces; only resolver.c can tell */
    ADDRESS_LINK_LOCAL, /* and the metadata services of clouds */
    ADDRESS_LOOPBACK,
    ADDRESS_UNUSABLE, /* unspecified, multicast, broadcast */
} AddressClass;

gboolean address_parse(const char *text, Address *address);
gboolean address_from_socket(const struct sockaddr *socket_address, Address *address);
socklen_t address_to_socket(const Address *address, guint16 port, struct sockaddr_storage *out);
gboolean address_is_ipv4(const Address *address);
AddressClass address_classify(const Address *address);
const char *address_class_name(AddressClass class);

/* The caller frees the result. */
char *address_to_text(const Address *address);

/* Takes ADDRESS or ADDRESS/BITS. */
gboolean address_range_parse(const char *text, AddressRange *range);

/* An IPv4 range also holds the NAT64 and 6to4 forms of its addresses. */
gboolean address_range_contains(const AddressRange *range, const Address *address);

/* A name in lower case without its final dot, or an address in its usual spelling.  NULL if @text
 * is neither.  The caller frees the result. */
char *host_canonical(const char *text);

/* HOST:PORT, with brackets around IPv6.  The port is left out if it is @implied_port.  The caller
 * frees the result. */
char *host_with_port(const char *host, guint16 port, guint16 implied_port);

/* The canonical host of HOST[:PORT], or NULL.  Leaves @port alone if there is none.  The caller
 * frees the result. */
char *host_from_authority(const char *authority, guint16 *port);
