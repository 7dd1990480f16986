/* vmctl-firewall: loads the nftables rules of a guest's namespace, which never change. Policy is
 * the gateway's job; these rules see to it that there is nothing else to talk to. */
#include "gateway/layout.h"

#include <net/if.h>
#include <nftables/libnftables.h>
#include <stdio.h>
#include <string.h>

#define TEXT(number) #number
#define PORT(number) TEXT(number)

/* clang-format off */
static const char rules[] =
    "table inet vmctl {\n"
    "  chain divert {\n"
    "    type filter hook prerouting priority mangle; policy drop;\n"
    "    ip saddr != " GATEWAY_GUEST_ADDRESS " drop\n"
    "    meta l4proto tcp tproxy ip to " GATEWAY_ADDRESS ":" PORT(GATEWAY_TCP_PORT)
    "      meta mark set 1\n"
    "    accept\n"
    "  }\n"
    "  chain receive {\n"
    "    type filter hook input priority filter; policy drop;\n"
    "    meta mark 1 accept\n"
    "    ip daddr " GATEWAY_ADDRESS " udp dport " PORT(GATEWAY_DNS_PORT) " accept\n"
    "    meta l4proto tcp reject with tcp reset\n"
    "    reject with icmpx type admin-prohibited\n"
    "  }\n"
    "  chain pass {\n"
    "    type filter hook forward priority filter; policy drop;\n"
    "  }\n"
    "}\n";
/* clang-format on */

int main(int argc, char **argv)
{
    /* Run by hand as root, these rules would cut the host itself off. */
    if (argc != 2 || strcmp(argv[1], GATEWAY_TAP_NAME) != 0 || !if_nametoindex(argv[1])) {
        fputs("vmctl-firewall runs only in a guest's namespace\n", stderr);
        return 1;
    }

    struct nft_ctx *context = nft_ctx_new(NFT_CTX_DEFAULT);
    if (!context || nft_run_cmd_from_buffer(context, rules) != 0)
        return 1;
    fputs(GATEWAY_FIREWALL_LOADED, stderr);
    nft_ctx_free(context);
    return 0;
}
