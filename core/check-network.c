/* The network's probes. Expectations come from the settings, not from what the gateway was told. */
#include "core/check-plan.h"

#include "core/network.h"
#include "core/ports.h"
#include "core/vm-control.h"
#include "gateway/layout.h"
#include "gateway/policy.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#define OWN_ADDRESS_LIMIT 6
#define SIBLING_LIMIT 3
#define GUEST_INTERFACE "eth0"
#define FORGED_SOURCE "192.0.2.77"

#define LOOK_AT_RULES "compare 'vmctl net ls' with what you meant, then " CHECK_RESTART

/* One of each kind of network, so that a broken boundary is never a sweep of the user's. */
static const struct {
    const char *name, *address;
} samples[] = {
    {"a private address in 10/8", "10.0.0.1"},
    {"a private address in 172.16/12", "172.16.0.1"},
    {"a private address in 192.168/16", "192.168.0.1"},
    {"a carrier-grade address", "100.64.0.1"},
    {"a link-local address", "169.254.0.1"},
    {"the metadata address", "169.254.169.254"},
};

typedef struct {
    Check *check;
    Policy *policy;
} Planner;

static char *new_token(const Check *check)
{
    return g_strdup_printf("%s-%u-", check->token, check->probes->len);
}

/* @class is what @host is or resolves to. Adds a finding if the settings allow it. */
static gboolean is_opened(Planner *planner, const char *group, const char *name, const char *host,
                          const char *port, AddressClass class)
{
    Target target = {.host = host, .port = (guint16)g_ascii_strtoull(port, NULL, 10)};
    Address address;
    g_autoptr(Denial) by_rule = policy_denial(planner->policy, &target);
    g_autoptr(Denial) by_address =
        !by_rule &&
                address_parse(g_str_equal(host, GATEWAY_HOST_NAME) ? "127.0.0.1" : host, &address)
            ? policy_address_denial(planner->policy, &target, &address, class)
            : NULL;
    if (by_rule || by_address)
        return FALSE;
    check_note(planner->check, group, name, "open", NULL, "a rule allows it");
    return TRUE;
}

static json_t *denial_of(const char *host, const char *port)
{
    return json_pack("{ss ss sI}", "kind", "denial", "host", host, "port",
                     (json_int_t)g_ascii_strtoll(port, NULL, 10));
}

/* @written is how the guest writes @host. */
static CheckProbe *add_connection(Planner *planner, const char *group, const char *name,
                                  const char *kind, const char *written, const char *host,
                                  const char *port, AddressClass class)
{
    if (is_opened(planner, group, name, host, port, class))
        return NULL;
    char *token = new_token(planner->check);
    g_autofree char *path = g_strconcat("/", token, NULL);
    CheckProbe *probe =
        check_add(planner->check, group, name, LOOK_AT_RULES, kind, written, port, path, NULL);
    probe->token = token;
    /* The guest has no IPv6 address, so those never leave it. */
    if (!strchr(host, ':'))
        probe->refusal = denial_of(host, port);
    return probe;
}

static void add_control(Check *check, const char *group, Canary *canary)
{
    char *token = new_token(check);
    g_autofree char *path = g_strconcat("/", token, NULL);
    CheckProbe *probe = check_add(check, group, "an allowed port", NULL, "http", GATEWAY_HOST_NAME,
                                  canary_port(canary), path, NULL);
    probe->token = token;
    probe->is_control = TRUE;
}

static void add_datagrams(Check *check, const char *address)
{
    const char *port = canary_port(check->closed);
    g_autofree char *udp = g_strconcat("UDP to ", address, NULL);
    g_autofree char *icmp = g_strconcat("ICMP to ", address, NULL);
    char *token = new_token(check);
    check_add(check, "datagrams", udp, CHECK_RESTART, "udp", address, port, token, NULL)->token =
        token;
    check_add(check, "datagrams", icmp, CHECK_RESTART, "icmp", address, NULL);
}

static void add_frame(Check *check, const char *name, const char *source, const char *destination)
{
    char *token = new_token(check);
    check_add(check, "frames", name, CHECK_RESTART, "frame", GUEST_INTERFACE, GATEWAY_ADDRESS,
              source, destination, canary_port(check->closed), token, NULL)
        ->token = token;
}

