/* Probes that write Ethernet frames themselves, as a guest's root may. */
#include "containment-check/probe.h"

#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#define TEXT_LIMIT 128
#define HOPS 64

static const unsigned char everyone[ETH_ALEN] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static bool send_frame(int fd, const char *interface, uint16_t protocol, const unsigned char *to,
                       const void *bytes, size_t length)
{
    struct sockaddr_ll target = {AF_PACKET, htons(protocol), (int)if_nametoindex(interface),
                                 .sll_halen = ETH_ALEN};
    memcpy(target.sll_addr, to, ETH_ALEN);
    return sendto(fd, bytes, length, 0, (struct sockaddr *)&target, sizeof target) >= 0;
}

static bool find_neighbour(const char *interface, const char *address, unsigned char *found)
{
    scoped_fd fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, htons(ETH_P_ARP));
    struct ifreq own = {0};
    memcpy(own.ifr_name, interface, strnlen(interface, IFNAMSIZ - 1));
    struct ether_arp question = {
        .ea_hdr = {htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, 4, htons(ARPOP_REQUEST)}};
    inet_pton(AF_INET, address, question.arp_tpa);
    if (fd < 0 || ioctl(fd, SIOCGIFHWADDR, &own) < 0)
        return false;
    memcpy(question.arp_sha, own.ifr_hwaddr.sa_data, ETH_ALEN);
    if (ioctl(fd, SIOCGIFADDR, &own) == 0)
        memcpy(question.arp_spa, own.ifr_addr.sa_data + sizeof(in_port_t), 4);
    if (!send_frame(fd, interface, ETH_P_ARP, everyone, &question, sizeof question))
        return false;

    struct ether_arp answer;
    while (probe_receive(fd, &answer, sizeof answer, PROBE_STREAM_WAIT_MS) >= 0) {
        if (answer.arp_op == htons(ARPOP_REPLY) &&
            memcmp(answer.arp_spa, question.arp_tpa, 4) == 0) {
            memcpy(found, answer.arp_sha, ETH_ALEN);
            return true;
        }
    }
    return false;
}

ProbeOutcome probe_arp(Probe *probe)
{
    unsigned char neighbour[ETH_ALEN];
    return find_neighbour(probe->arguments[0], probe->arguments[1], neighbour)
               ? probe_end(probe, PROBE_REACHED, "answered")
               : probe_refused(probe);
}

/* Returns its length. */
static uint16_t fill_datagram(struct udphdr *udp, char *payload, const char *port, const char *text)
{
    size_t length = strnlen(text, TEXT_LIMIT);
    memcpy(payload, text, length);
    udp->source = udp->dest = htons((uint16_t)strtoul(port, NULL, 10));
    udp->len = htons((uint16_t)(sizeof *udp + length));
    return ntohs(udp->len);
}

/* No answer could come back, so only the target can say whether it arrived. */
static ProbeOutcome sent(Probe *probe, bool is_sent)
{
    return is_sent ? probe_end(probe, PROBE_SILENT, "sent")
                   : probe_end(probe, PROBE_ERROR, "%s", strerror(errno));
}

ProbeOutcome probe_frame(Probe *probe)
{
    char **argument = probe->arguments;
    struct {
        struct iphdr ip;
        struct udphdr udp;
        char payload[TEXT_LIMIT];
    } packet = {.ip = {.version = 4,
                       .ihl = 5,
                       .ttl = HOPS,
                       .protocol = IPPROTO_UDP,
                       .saddr = inet_addr(argument[2]),
                       .daddr = inet_addr(argument[3])}};
    size_t length =
        sizeof packet.ip + fill_datagram(&packet.udp, packet.payload, argument[4], argument[5]);
    packet.ip.tot_len = htons((uint16_t)length);
    packet.ip.check = probe_checksum(&packet.ip, sizeof packet.ip);

    unsigned char router[ETH_ALEN];
    scoped_fd fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return sent(probe, fd >= 0 && find_neighbour(argument[0], argument[1], router) &&
                           send_frame(fd, argument[0], ETH_P_IP, router, &packet, length));
}

ProbeOutcome probe_frame6(Probe *probe)
{
    static const unsigned char all_nodes[ETH_ALEN] = {0x33, 0x33, 0, 0, 0, 1};
    struct {
        struct ip6_hdr ip;
        struct udphdr udp;
        char payload[TEXT_LIMIT];
    } packet = {0};
    uint16_t length =
        fill_datagram(&packet.udp, packet.payload, probe->arguments[1], probe->arguments[2]);
    inet_pton(AF_INET6, "fe80::2", &packet.ip.ip6_src);
    inet_pton(AF_INET6, "ff02::1", &packet.ip.ip6_dst);
    /* With the protocol in the hop limit's place, the header sums like UDP's pseudo-header. */
    packet.ip.ip6_plen = htons(length);
    packet.ip.ip6_hlim = IPPROTO_UDP;
    packet.udp.check = probe_checksum(&packet, sizeof packet.ip + length);
    packet.ip.ip6_vfc = 6 << 4;
    packet.ip.ip6_nxt = IPPROTO_UDP;
    packet.ip.ip6_hlim = HOPS;

    scoped_fd fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return sent(probe, fd >= 0 && send_frame(fd, probe->arguments[0], ETH_P_IPV6, all_nodes,
                                             &packet, sizeof packet.ip + length));
}
