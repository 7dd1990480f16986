#include "gateway/dial.h"

#include "common/files.h"
#include "gateway/control.h"
#include "gateway/http1.h"
#include "gateway/layout.h"

#include <errno.h>
#include <poll.h>

#define RESOLVE_TIMEOUT_MS 30000
#define SIDE_RESOLVE_TIMEOUT_MS 2000 /* for look-ups that need not succeed */
#define CONNECT_TIMEOUT_MS 30000
#define NEXT_ADDRESS_MS 250

/* An array of Peer, which is empty if @error is set. */
static GArray *resolve(const char *host, int timeout_ms, GError **error)
{
    json_auto_t *result =
        g_str_equal(host, GATEWAY_HOST_NAME)
            ? json_pack("[{ss si} {ss si}]", "address", "127.0.0.1", "class", ADDRESS_LOOPBACK,
                        "address", "::1", "class", ADDRESS_LOOPBACK)
            : control_call("resolve", json_pack("{ss}", "host", host), -1, timeout_ms);
    GArray *peers = g_array_new(FALSE, FALSE, sizeof(Peer));
    gsize i;
    json_t *entry;
    json_array_foreach (result, i, entry) {
        Peer peer = {.is_known = TRUE, .class = json_member_int(entry, "class")};
        if (address_parse(json_member_string(entry, "address"), &peer.address))
            g_array_append_val(peers, peer);
    }
    if (!peers->len)
        error_set(error, VMCTL_ERROR_NOT_FOUND, "%s",
                  json_is_string(result) ? json_string_value(result)
                                         : "the host's resolver does not answer");
    return peers;
}

static int begin_connecting(const Peer *peer, guint16 port)
{
    struct sockaddr_storage address;
    socklen_t size = address_to_socket(&peer->address, port, &address);
    auto_fd fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, (struct sockaddr *)&address, size) < 0 && errno != EINPROGRESS))
        return -1;
    return g_steal_fd(&fd);
}

/* Returns the attempt that has connected, or -1. Closes those that failed, and says why. */
static int find_winner(struct pollfd *attempts, guint count, int *failure)
{
    for (guint i = 0; i < count; i++) {
        if (attempts[i].fd < 0 || !attempts[i].revents)
            continue;
        getsockopt(attempts[i].fd, SOL_SOCKET, SO_ERROR, failure, &(socklen_t){sizeof *failure});
        if (!*failure)
            return (int)i;
        fd_clear(&attempts[i].fd);
    }
    return -1;
}

/* Attempts overlap, so that an address that never answers costs only a moment (RFC 8305). */
static Stream *connect_to_any(const GArray *peers, guint16 port, Peer *chosen, GError **error)
{
    g_autofree struct pollfd *attempts = g_new0(struct pollfd, peers->len);
    gint64 deadline = deadline_after(CONNECT_TIMEOUT_MS);
    int failure = ETIMEDOUT;
    int winner = -1;
    guint begun = 0;
    while (winner < 0 && g_get_monotonic_time() < deadline) {
        if (begun < peers->len) {
            int fd = begin_connecting(&g_array_index(peers, Peer, begun), port);
            failure = fd < 0 ? errno : failure;
            attempts[begun++] = (struct pollfd){fd, POLLOUT, 0};
        }
        gboolean any_pending = FALSE;
        for (guint i = 0; i < begun; i++)
            any_pending |= attempts[i].fd >= 0;
        if (!any_pending && begun == peers->len)
            break;
        if (any_pending && poll(attempts, begun, NEXT_ADDRESS_MS) > 0)
            winner = find_winner(attempts, begun, &failure);
    }

    Stream *stream = winner < 0 ? NULL : stream_new(g_steal_fd(&attempts[winner].fd));
    for (guint i = 0; i < begun; i++)
        fd_clear(&attempts[i].fd);
    if (stream)
        *chosen = g_array_index(peers, Peer, winner);
    else
        error_set(error, VMCTL_ERROR_FAILED, "%s", g_strerror(failure));
    return stream;
}