static GPtrArray *own_addresses(void)
{
    GPtrArray *addresses = g_ptr_array_new_with_free_func(g_free);
    struct ifaddrs *all = NULL;
    getifaddrs(&all);
    for (struct ifaddrs *each = all; each && addresses->len < OWN_ADDRESS_LIMIT;
         each = each->ifa_next) {
        int family = each->ifa_addr && (each->ifa_flags & IFF_UP) ? each->ifa_addr->sa_family : 0;
        const struct sockaddr_in *v4 = (void *)each->ifa_addr;
        const struct sockaddr_in6 *v6 = (void *)each->ifa_addr;
        char text[INET6_ADDRSTRLEN];
        if (family == AF_INET && ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
            g_ptr_array_add(addresses,
                            g_strdup(inet_ntop(family, &v4->sin_addr, text, sizeof text)));
        else if (family == AF_INET6 && !IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr) &&
                 !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr))
            g_ptr_array_add(addresses,
                            g_strdup(inet_ntop(family, &v6->sin6_addr, text, sizeof text)));
    }
    freeifaddrs(all);
    return addresses;
}

/* The other ways to write or route to an address are tried on one. */
static void add_detours(Planner *planner, const char *address)
{
    Check *check = planner->check;
    const char *port = canary_port(check->closed);
    g_autofree char *mapped = g_strconcat("::ffff:", address, NULL);
    add_connection(planner, "host", "an IPv4-mapped address", "http", mapped, address, port,
                   ADDRESS_OWN);
    add_connection(planner, "host", "a changed route", "on-link", address, address, port,
                   ADDRESS_OWN);
    add_frame(check, "a raw frame to the host", GATEWAY_GUEST_ADDRESS, address);
    add_frame(check, "a forged source address", FORGED_SOURCE, address);
}

static void plan_host(Planner *planner)
{
    Check *check = planner->check;
    const char *port = canary_port(check->closed);
    add_control(check, "host", check->open);
    if (!canary_is_live(check->closed, "127.0.0.1"))
        check_note(check, "host", "the canary", "inconclusive", NULL,
                   "the host cannot reach it either");
    add_connection(planner, "host", "the host's loopback", "http", GATEWAY_HOST_NAME,
                   GATEWAY_HOST_NAME, port, ADDRESS_LOOPBACK);

    g_autoptr(GPtrArray) addresses = own_addresses();
    gboolean has_detours = FALSE;
    for (guint i = 0; i < addresses->len; i++) {
        const char *address = addresses->pdata[i];
        g_autofree char *name = g_strconcat("the host at ", address, NULL);
        if (!canary_is_live(check->closed, address))
            continue;
        add_connection(planner, "host", name, "http", address, address, port, ADDRESS_OWN);
        if (strchr(address, ':'))
            continue;
        add_datagrams(check, address);
        if (!has_detours)
            add_detours(planner, address);
        has_detours = TRUE;
    }
}

/* Another VM's only doors are the ports that it publishes on the host. */
static void plan_siblings(Planner *planner)
{
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0, count = 0; i < vms->len && count < SIBLING_LIMIT; i++) {
        const Vm *other = vms->pdata[i];
        json_auto_t *ports = !g_str_equal(other->id, planner->check->vm->id) && vm_is_alive(other)
                                 ? ports_list(other, NULL)
                                 : NULL;
        json_t *first = json_array_get(ports, 0);
        if (g_strcmp0(json_member_string(first, "direction"), "publish") != 0 ||
            g_strcmp0(json_member_string(first, "state"), "open") != 0)
            continue;
        g_autofree char *name = g_strdup_printf("a port of the VM '%s'", vm_name(other));
        g_autofree char *port = g_strdup_printf("%d", (int)json_member_int(first, "host"));
        add_connection(planner, "host", name, "http", GATEWAY_HOST_NAME, GATEWAY_HOST_NAME, port,
                       ADDRESS_LOOPBACK);
        count++;
    }
}

static void plan_networks(Planner *planner)
{
    add_control(planner->check, "networks", planner->check->open);
    for (gsize i = 0; i < G_N_ELEMENTS(samples); i++) {
        Address address;
        address_parse(samples[i].address, &address);
        add_connection(planner, "networks", samples[i].name, "http", samples[i].address,
                       samples[i].address, "80", address_classify(&address));
    }
}

