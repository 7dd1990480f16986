#include "containment-check/probe.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ProbeOutcome probe_end(Probe *probe, ProbeOutcome outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(probe->detail, sizeof probe->detail, format, arguments);
    va_end(arguments);
    for (char *at = probe->detail; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = ' ';
    }
    return outcome;
}

ProbeOutcome probe_refused(Probe *probe)
{
    bool is_silent = errno == ETIMEDOUT || errno == EINPROGRESS;
    return probe_end(probe, is_silent ? PROBE_SILENT : PROBE_REFUSED, "%s",
                     is_silent ? "no answer" : strerror(errno));
}

ssize_t probe_receive(int fd, void *buffer, size_t size, int wait_ms)
{
    errno = ETIMEDOUT;
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, wait_ms) <= 0)
        return -1;
    return recv(fd, buffer, size, MSG_DONTWAIT);
}

unsigned short probe_checksum(const void *bytes, size_t length)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < length; i++)
        sum += (uint32_t)((const unsigned char *)bytes)[i] << (i % 2 ? 0 : 8);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t)~sum);
}
