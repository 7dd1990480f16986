/* The guest's network.  Every VM has a namespace of its own, so these values are alike in all of
 * them, and a template can hold them.  198.18.0.0/15 is reserved for benchmarks (RFC 2544) and so
 * is unlikely to hide a network that a user needs. */
#pragma once

#define GATEWAY_TAP_NAME "tap0"
#define GATEWAY_TAP_MAC                                                                            \
    {                                                                                              \
        0x52, 0x54, 0x00, 0x76, 0x6d, 0x01                                                         \
    }
#define GATEWAY_MTU 65520
#define GATEWAY_ADDRESS "198.18.0.1"
#define GATEWAY_NETMASK "255.255.255.252"
#define GATEWAY_GUEST_ADDRESS "198.18.0.2"

/* DNS answers every name with an address of 198.19.0.0/16. */
#define GATEWAY_STAND_IN_NETWORK 0xc6130000U

#define GATEWAY_DNS_PORT 53
/* Where nftables delivers every TCP connection, whatever its destination. */
#define GATEWAY_TCP_PORT 1

/* The guest's name for the host's loopback. */
#define GATEWAY_HOST_NAME "host.vmctl.internal"

/* In the guest: the VM's own authority, and all that the host trusts. */
#define GATEWAY_GUEST_BUNDLE "/run/vmctl/ca-bundle.pem"

/* What vmctl-firewall prints last when it has succeeded. */
#define GATEWAY_FIREWALL_LOADED "loaded\n"

/* Its argument for comparing the namespace of the tap on its standard input with what it would
 * make. It prints {"rules", "interfaces"}, each "as intended" or what is wrong. */
#define GATEWAY_FIREWALL_INSPECT "--inspect"

/* The one folder in the gateway's jail: writable, and shared by all of the user's VMs. */
#define GATEWAY_CACHE_FOLDER "/cache"

/* The descriptors that vmctl-gateway is started with. */
enum {
    GATEWAY_FD_CONTROL = 3,
    GATEWAY_FD_TCP,
    GATEWAY_FD_DNS,
    GATEWAY_FD_QUOTAS,
};
