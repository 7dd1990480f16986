#include "gateway/dns.h"

#include "gateway/address.h"
#include "gateway/stand-in.h"

#include <arpa/nameser.h>
#include <glib-unix.h>
#include <resolv.h>

#define MAX_QUERY 4096
#define TTL_SECONDS 60
#define QUERIES_PER_TURN 64
#define IDLE_MS 10000

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    POINTER_TO_QUESTION = 0xc000 | NS_HFIXEDSZ,
};

static guint8 *put16(guint8 *place, guint value)
{
    ns_put16(value, place);
    return place + NS_INT16SZ;
}

static guint8 *put32(guint8 *place, guint32 value)
{
    ns_put32(value, place);
    return place + NS_INT32SZ;
}

static guint8 *put_header(guint8 *place, const guint8 *query, ns_rcode code, guint questions,
                          guint answers)
{
    guint desired = ns_get16(query + NS_INT16SZ) & FLAG_RECURSION_DESIRED;
    place = put16(place, ns_get16(query));
    place = put16(place, FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | desired | code);
    return put32(put16(put16(place, questions), answers), 0);
}

gsize dns_answer(const guint8 *query, gsize length, guint8 reply[DNS_MAX_MESSAGE])
{
    if (length < NS_HFIXEDSZ || (ns_get16(query + NS_INT16SZ) & FLAG_RESPONSE))
        return 0;
    ns_msg message;
    ns_rr question;
    int name_size = -1;
    if (ns_initparse(query, (int)length, &message) == 0 && ns_msg_count(message, ns_s_qd) == 1 &&
        ns_msg_getflag(message, ns_f_opcode) == ns_o_query &&
        ns_parserr(&message, ns_s_qd, 0, &question) == 0)
        name_size = dn_comp(ns_rr_name(question), reply + NS_HFIXEDSZ, NS_MAXCDNAME, NULL, NULL);
    if (name_size < 0)
        return put_header(reply, query, ns_r_formerr, 0, 0) - reply;

    g_autofree char *name = host_canonical(ns_rr_name(question));
    gboolean exists = name && !g_hostname_is_ip_address(name) && !g_str_has_suffix(name, ".arpa");
    gboolean has_answer =
        exists && ns_rr_type(question) == ns_t_a && ns_rr_class(question) == ns_c_in;
    guint8 *end = put_header(reply, query, exists ? ns_r_noerror : ns_r_nxdomain, 1, has_answer);
    end = put16(put16(end + name_size, ns_rr_type(question)), ns_rr_class(question));
    if (has_answer) {
        gboolean is_local = g_str_equal(name, "localhost") || g_str_has_suffix(name, ".localhost");
        end = put32(put16(put16(put16(end, POINTER_TO_QUESTION), ns_t_a), ns_c_in), TTL_SECONDS);
        end = put32(put16(end, NS_INADDRSZ), is_local ? INADDR_LOOPBACK : stand_in_for_name(name));
    }
    return end - reply;
}

static gboolean on_datagram(int fd, GIOCondition condition, gpointer unused)
{
    for (int i = 0; i < QUERIES_PER_TURN; i++) {
        guint8 query[MAX_QUERY];
        guint8 reply[DNS_MAX_MESSAGE];
        struct sockaddr_in client;
        socklen_t size = sizeof client;
        ssize_t length = recvfrom(fd, query, sizeof query, 0, (struct sockaddr *)&client, &size);
        if (length < 0)
            break;
        gsize reply_length = dns_answer(query, length, reply);
        if (reply_length)
            sendto(fd, reply, reply_length, 0, (struct sockaddr *)&client, size);
    }
    return G_SOURCE_CONTINUE;
}

void dns_listen(int fd)
{
    g_unix_fd_add(fd, G_IO_IN, on_datagram, NULL);
}

void dns_serve(Stream *stream)
{
    guint8 query[MAX_QUERY];
    guint8 reply[NS_INT16SZ + DNS_MAX_MESSAGE];
    stream_set_deadline(stream, IDLE_MS);
    while (stream_read_exactly(stream, query, NS_INT16SZ)) {
        gsize length = ns_get16(query);
        if (length > sizeof query || !stream_read_exactly(stream, query, length))
            return;
        length = dns_answer(query, length, reply + NS_INT16SZ);
        put16(reply, length);
        if (!length || !stream_write(stream, reply, NS_INT16SZ + length, FALSE, NULL))
            return;
    }
}
