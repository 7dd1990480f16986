#include "gateway/connection.h"

#include "gateway/authority.h"
#include "gateway/control.h"
#include "gateway/dial.h"
#include "gateway/dns.h"
#include "gateway/greeting.h"
#include "gateway/relay.h"
#include "gateway/report.h"
#include "gateway/serve.h"
#include "gateway/stand-in.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glib-unix.h>

#define MAX_CONNECTIONS 2048
#define GREETING_MS 60000
#define SSH_GREETING_MS 10000
/* How long a refused client gets to show in which protocol it can be told why. */
#define REFUSED_KNOWN_PORT_MS 1800
#define REFUSED_OTHER_PORT_MS 300
#define OUT_OF_DESCRIPTORS_US 10000

static int connection_count;

static void append_uint32(GByteArray *bytes, guint32 number)
{
    number = htonl(number);
    g_byte_array_append(bytes, (const guint8 *)&number, sizeof number);
}

/* SSH_MSG_DISCONNECT (RFC 4253, sections 6 and 11.1), whose text ssh prints. */
static void refuse_ssh(Stream *guest, const char *text)
{
    enum { DISCONNECT = 1, HOST_NOT_ALLOWED = 1, BLOCK = 8, MIN_PADDING = 4 };
    static const char banner[] = "SSH-2.0-vmctl_blocked\r\n";
    static const guint8 zeros[BLOCK + MIN_PADDING];
    gsize length = strlen(text);
    gsize unpadded = 4 + 1 + 1 + 4 + 4 + length + 4;
    guint8 padding = MIN_PADDING + (BLOCK - (unpadded + MIN_PADDING) % BLOCK) % BLOCK;

    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_byte_array_append(bytes, (const guint8 *)banner, strlen(banner));
    append_uint32(bytes, unpadded + padding - 4);
    g_byte_array_append(bytes, (const guint8[]){padding, DISCONNECT}, 2);
    append_uint32(bytes, HOST_NOT_ALLOWED);
    append_uint32(bytes, length);
    g_byte_array_append(bytes, (const guint8 *)text, length);
    append_uint32(bytes, 0);
    g_byte_array_append(bytes, zeros, padding);
    stream_write(guest, bytes->data, bytes->len, FALSE, NULL);
    stream_finish(guest);
    stream_drain(guest);
}

/* @server_name, which may be NULL, is what the certificate is made out to. */
static void speak_http(Stream *guest, const Target *target, Greeting greeting,
                       const char *server_name, const Denial *denial)
{
    Guest side = {guest->fd, target->host, target->port, greeting == GREETING_TLS, denial};
    int code = side.tls ? authority_accept(guest, server_name ? server_name : target->host) : 0;
    /* OpenSSL sends its alert in the clear where GnuTLS expects it encrypted. */
    if (!denial && (code == GNUTLS_E_FATAL_ALERT_RECEIVED || code == GNUTLS_E_DECRYPTION_FAILED))
        report_failure(
            target,
            "the client refused the gateway's certificate; have it trust " GATEWAY_GUEST_BUNDLE);
    if (code < 0)
        return;
    if (side.tls && stream_chose_http2(guest))
        serve_http2(guest, &side);
    else
        serve_http1(guest, &side);
}

/* Takes over @denial. Nothing that is said here goes any further than the gateway. */
static void refuse(Stream *guest, const Target *target, Denial *denial)
{
    report_denial(target, denial);
    g_autofree char *server_name = NULL;
    gboolean is_known = target->port == 22 || target->port == 80 || target->port == 443;
    Greeting greeting = greeting_read(
        guest, is_known ? REFUSED_KNOWN_PORT_MS : REFUSED_OTHER_PORT_MS, &server_name);
    g_autofree char *text = report_denial_text(target, denial);
    gboolean is_http = greeting == GREETING_HTTP && memmem(guest->ahead->data, guest->ahead->len,
                                                           " HTTP/1.", strlen(" HTTP/1."));
    if (is_http || greeting == GREETING_TLS)
        speak_http(guest, target, greeting, server_name, denial);
    else if (greeting == GREETING_SSH)
        refuse_ssh(guest, text);
    else
        stream_abort(guest);
    denial_free(denial);
}

static Denial *greeting_denial(const Config *config, const Target *target, Greeting greeting,
                               const char *server_name)
{
    if (greeting == GREETING_BROKEN_TLS)
        return denial_new(NULL, "the client's TLS greeting cannot be read");
    return server_name ? config_claim_denial(config, target, server_name) : NULL;
}

static Stream *connect_through(const Config *config, Flow *flow, Denial **denial)
{
    const Target *target = flow_target(flow);
    g_autoptr(GError) error = NULL;
    g_autoptr(Proxy) proxy = proxy_choose(json_object_get(config->json, "proxy"), target->host,
                                          target->port, FALSE, &error);
    Peer peer;
    g_autoptr(Stream) server = error ? NULL : dial(config, flow, proxy, &peer, denial, &error);
    if (!server || (proxy && !dial_tunnel(server, proxy, target, &error))) {
        if (error)
            report_failure(target, error->message);
        return NULL;
    }

    const Rule *rule = policy_decide(config->policy, target);
    g_autofree char *address = proxy ? NULL : address_to_text(&peer.address);
    json_t *fields = report_fields(target);
    json_object_update_new(
        fields, json_pack("{ss* ss*}", "rule", rule ? rule->text : NULL, "address", address));
    control_emit("connection", fields);
    flow_attach(flow, server->fd, &peer);
    return g_steal_pointer(&server);
}

