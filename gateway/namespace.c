/* A child that shares our descriptor table makes the namespace, leaves the tap and the sockets in
 * that table, and then becomes vmctl-firewall. Every address is routed to the namespace itself, so
 * that nftables can hand any connection to one listening socket without connection tracking. */
#include "gateway/namespace.h"

#include "common/files.h"
#include "common/jail.h"
#include "common/process.h"
#include "gateway/layout.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIREWALL_TIMEOUT_MS 30000
#define LOOPBACK_INDEX 1
#define TUN_DEVICE "/dev/net/tun"

/* In memory that the child shares. */
typedef struct {
    Namespace made;
    const char *failed_step;
    int number;
} Report;

/* From here to run_child() the code runs between fork and exec, and allocates nothing. */

static struct sockaddr_in ipv4(const char *address, guint16 port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(address)};
}

static gboolean set_tap_address(int control, unsigned long request, const char *text)
{
    struct ifreq interface = {.ifr_name = GATEWAY_TAP_NAME};
    struct sockaddr_in address = ipv4(text, 0);
    memcpy(&interface.ifr_addr, &address, sizeof address);
    return ioctl(control, request, &interface) == 0;
}

static gboolean configure_interfaces(int tap)
{
    auto_fd control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq kind = {.ifr_name = GATEWAY_TAP_NAME,
                         .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    struct ifreq mac = {.ifr_name = GATEWAY_TAP_NAME,
                        .ifr_hwaddr = {ARPHRD_ETHER, GATEWAY_TAP_MAC}};
    struct ifreq mtu = {.ifr_name = GATEWAY_TAP_NAME, .ifr_mtu = GATEWAY_MTU};
    struct ifreq tap_up = {.ifr_name = GATEWAY_TAP_NAME, .ifr_flags = IFF_UP};
    struct ifreq loopback_up = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return ioctl(tap, TUNSETIFF, &kind) == 0 && ioctl(control, SIOCSIFHWADDR, &mac) == 0 &&
           ioctl(control, SIOCSIFMTU, &mtu) == 0 &&
           set_tap_address(control, SIOCSIFADDR, GATEWAY_ADDRESS) &&
           set_tap_address(control, SIOCSIFNETMASK, GATEWAY_NETMASK) &&
           ioctl(control, SIOCSIFFLAGS, &tap_up) == 0 &&
           ioctl(control, SIOCSIFFLAGS, &loopback_up) == 0;
}

/* ip route add local default dev lo table main */
static gboolean route_everything_here(void)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        int interface;
    } request = {
        {sizeof request, RTM_NEWROUTE, NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK, 0, 0},
        {.rtm_family = AF_INET,
         .rtm_table = RT_TABLE_MAIN,
         .rtm_protocol = RTPROT_STATIC,
         .rtm_scope = RT_SCOPE_HOST,
         .rtm_type = RTN_LOCAL},
        {RTA_LENGTH(sizeof(int)), RTA_OIF},
        LOOPBACK_INDEX,
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr outcome;
    } reply;
    auto_fd netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (netlink < 0 || send(netlink, &request, sizeof request, 0) < 0 ||
        recv(netlink, &reply, sizeof reply, 0) < (ssize_t)sizeof reply)
        return FALSE;
    errno = -reply.outcome.error;
    return reply.outcome.error == 0;
}

