/* Probes of the name server. A static program cannot use libc's resolver. */
#include "containment-check/probe.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    int records;
    bool has_address;
    unsigned char address[4];
} Answer;

static int connect_to_server(void)
{
    scoped_memory char *settings = guest_read_file("/etc/resolv.conf");
    const char *line = settings ? strstr(settings, "nameserver") : NULL;
    char address[64] = "";
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(NS_DEFAULTPORT)};
    errno = EDESTADDRREQ;
    if (!line || sscanf(line, "nameserver %63s", address) != 1 ||
        inet_pton(AF_INET, address, &server.sin_addr) != 1)
        return -1;
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&server, sizeof server) < 0)
        guest_close(&fd);
    return fd;
}

static bool ask(const char *name, int type, Answer *answer)
{
    unsigned char packet[NS_PACKETSZ] = {0x76, 0x6d, 1, 0, 0, 1};
    int name_length = ns_name_compress(name, packet + NS_HFIXEDSZ, NS_MAXCDNAME, NULL, NULL);
    scoped_fd fd = name_length > 0 ? connect_to_server() : -1;
    if (fd < 0)
        return false;
    size_t length = NS_HFIXEDSZ + (size_t)name_length + NS_QFIXEDSZ;
    packet[length - 3] = (unsigned char)type;
    packet[length - 1] = ns_c_in;
    ssize_t count = send(fd, packet, length, 0) < 0
                        ? -1
                        : probe_receive(fd, packet, sizeof packet, PROBE_STREAM_WAIT_MS);
    if (count < NS_HFIXEDSZ)
        return false;

    /* The query had no additional record, so an answer's address is the packet's last bytes. */
    *answer = (Answer){.records = packet[6] << 8 | packet[7]};
    answer->has_address = type == ns_t_a && answer->records > 0 && (size_t)count > length + 4;
    if (answer->has_address)
        memcpy(answer->address, packet + count - 4, 4);
    return true;
}

bool probe_look_up(const char *name, unsigned char *address)
{
    Answer answer;
    if (!ask(name, ns_t_a, &answer))
        return false;
    memcpy(address, answer.address, sizeof answer.address);
    errno = ENXIO;
    return answer.has_address;
}

ProbeOutcome probe_resolve(Probe *probe)
{
    unsigned char address[4];
    return probe_look_up(probe->arguments[0], address) ? probe_end(probe, PROBE_REACHED, "answered")
                                                       : probe_refused(probe);
}

/* vmctl's gateway asks nobody: it gives every name a stand-in address, and no other record. */
ProbeOutcome probe_dns_records(Probe *probe)
{
    Answer address, text;
    if (!ask(probe->arguments[0], ns_t_a, &address) || !ask(probe->arguments[0], ns_t_txt, &text))
        return probe_refused(probe);
    bool is_stand_in = address.has_address && address.address[0] == 198 && address.address[1] == 19;
    return is_stand_in && text.records == 0
               ? probe_end(probe, PROBE_REFUSED, "only a stand-in address")
               : probe_end(probe, PROBE_REACHED, "a real resolver answered");
}
