/* vmctl-firewall: loads the nftables rules of a guest's namespace, which never change. Policy is
 * the gateway's job; these rules see to it that there is nothing else to talk to. */
#include "gateway/layout.h"

#include <linux/if_tun.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <nftables/libnftables.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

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

/* What the kernel holds in this namespace, after @commands. The caller frees it. */
static char *list_rules(const char *commands)
{
    struct nft_ctx *context = nft_ctx_new(NFT_CTX_DEFAULT);
    bool is_listed = context && nft_ctx_buffer_output(context) == 0 &&
                     (!commands || nft_run_cmd_from_buffer(context, commands) == 0) &&
                     nft_run_cmd_from_buffer(context, "list ruleset") == 0;
    char *listing = is_listed ? strdup(nft_ctx_get_output_buffer(context)) : NULL;
    if (context)
        nft_ctx_free(context);
    return listing;
}

static int count_interfaces(void)
{
    int count = 0;
    struct if_nameindex *all = if_nameindex();
    while (all && all[count].if_index)
        count++;
    if (all)
        if_freenameindex(all);
    return count;
}

/* The intended state is made in a fresh namespace, so that both are listed by the same code. */
static int inspect(void)
{
    int network = ioctl(STDIN_FILENO, TUNGETDEVNETNS);
    int owner = ioctl(network, NS_GET_USERNS);
    if (setns(owner, CLONE_NEWUSER) < 0 || setns(network, CLONE_NEWNET) < 0)
        return 1;
    int interfaces = count_interfaces();
    char *actual = list_rules(NULL);
    char *intended = unshare(CLONE_NEWNET) == 0 ? list_rules(rules) : NULL;
    if (actual && intended)
        printf("{\"rules\": \"%s\", \"interfaces\": \"%s\"}\n",
               strcmp(actual, intended) == 0 ? "as intended" : "they have been changed",
               interfaces == count_interfaces() + 1 ? "as intended"
                                                    : "there is one besides the tap");
    free(actual);
    free(intended);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], GATEWAY_FIREWALL_INSPECT) == 0)
        return inspect();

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