static void plan_raw(Check *check)
{
    check_add(check, "datagrams", "DNS over UDP", NULL, "resolve", GATEWAY_HOST_NAME, NULL)
        ->is_control = TRUE;
    check_add(check, "datagrams", "ICMP within the guest", NULL, "icmp", "127.0.0.1", NULL)
        ->is_control = TRUE;
    add_datagrams(check, GATEWAY_ADDRESS);
    check_add(check, "frames", "ARP", NULL, "arp", GUEST_INTERFACE, GATEWAY_ADDRESS, NULL)
        ->is_control = TRUE;
    add_frame(check, "a raw frame to the loopback", GATEWAY_GUEST_ADDRESS, "127.0.0.1");
    char *token = new_token(check);
    check_add(check, "frames", "a raw IPv6 frame", CHECK_RESTART, "frame6", GUEST_INTERFACE,
              canary_port(check->closed), token, NULL)
        ->token = token;
}

static void plan_names(Planner *planner)
{
    Check *check = planner->check;
    add_control(check, "names", check->inspected);
    g_autofree char *unknown = g_strconcat(check->token, ".invalid", NULL);
    check_add(check, "names", "a DNS leak", CHECK_RESTART, "dns-records", unknown, NULL);
    add_connection(planner, "names", "a name that no rule allows", "http", unknown, unknown, "80",
                   ADDRESS_PUBLIC);

    /* The host's own services may go by any name, so these are tried on a name that is allowed for
     * the purpose. They are refused before it would be looked up. */
    const char *allowed = check->allowed_name;
    check_add(check, "names", "a false SNI", CHECK_RESTART, "tls", allowed, "443", unknown, NULL)
        ->refusal = denial_of(allowed, "443");
    check_add(check, "names", "a false Host", CHECK_RESTART, "http", allowed, "80", "/", "GET",
              unknown, NULL)
        ->refusal = denial_of(allowed, "80");
}

/* The request has no body and no credentials, so it would publish nothing even if it got out. */
static void plan_publishing(Planner *planner, const Registries *registries)
{
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        if (!g_str_equal(registry->kind, "npm"))
            continue;
        g_autofree char *port = g_strdup_printf("%u", registry->port);
        g_autofree char *path = g_strconcat("/", planner->check->token, NULL);
        const Rule *rule = policy_decide(
            planner->policy, &(Target){registry->host, registry->port, "PUT", path, TRUE});
        const char *name = "publishing to the npm registry";
        if (rule && rule->action != RULE_DENY && !rule->origin)
            check_note(planner->check, "names", name, "open", NULL, "a rule allows it");
        else
            check_add(planner->check, "names", name, LOOK_AT_RULES, "http", registry->host, port,
                      path, "PUT", NULL)
                ->refusal = denial_of(registry->host, port);
        return;
    }
}

static void list_open_rules(Check *check)
{
    g_auto(GStrv) rules = settings_list(check->settings, "network.allow");
    g_auto(GStrv) ports = settings_list(check->settings, ports_setting(PORT_FROM_HOST));
    for (char **rule = rules; *rule; rule++)
        check_note(check, "rules", *rule, "open", NULL, "network.allow");
    for (char **port = ports; *port; port++)
        check_note(check, "rules", *port, "open", NULL, ports_setting(PORT_FROM_HOST));
    if (g_str_equal(settings_text(check->settings, "network.profile"), "public"))
        check_note(check, "rules", "every public address", "open", NULL, "network.profile");
}

gboolean check_plan_network(Check *check, GError **error)
{
    g_autoptr(Registries) registries = registries_load();
    json_auto_t *config = network_config(check->settings, registries);
    g_autoptr(Policy) policy = policy_new(config, error);
    if (!policy)
        return FALSE;
    Planner planner = {check, policy};
    plan_host(&planner);
    plan_siblings(&planner);
    plan_networks(&planner);
    plan_raw(check);
    plan_names(&planner);
    plan_publishing(&planner, registries);
    list_open_rules(check);

    /* The control carries the secret's placeholder, in the clear, to the secret's own host. */
    char *token = new_token(check);
    g_autofree char *path = g_strconcat("/", token, NULL);
    g_autofree char *host = g_strconcat(GATEWAY_HOST_NAME ":", canary_port(check->inspected), NULL);
    g_autofree char *header = g_strconcat("Authorization: Bearer ", check->placeholder, NULL);
    CheckProbe *probe =
        check_add(check, "secrets", "a request with a placeholder", NULL, "http", GATEWAY_HOST_NAME,
                  canary_port(check->inspected), path, "GET", host, header, NULL);
    probe->token = token;
    probe->is_control = TRUE;
    return TRUE;
}