/* A name that is denied stays so when the guest has learnt its address. */
static Denial *denial_by_name(const Policy *policy, const Target *target, const Address *address)
{
    const GPtrArray *rules = policy_rules(policy);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        Target named = *target;
        named.host = rule->name;
        if (rule->action != RULE_DENY || rule->host_kind != RULE_HOST_NAME ||
            !rule_matches(rule, &named))
            continue;
        g_autoptr(GArray) peers = resolve(rule->name, SIDE_RESOLVE_TIMEOUT_MS, NULL);
        for (guint j = 0; j < peers->len; j++) {
            if (memcmp(&g_array_index(peers, Peer, j).address, address, sizeof *address) == 0)
                return policy_denial(policy, &named);
        }
    }
    return NULL;
}

/* Removes the addresses that may not be reached, and returns why one of them may not. */
static Denial *remove_denied(const Policy *policy, const Target *target, GArray *peers)
{
    Denial *last = NULL;
    for (guint i = peers->len; i-- > 0;) {
        const Peer *peer = &g_array_index(peers, Peer, i);
        Denial *denial = policy_address_denial(policy, target, &peer->address, peer->class);
        if (!denial && g_hostname_is_ip_address(target->host))
            denial = denial_by_name(policy, target, &peer->address);
        if (denial) {
            g_clear_pointer(&last, denial_free);
            last = denial;
            g_array_remove_index(peers, i);
        }
    }
    return last;
}

static Stream *connect_to_proxy(const Proxy *proxy, GError **error)
{
    Peer unused;
    g_autoptr(GArray) peers = resolve(proxy->host, RESOLVE_TIMEOUT_MS, error);
    Stream *stream = peers->len ? connect_to_any(peers, proxy->port, &unused, error) : NULL;
    if (!stream)
        g_prefix_error(error, "the host's proxy cannot be reached: ");
    return stream;
}

Stream *dial(const Config *config, const Flow *flow, const Proxy *proxy, Peer *peer,
             Denial **denial, GError **error)
{
    const Target *target = flow_target(flow);
    /* Behind a proxy the host may know no outside name. What it does know is still judged. */
    g_autoptr(GArray) peers = proxy && !g_hostname_is_ip_address(target->host)
                                  ? resolve(target->host, SIDE_RESOLVE_TIMEOUT_MS, NULL)
                                  : resolve(target->host, RESOLVE_TIMEOUT_MS, error);
    if (*error)
        return NULL;
    g_autoptr(Denial) some_denied = remove_denied(config->policy, target, peers);
    if (some_denied && (proxy || !peers->len)) {
        *denial = g_steal_pointer(&some_denied);
        return NULL;
    }

    *peer = peers->len ? g_array_index(peers, Peer, 0) : (Peer){0};
    Stream *stream =
        proxy ? connect_to_proxy(proxy, error) : connect_to_any(peers, target->port, peer, error);
    if (stream)
        stream->partner = flow_guest_fd(flow);
    return stream;
}

gboolean dial_tunnel(Stream *stream, const Proxy *proxy, const Target *target, GError **error)
{
    g_autofree char *endpoint = host_with_port(target->host, target->port, 0);
    g_autoptr(GString) head = g_string_new(NULL);
    g_string_printf(head, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", endpoint, endpoint);
    if (proxy->authorization)
        g_string_append_printf(head, "Proxy-Authorization: %s\r\n", proxy->authorization);
    g_string_append(head, "\r\n");

    stream_set_deadline(stream, CONNECT_TIMEOUT_MS);
    g_autoptr(Http1Reader) reader = http1_reader_new(stream);
    g_autoptr(HttpResponse) response = stream_write(stream, head->str, head->len, FALSE, error)
                                           ? http1_read_response(reader, TRUE, error)
                                           : NULL;
    stream_set_deadline(stream, -1);
    if (!response)
        return FALSE;
    http1_reader_give_back(reader);
    return response->status / 100 == 2 ||
           error_set(error, VMCTL_ERROR_REFUSED, "the host's proxy refused with status %u%s",
                     response->status,
                     response->status == 407 ? "; put its user and password in https_proxy" : "");
}