/* A guest's "SSH-2.0-" proves nothing: a web server would take it for a request's method. */
static gboolean greets_as_ssh(Stream *server)
{
    g_autofree char *unused = NULL;
    return greeting_read(server, SSH_GREETING_MS, &unused) == GREETING_SSH;
}

/* Returns the reason if the connection is still to be refused. */
static Denial *pass_through(const Config *config, Stream *guest, const Target *target,
                            FlowKind kind)
{
    Denial *denial = NULL;
    g_autoptr(Flow) flow = flow_open(target, kind, guest->fd, &denial);
    g_autoptr(Stream) server = flow ? connect_through(config, flow, &denial) : NULL;
    if (!server) {
        if (!denial)
            stream_abort(guest);
        return denial;
    }

    /* However late the guest first speaks, it is checked for the name of another server. */
    if (kind == FLOW_OPENED && !greets_as_ssh(server)) {
        denial = denial_new(NULL, "only HTTP and HTTPS are carried to this port");
    } else if (relay_until_guest_speaks(flow, guest, server)) {
        g_autofree char *server_name = NULL;
        Greeting greeting = greeting_read(guest, -1, &server_name);
        denial = greeting_denial(config, target, greeting, server_name);
        if (!denial)
            relay_run(flow, guest, server);
    } else {
        stream_abort(guest);
    }
    flow_detach(flow);
    return denial;
}

static Denial *open_up(const Config *config, Stream *guest, const Target *target)
{
    g_autofree char *server_name = NULL;
    Greeting greeting = greeting_read(guest, GREETING_MS, &server_name);
    Denial *denial = greeting_denial(config, target, greeting, server_name);
    if (denial || greeting == GREETING_NONE)
        return denial;
    if (greeting == GREETING_SSH && !policy_is_registry(config->policy, target->host, target->port))
        return pass_through(config, guest, target, FLOW_OPENED);
    if (greeting != GREETING_TLS && greeting != GREETING_HTTP)
        return denial_new(NULL, "only HTTP and HTTPS are carried to this port");
    speak_http(guest, target, greeting, server_name, NULL);
    return NULL;
}

static Denial *route(Stream *guest, const Target *target)
{
    g_autoptr(Config) config = config_current();
    Denial *denial = NULL;
    if (!policy_judges_requests(config->policy, target->host, target->port) &&
        (denial = policy_denial(config->policy, target)))
        return denial;
    if (config_opens(config, target->host, target->port))
        return open_up(config, guest, target);
    return pass_through(config, guest, target, FLOW_PASSED_THROUGH);
}

/* The socket's own address is the one that the guest connected to. */
static char *dup_destination(const Stream *guest, guint16 *port, gboolean *is_forgotten)
{
    struct sockaddr_in local = {.sin_family = AF_INET};
    getsockname(guest->fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    *port = ntohs(local.sin_port);
    char *name = stand_in_dup_name(ntohl(local.sin_addr.s_addr));
    *is_forgotten = !name && stand_in_is_one(ntohl(local.sin_addr.s_addr));
    Address address;
    address_from_socket((struct sockaddr *)&local, &address);
    return name ? name : address_to_text(&address);
}

static gpointer serve(gpointer data)
{
    g_autoptr(Stream) guest = data;
    Target target = {0};
    gboolean is_forgotten;
    g_autofree char *host = dup_destination(guest, &target.port, &is_forgotten);
    target.host = host;

    Denial *denial = NULL;
    if (is_forgotten)
        denial = denial_new(NULL, "this address stands for no name; look the name up again");
    else if (!g_str_equal(host, GATEWAY_ADDRESS))
        denial = route(guest, &target);
    else if (target.port == GATEWAY_DNS_PORT)
        dns_serve(guest);
    else
        denial = denial_new(NULL, "that is the gateway; the host is " GATEWAY_HOST_NAME);
    if (denial)
        refuse(guest, &target, denial);
    g_atomic_int_add(&connection_count, -1);
    return NULL;
}

static void turn_away(Stream *guest)
{
    Target target = {0};
    g_autofree char *host = dup_destination(guest, &target.port, &(gboolean){0});
    target.host = host;
    report_failure(&target, "the VM has too many connections open");
    stream_abort(guest);
    stream_free(guest);
    g_atomic_int_add(&connection_count, -1);
}

static gboolean on_connection(int listener, GIOCondition condition, gpointer unused)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EMFILE || errno == ENFILE)
            g_usleep(OUT_OF_DESCRIPTORS_US);
        return G_SOURCE_CONTINUE;
    }
    Stream *guest = stream_new(fd);
    GThread *thread = g_atomic_int_add(&connection_count, 1) < MAX_CONNECTIONS
                          ? g_thread_try_new("connection", serve, guest, NULL)
                          : NULL;
    if (thread)
        g_thread_unref(thread);
    else
        turn_away(guest);
    return G_SOURCE_CONTINUE;
}

void connection_listen(int fd)
{
    /* After the supervisor's messages, so that new rules hold for the very next connection. */
    g_unix_fd_add_full(G_PRIORITY_DEFAULT + 1, fd, G_IO_IN, on_connection, NULL, NULL);
}