static int bind_socket(int type, guint16 port)
{
    auto_fd fd = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_in address = ipv4(GATEWAY_ADDRESS, port);
    if (fd < 0 || setsockopt(fd, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return -1;
    return g_steal_fd(&fd);
}

static gboolean keep_net_admin_across_exec(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    guint32 mask = CAP_TO_MASK(CAP_NET_ADMIN);
    struct __user_cap_data_struct sets[2] = {{mask, mask, mask}};
    return syscall(SYS_capset, &header, sets) == 0 &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_ADMIN, 0, 0) == 0;
}

/* Returns the step that failed. */
static const char *run_child(Namespace *made, char *firewall)
{
    if (!jail_unshare(CLONE_NEWNET))
        return "create the network namespace";
    /* The firewall holds without these, so one that cannot be set is passed over. */
    file_write_setting("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    /* Every rejection is answered at once. */
    file_write_setting("/proc/sys/net/ipv4/icmp_ratemask", "0");
    /* The link has next to no delay, and these buffers are the host's memory. */
    file_write_setting("/proc/sys/net/ipv4/tcp_rmem", "4096 262144 1048576");
    file_write_setting("/proc/sys/net/ipv4/tcp_wmem", "4096 262144 1048576");

    if ((made->tap = open(TUN_DEVICE, O_RDWR | O_CLOEXEC | O_NONBLOCK)) < 0)
        return TUN_DEVICE;
    if (!configure_interfaces(made->tap) || !route_everything_here())
        return "set up the tap";
    if ((made->tcp = bind_socket(SOCK_STREAM, GATEWAY_TCP_PORT)) < 0 ||
        (made->dns = bind_socket(SOCK_DGRAM, GATEWAY_DNS_PORT)) < 0)
        return "listen for the guest";
    made->counters = open("/proc/self/net/dev", O_RDONLY | O_CLOEXEC);

    if (unshare(CLONE_FILES) == 0 && keep_net_admin_across_exec() &&
        dup2(made->firewall_output, STDERR_FILENO) >= 0 &&
        close_range(STDERR_FILENO + 1, ~0U, 0) == 0)
        execve(firewall, (char *[]){firewall, GATEWAY_TAP_NAME, NULL}, (char *[]){NULL});
    return "run vmctl-firewall";
}

static gboolean explain(const Report *report, GError **error)
{
    errno = report->number;
    if (!g_str_equal(report->failed_step, TUN_DEVICE))
        return jail_error(error, report->failed_step);
    return error_set(error, VMCTL_ERROR_FAILED,
                     "cannot open " TUN_DEVICE
                     ": %s; load it with 'sudo modprobe tun', and open it "
                     "to all users, as udev does, with 'sudo chmod 666 " TUN_DEVICE "'",
                     g_strerror(report->number));
}

Namespace *namespace_new(GError **error)
{
    g_autofree char *firewall = program_find("gateway/vmctl-firewall", error);
    if (!firewall)
        return NULL;
    Report *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        error_errno(error, "cannot set up the network");
        return NULL;
    }
    shared->made = (Namespace){-1, -1, -1, 0, memfd_create("firewall", MFD_CLOEXEC), -1};

    GPid pid =
        (GPid)syscall(SYS_clone, CLONE_FILES | CLONE_VFORK | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0) {
        shared->failed_step = run_child(&shared->made, firewall);
        shared->number = errno;
        _exit(1);
    }
    Report report = pid < 0 ? (Report){shared->made, "fork", errno} : *shared;
    munmap(shared, sizeof *shared);

    g_autoptr(Namespace) namespace = g_memdup2(&report.made, sizeof report.made);
    namespace->firewall = MAX(pid, 0);
    if (!report.failed_step)
        return g_steal_pointer(&namespace);
    explain(&report, error);
    return NULL;
}

gboolean namespace_read_traffic(const Namespace *namespace, guint64 *received, guint64 *sent)
{
    char table[4096] = {0};
    char *at = pread(namespace->counters, table, sizeof table - 1, 0) > 0
                   ? strstr(table, GATEWAY_TAP_NAME ":")
                   : NULL;
    if (!at)
        return FALSE;
    /* Eight columns of what the tap received, bytes first, and then the same of what it sent. */
    *sent = g_ascii_strtoull(at + strlen(GATEWAY_TAP_NAME ":"), &at, 10);
    for (int column = 0; column < 8; column++)
        *received = g_ascii_strtoull(at, &at, 10);
    return TRUE;
}

gboolean namespace_await_firewall(Namespace *namespace, GError **error)
{
    int status = process_reap(namespace->firewall, FIREWALL_TIMEOUT_MS);
    namespace->firewall = 0;
    char said[400] = {0};
    /* The word is checked too, since a status is lost if SIGCHLD was inherited as ignored. */
    if (pread(namespace->firewall_output, said, sizeof said - 1, 0) > 0 && status == 0 &&
        g_str_has_suffix(said, GATEWAY_FIREWALL_LOADED))
        return TRUE;
    said[strcspn(said, "\n")] = '\0';
    g_autofree char *end = process_describe_end(status);
    return error_set(error, VMCTL_ERROR_FAILED,
                     "cannot load the firewall (%s); it needs the kernel's nftables: try "
                     "'sudo modprobe -a nf_tables nft_tproxy nft_reject_inet'",
                     *said ? said : end);
}

void namespace_free(Namespace *namespace)
{
    if (namespace->firewall)
        process_reap(namespace->firewall, 0);
    fd_clear(&namespace->tap);
    fd_clear(&namespace->counters);
    fd_clear(&namespace->tcp);
    fd_clear(&namespace->dns);
    fd_clear(&namespace->firewall_output);
    g_free(namespace);
}
