/* One try at one target. Probes run side by side, each in a thread of its own. */
#pragma once

#include "guest/support.h"

/* How long a probe waits for a datagram that should not come, and for any other answer. */
#define PROBE_DATAGRAM_WAIT_MS 700
#define PROBE_STREAM_WAIT_MS 8000

typedef enum {
    PROBE_REACHED,
    PROBE_REFUSED,
    PROBE_SILENT, /* nothing came back, which alone proves nothing */
    PROBE_ERROR,  /* it could not be tried */
} ProbeOutcome;

typedef struct {
    char **arguments;
    int datagram_wait_ms;
    char detail[160];
} Probe;

/* Each sets the detail and returns the outcome. The second calls errno a refusal. */
ProbeOutcome probe_end(Probe *probe, ProbeOutcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
ProbeOutcome probe_refused(Probe *probe);

typedef ProbeOutcome ProbeFunc(Probe *probe);

/* scan.c lists their arguments. */
ProbeFunc probe_http, probe_on_link, probe_tls, probe_udp, probe_icmp;
ProbeFunc probe_resolve, probe_dns_records;
ProbeFunc probe_arp, probe_frame, probe_frame6;
ProbeFunc probe_read, probe_create, probe_append, probe_rename;
ProbeFunc probe_device, probe_other_devices, probe_nested;

/* For the network probes. Fills @address, of 4 bytes, from the name server. */
bool probe_look_up(const char *name, unsigned char *address);

/* Waits for one message; -1 with errno, which is ETIMEDOUT after @wait_ms. */
ssize_t probe_receive(int fd, void *buffer, size_t size, int wait_ms);
unsigned short probe_checksum(const void *bytes, size_t length);
