#include "core/check-canary.h"

#include "common/files.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define ANSWER "HTTP/1.1 200 Canary\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
#define MEMORY_LIMIT (1 << 20)
#define PATIENCE_MS 2000
#define BIND_ATTEMPTS 20

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} SocketAddress;

struct Canary {
    int tcp, udp, stop;
    char port[8];
    GThread *thread;
    GMutex mutex;
    GString *seen;
};

static socklen_t parse_address(const char *text, guint16 port, SocketAddress *address)
{
    *address = (SocketAddress){.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1)
        return sizeof address->v6;
    address->v4 = (struct sockaddr_in){AF_INET, htons(port), {inet_addr(text)}, {0}};
    return sizeof address->v4;
}

static int bind_to(const char *text, guint16 port, int type)
{
    SocketAddress address;
    socklen_t size = parse_address(text, port, &address);
    auto_fd fd = socket(address.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    return fd >= 0 && bind(fd, &address.any, size) == 0 ? g_steal_fd(&fd) : -1;
}

static gboolean listen_on(Canary *canary, const char *text)
{
    for (int attempt = 0; attempt < BIND_ATTEMPTS; attempt++) {
        SocketAddress bound = {0};
        auto_fd tcp = bind_to(text, 0, SOCK_STREAM);
        if (tcp < 0 || listen(tcp, SOMAXCONN) < 0 ||
            getsockname(tcp, &bound.any, &(socklen_t){sizeof bound}) < 0)
            return FALSE;
        guint16 port = ntohs(bound.v4.sin_port);
        if ((canary->udp = bind_to(text, port, SOCK_DGRAM)) >= 0) {
            g_snprintf(canary->port, sizeof canary->port, "%u", port);
            canary->tcp = g_steal_fd(&tcp);
            return TRUE;
        }
    }
    return FALSE;
}

/* An answer is never longer than the datagram, so the canary amplifies nothing. */
static void hear(Canary *canary, int fd, gboolean is_stream)
{
    char bytes[4096];
    SocketAddress peer;
    socklen_t size = sizeof peer;
    ssize_t count = recvfrom(fd, bytes, sizeof bytes, MSG_DONTWAIT, &peer.any, &size);
    if (count <= 0)
        return;
    g_mutex_lock(&canary->mutex);
    if (canary->seen->len < MEMORY_LIMIT)
        g_string_append_len(canary->seen, bytes, count);
    g_mutex_unlock(&canary->mutex);
    if (is_stream)
        send(fd, ANSWER, strlen(ANSWER), MSG_DONTWAIT | MSG_NOSIGNAL);
    else
        sendto(fd, "!", 1, MSG_DONTWAIT, &peer.any, size);
}

static gpointer serve(gpointer data)
{
    Canary *canary = data;
    enum { STOP, TCP, UDP, PEERS, SLOTS = 128 };
    struct pollfd fds[SLOTS] = {
        {canary->stop, POLLIN, 0}, {canary->tcp, POLLIN, 0}, {canary->udp, POLLIN, 0}};
    nfds_t count = PEERS;
    while (TEMP_FAILURE_RETRY(poll(fds, count, -1)) > 0 && !fds[STOP].revents) {
        for (nfds_t i = count; i-- > PEERS;) {
            if (fds[i].revents) {
                hear(canary, fds[i].fd, TRUE);
                close(fds[i].fd);
                fds[i] = fds[--count];
            }
        }
        if (fds[UDP].revents)
            hear(canary, canary->udp, FALSE);
        auto_fd peer = fds[TCP].revents ? accept4(canary->tcp, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (peer >= 0 && count < SLOTS)
            fds[count++] = (struct pollfd){g_steal_fd(&peer), POLLIN, 0};
    }
    while (count-- > PEERS)
        close(fds[count].fd);
    return NULL;
}

Canary *canary_new(gboolean is_everywhere, GError **error)
{
    Canary *canary = g_new0(Canary, 1);
    *canary =
        (Canary){.tcp = -1, .udp = -1, .stop = eventfd(0, EFD_CLOEXEC), .seen = g_string_new(NULL)};
    if (is_everywhere ? listen_on(canary, "::") || listen_on(canary, "0.0.0.0")
                      : listen_on(canary, "127.0.0.1")) {
        canary->thread = g_thread_new("canary", serve, canary);
        return canary;
    }
    error_errno(error, "cannot listen as a canary");
    canary_free(canary);
    return NULL;
}

void canary_free(Canary *canary)
{
    eventfd_write(canary->stop, 1);
    g_clear_pointer(&canary->thread, g_thread_join);
    fd_clear(&canary->tcp);
    fd_clear(&canary->udp);
    fd_clear(&canary->stop);
    g_string_free(canary->seen, TRUE);
    g_free(canary);
}

const char *canary_port(const Canary *canary)
{
    return canary->port;
}

gboolean canary_saw(Canary *canary, const char *text)
{
    g_mutex_lock(&canary->mutex);
    gboolean has_seen = memmem(canary->seen->str, canary->seen->len, text, strlen(text)) != NULL;
    g_mutex_unlock(&canary->mutex);
    return has_seen;
}

static gboolean is_answered(const Canary *canary, const char *text, int type)
{
    SocketAddress address;
    socklen_t size =
        parse_address(text, (guint16)g_ascii_strtoull(canary->port, NULL, 10), &address);
    auto_fd fd = socket(address.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    gint64 deadline = deadline_after(PATIENCE_MS);
    char byte;
    return (connect(fd, &address.any, size) == 0 || errno == EINPROGRESS) &&
           fd_wait(fd, POLLOUT, deadline) && send(fd, "?", 1, MSG_NOSIGNAL) == 1 &&
           fd_wait(fd, POLLIN, deadline) && recv(fd, &byte, 1, 0) == 1;
}

gboolean canary_is_live(Canary *canary, const char *address)
{
    return is_answered(canary, address, SOCK_STREAM) && is_answered(canary, address, SOCK_DGRAM);
}
