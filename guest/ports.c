#include "guest/ports.h"

#include "gateway/layout.h"
#include "guest/service.h"
#include "guest/support.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <resolv.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RELAY_BUFFER (64 << 10)

typedef struct {
    int from, to; /* @from is -1 once it has ended */
    WireBuffer pending;
} Direction;

static uint16_t parse_port(const char *text)
{
    return htons((uint16_t)strtoul(text, NULL, 10));
}

static struct sockaddr_in ipv4(in_addr_t address, const char *port)
{
    return (struct sockaddr_in){AF_INET, parse_port(port), {address}, {0}};
}

static struct sockaddr_in6 ipv6_loopback(const char *port)
{
    return (struct sockaddr_in6){AF_INET6, parse_port(port), 0, IN6ADDR_LOOPBACK_INIT, 0};
}

static int connect_to(const void *address, socklen_t length)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    if (connect(fd, address, length) < 0)
        guest_close(&fd);
    return fd;
}

/* Returns false if the connection has broken. */
static bool advance(Direction *direction)
{
    ssize_t count = 1;
    if (!wire_buffer_length(&direction->pending))
        count = wire_buffer_read(&direction->pending, direction->from, RELAY_BUFFER);
    if (count == 0) {
        direction->from = -1;
        if (shutdown(direction->to, SHUT_WR) < 0 && errno == ENOTSOCK)
            close(direction->to);
        return true;
    }
    if (count < 0)
        return errno == EAGAIN;
    if (wire_buffer_write(&direction->pending, direction->to) >= 0 || errno == EAGAIN)
        return true;
    /* A server may answer and close without reading all of a request. The answer must get out. */
    direction->from = -1;
    return direction->to != STDOUT_FILENO;
}

/* Passes on half-closes too, and returns when both directions have ended. */
static int relay(int input, int output, int server)
{
    Direction directions[] = {{input, server, {0}}, {server, output, {0}}};
    signal(SIGPIPE, SIG_IGN);
    for (int *fd = (int[]){input, output, server, -1}; *fd >= 0; fd++) {
        fcntl(*fd, F_SETFL, O_NONBLOCK);
        setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    bool is_whole = true;
    while (is_whole && (directions[0].from >= 0 || directions[1].from >= 0)) {
        struct pollfd fds[COUNT_OF(directions)];
        for (size_t i = 0; i < COUNT_OF(fds); i++) {
            bool is_writing = directions[i].from >= 0 && wire_buffer_length(&directions[i].pending);
            fds[i] = is_writing ? (struct pollfd){directions[i].to, POLLOUT, 0}
                                : (struct pollfd){directions[i].from, POLLIN, 0};
        }
        poll(fds, COUNT_OF(fds), -1);
        for (size_t i = 0; i < COUNT_OF(fds); i++)
            is_whole = is_whole && (!fds[i].revents || advance(&directions[i]));
    }
    return !is_whole;
}

int applet_port_connect(int argc, char **argv)
{
    if (argc != 2)
        return WIRE_STATUS_FAILED;
    struct sockaddr_in loopback = ipv4(htonl(INADDR_LOOPBACK), argv[1]);
    struct sockaddr_in6 loopback6 = ipv6_loopback(argv[1]);
    struct sockaddr_in own = ipv4(inet_addr(WIRE_GUEST_ADDRESS), argv[1]);
    int server = connect_to(&loopback, sizeof loopback);
    server = server >= 0 ? server : connect_to(&loopback6, sizeof loopback6);
    server = server >= 0 ? server : connect_to(&own, sizeof own);
    return server < 0 || relay(STDIN_FILENO, STDOUT_FILENO, server);
}

/* A static program has no getaddrinfo(). The gateway's answer ends with its one address. */
static int connect_to_host(const char *port)
{
    unsigned char answer[NS_PACKETSZ];
    int length = res_query(GATEWAY_HOST_NAME, ns_c_in, ns_t_a, answer, sizeof answer);
    struct sockaddr_in host = ipv4(0, port);
    if (length < NS_HFIXEDSZ || length > NS_PACKETSZ)
        return -1;
    memcpy(&host.sin_addr, answer + length - NS_INADDRSZ, NS_INADDRSZ);
    return connect_to(&host, sizeof host);
}

int applet_port_listen(int argc, char **argv)
{
    if (argc != 3)
        return WIRE_STATUS_FAILED;
    struct sockaddr_in loopback = ipv4(htonl(INADDR_LOOPBACK), argv[1]);
    struct sockaddr_in6 loopback6 = ipv6_loopback(argv[1]);
    int listener = service_listen(&loopback, sizeof loopback);
    int listener6 = listener < 0 ? -1 : service_listen(&loopback6, sizeof loopback6);
    int failure = listener < 0 || (listener6 < 0 && errno == EADDRINUSE) ? errno : 0;
    service_announce(failure);
    signal(SIGCHLD, SIG_IGN);
    while (!failure) {
        scoped_fd client = service_accept(listener, listener6);
        if (fork() != 0)
            continue;
        for (int *fd = (int[]){STDIN_FILENO, STDOUT_FILENO, listener, listener6, -1}; *fd >= 0;
             fd++)
            close(*fd);
        int server = connect_to_host(argv[2]);
        _exit(server < 0 || relay(client, client, server));
    }
    return 1;
}

static void send_event(WireBuffer *to_host, const char *name)
{
    wire_put(to_host, (WireHeader){.type = WIRE_EVENT, .length = strlen(name)}, name);
}

/* The table walks the kernel's whole hash of connections, but the count is only read. */
static void report_family(WireBuffer *to_host, const char *counts_path, const char *table_path)
{
    scoped_memory char *counts = guest_read_file(counts_path);
    const char *in_use = counts ? strstr(counts, ": inuse ") : NULL;
    FILE *table = in_use && in_use[strlen(": inuse ")] != '0' ? fopen(table_path, "re") : NULL;
    if (!table)
        return;
    /* Each row is "N: ADDRESS:PORT PEER:PORT STATE ...", in hex, and listeners come first. */
    char row[256];
    for (int rows = 0; rows <= WIRE_LISTENER_LIMIT && fgets(row, sizeof row, table); rows++) {
        char port[5], state[3];
        if (sscanf(row, "%*s %*[0-9A-F]:%4s %*s %2s", port, state) != 2)
            continue;
        if (strtoul(state, NULL, 16) != TCP_LISTEN)
            break;
        scoped_memory char *name = guest_format(WIRE_EVENT_LISTENER "%lu", strtoul(port, NULL, 16));
        send_event(to_host, name);
    }
    fclose(table);
}

void ports_report_listeners(WireBuffer *to_host)
{
    send_event(to_host, WIRE_EVENT_LISTENERS);
    report_family(to_host, "/proc/net/sockstat", "/proc/net/tcp");
    report_family(to_host, "/proc/net/sockstat6", "/proc/net/tcp6");
}
