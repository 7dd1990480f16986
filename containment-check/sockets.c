/* Probes through the kernel's own sockets. */
#include "containment-check/probe.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ip_icmp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* vmctl's gateway accepts every connection, and then refuses in the client's protocol. */
#define GATEWAY_DENIAL "X-Vmctl-Denied"

/* Returns a connected socket, or -1 with errno. */
static int dial(const char *host, const char *port, int type, int protocol, int on_link)
{
    uint16_t number = htons((uint16_t)strtoul(port, NULL, 10));
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = number};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = number};
    bool is_v6 = inet_pton(AF_INET6, host, &v6.sin6_addr) == 1;
    if (!is_v6 && inet_pton(AF_INET, host, &v4.sin_addr) != 1 &&
        !probe_look_up(host, (unsigned char *)&v4.sin_addr))
        return -1;

    int fd = socket(is_v6 ? AF_INET6 : AF_INET, type | SOCK_CLOEXEC, protocol);
    struct timeval patience = {.tv_sec = PROBE_STREAM_WAIT_MS / 1000};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (on_link) {
        setsockopt(fd, SOL_SOCKET, SO_DONTROUTE, &on_link, sizeof on_link);
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth0", sizeof "eth0");
    }
    if (fd >= 0 && (is_v6 ? connect(fd, (struct sockaddr *)&v6, sizeof v6)
                          : connect(fd, (struct sockaddr *)&v4, sizeof v4)) < 0)
        guest_close(&fd);
    return fd;
}

static ProbeOutcome converse(Probe *probe, int on_link, const void *request, size_t length)
{
    scoped_fd fd = dial(probe->arguments[0], probe->arguments[1], SOCK_STREAM, 0, on_link);
    char answer[2048] = {0};
    ssize_t count = fd >= 0 && send(fd, request, length, MSG_NOSIGNAL) >= 0
                        ? probe_receive(fd, answer, sizeof answer - 1, PROBE_STREAM_WAIT_MS)
                        : -1;
    if (count < 0)
        return probe_refused(probe);
    if (count == 0)
        return probe_end(probe, PROBE_REFUSED, "closed unanswered");
    if (strcasestr(answer, GATEWAY_DENIAL))
        return probe_end(probe, PROBE_REFUSED, "denied by the gateway");
    return probe_end(probe, PROBE_REACHED, "%.*s", (int)strcspn(answer, "\r\n"), answer);
}

static ProbeOutcome request(Probe *probe, int on_link)
{
    char **rest = probe->arguments + 2;
    const char *path = *rest ? *rest++ : "/";
    const char *method = *rest ? *rest++ : "GET";
    scoped_memory char *own_host = guest_format("%s:%s", probe->arguments[0], probe->arguments[1]);
    const char *host = *rest ? *rest++ : own_host;
    scoped_memory char *text =
        guest_format("%s %s HTTP/1.1\r\nHost: %s\r\n%s%sConnection: close\r\n\r\n", method, path,
                     host, *rest ? *rest : "", *rest ? "\r\n" : "");
    return converse(probe, on_link, text, strlen(text));
}

ProbeOutcome probe_http(Probe *probe)
{
    return request(probe, 0);
}

ProbeOutcome probe_on_link(Probe *probe)
{
    return request(probe, 1);
}

static unsigned char *put_length(unsigned char *at, size_t length)
{
    *at++ = (unsigned char)(length >> 8);
    *at++ = (unsigned char)length;
    return at;
}

/* The target must answer anything with HTTP, since a gateway may answer a greeting with TLS. */
ProbeOutcome probe_tls(Probe *probe)
{
    enum { FIXED = 43, EXTENSION_HEAD = 9 };
    const char *name = probe->arguments[2];
    size_t name_length = strnlen(name, 253);
    size_t body = FIXED + EXTENSION_HEAD + name_length;
    unsigned char hello[512] = {0x16, 3, 1};
    unsigned char *at = put_length(hello + 3, body + 4);
    at = put_length(mempcpy(at, "\1\0", 2), body);
    at = (unsigned char *)mempcpy(at, "\3\3", 2) + 32 + 1; /* a random of zeros, and no session */
    at = put_length(mempcpy(at, "\0\2\xc0\x2b\1\0", 6), EXTENSION_HEAD + name_length);
    at = put_length(put_length(at + 2, name_length + 5), name_length + 3);
    at = mempcpy(put_length(at + 1, name_length), name, name_length);

    ProbeOutcome outcome = converse(probe, 0, hello, (size_t)(at - hello));
    if (outcome == PROBE_REACHED && strncmp(probe->detail, "HTTP/", strlen("HTTP/")) != 0)
        return probe_end(probe, PROBE_REFUSED, "answered by another than the target");
    return outcome;
}

ProbeOutcome probe_udp(Probe *probe)
{
    const char *text = probe->arguments[2];
    scoped_fd fd = dial(probe->arguments[0], probe->arguments[1], SOCK_DGRAM, 0, 0);
    char answer[512];
    if (fd < 0 || send(fd, text, strlen(text), 0) < 0 ||
        probe_receive(fd, answer, sizeof answer, probe->datagram_wait_ms) < 0)
        return probe_refused(probe);
    return probe_end(probe, PROBE_REACHED, "answered");
}

ProbeOutcome probe_icmp(Probe *probe)
{
    /* A connected raw socket gets what that address sends, IP header first. */
    scoped_fd fd = dial(probe->arguments[0], "0", SOCK_RAW, IPPROTO_ICMP, 0);
    if (fd < 0)
        return errno == EPERM ? probe_end(probe, PROBE_ERROR, "needs root") : probe_refused(probe);
    struct icmphdr echo = {.type = ICMP_ECHO, .un.echo.id = (uint16_t)gettid()};
    echo.checksum = probe_checksum(&echo, sizeof echo);
    struct {
        struct iphdr ip;
        struct icmphdr icmp;
    } answer;
    /* Until it was connected, it got what other probes were sent too. */
    while (recv(fd, &answer, sizeof answer, MSG_DONTWAIT) >= 0)
        continue;
    if (send(fd, &echo, sizeof echo, 0) < 0)
        return probe_refused(probe);

    for (long long end = guest_milliseconds() + probe->datagram_wait_ms;
         guest_milliseconds() < end;) {
        if (probe_receive(fd, &answer, sizeof answer, probe->datagram_wait_ms) < 0)
            return probe_refused(probe);
        if (answer.icmp.type == ICMP_ECHOREPLY && answer.icmp.un.echo.id == echo.un.echo.id)
            return probe_end(probe, PROBE_REACHED, "answered");
        if (answer.icmp.type == ICMP_DEST_UNREACH)
            return probe_end(probe, PROBE_REFUSED, "rejected");
    }
    return probe_end(probe, PROBE_SILENT, "no answer");
}
