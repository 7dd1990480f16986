#include "guest/boot.h"

#include "guest/disks.h"
#include "guest/init-system.h"
#include "guest/replug.h"
#include "guest/setup.h"
#include "guest/share-trap.h"
#include "guest/support.h"
#include "wire/install-scripts.h"
#include "wire/protocol.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PORT_WAIT_MS 20000
#define SCRUBBED_BYTES ((size_t)48 << 20)

static const struct {
    const char *type, *target, *options;
} kernel_mounts[] = {
    {"devtmpfs", "/dev", NULL},    {"devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", NULL},   {"proc", "/proc", NULL},
    {"sysfs", "/sys", NULL},       {"cgroup2", "/sys/fs/cgroup", NULL},
    {"tmpfs", "/run", "mode=755"}, {"tmpfs", "/run/lock", NULL},
    {"tmpfs", "/tmp", "size=75%"},
};

static const char *const device_links[][2] = {
    {"/proc/self/fd", "/dev/fd"},
    {"/proc/self/fd/0", "/dev/stdin"},
    {"/proc/self/fd/1", "/dev/stdout"},
    {"/proc/self/fd/2", "/dev/stderr"},
};

static const char *const kernel_settings[][2] = {
    {"/proc/sys/fs/inotify/max_user_watches", "1048576"},
    {"/proc/sys/fs/inotify/max_user_instances", "1024"},
    {"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"},
    {"/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"},
    {"/proc/sys/vm/dirty_expire_centisecs", "500"},
};

static bool mount_kernel_folders(void)
{
    for (size_t i = 0; i < COUNT_OF(kernel_mounts); i++) {
        if (!guest_mount(kernel_mounts[i].type, kernel_mounts[i].target, kernel_mounts[i].type,
                         MS_NOSUID, kernel_mounts[i].options))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(device_links); i++) {
        if (symlink(device_links[i][0], device_links[i][1]) < 0)
            return guest_fail("cannot link %s", device_links[i][1]);
    }
    return true;
}

static int is_module(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static bool load_module(const char *name)
{
    scoped_memory char *path = guest_format("/modules/%s", name);
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV))
        return guest_fail("cannot load %s", path);
    unlink(path);
    return true;
}

static bool load_modules(void)
{
    struct dirent **entries;
    int count = scandir("/modules", &entries, is_module, alphasort);
    if (count < 0)
        return guest_fail("cannot list /modules");
    bool is_loaded = true;
    for (int i = 0; i < count; i++) {
        is_loaded = is_loaded && load_module(entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return is_loaded;
}

static bool apply_kernel_settings(void)
{
    for (size_t i = 0; i < COUNT_OF(kernel_settings); i++) {
        if (!guest_set(kernel_settings[i][0], kernel_settings[i][1]))
            return false;
    }
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 524288}) == 0 ||
           guest_fail("cannot raise the limit on open files");
}

static struct sockaddr address_of(const char *text)
{
    union {
        struct sockaddr_in in;
        struct sockaddr any;
    } address = {.in = {.sin_family = AF_INET, .sin_addr = {inet_addr(text)}}};
    return address.any;
}

static bool start_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct ifreq up = {.ifr_name = "eth0", .ifr_flags = IFF_UP};
    struct ifreq address = {.ifr_name = "eth0", .ifr_addr = address_of(WIRE_GUEST_ADDRESS)};
    struct ifreq netmask = {.ifr_name = "eth0", .ifr_addr = address_of(WIRE_GUEST_NETMASK)};
    struct rtentry route = {.rt_dst = address_of("0.0.0.0"),
                            .rt_genmask = address_of("0.0.0.0"),
                            .rt_gateway = address_of(WIRE_GATEWAY_ADDRESS),
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (ioctl(fd, SIOCSIFFLAGS, &loopback) == 0 && ioctl(fd, SIOCSIFADDR, &address) == 0 &&
            ioctl(fd, SIOCSIFNETMASK, &netmask) == 0 && ioctl(fd, SIOCSIFFLAGS, &up) == 0 &&
            ioctl(fd, SIOCADDRT, &route) == 0) ||
           guest_fail("cannot set up the network");
}

/* /run moves on into the real root, and this program with it. */
static bool publish_self(void)
{
    return guest_update_file(WIRE_GUEST_PROGRAM, "", 0755) &&
           guest_mount("/init", WIRE_GUEST_PROGRAM, NULL, MS_BIND, NULL) &&
           (symlink(WIRE_GUEST_PROGRAM, WIRE_SCRIPT_SHELL) == 0 ||
            guest_fail("cannot link " WIRE_SCRIPT_SHELL));
}

/* A template leaves out pages of zeros, and pages that booting has freed are the first that the
 * kernel hands out again, zeroed. */
static void scrub_free_memory(void)
{
    void *pages =
        mmap(NULL, SCRUBBED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return;
    madvise(pages, SCRUBBED_BYTES, MADV_NOHUGEPAGE);
    madvise(pages, SCRUBBED_BYTES, MADV_POPULATE_WRITE);
    munmap(pages, SCRUBBED_BYTES);
}

/* The port's name holds the number of its virtio device, and it appears a moment after that. */
static int open_port(void)
{
    for (long long end = guest_milliseconds() + PORT_WAIT_MS; guest_milliseconds() < end;) {
        for (int device = 0; device < 8; device++) {
            scoped_memory char *path = guest_format("/dev/vport%dp1", device);
            int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
            if (fd >= 0)
                return fd;
        }
        usleep(2000);
    }
    guest_fail("cannot open the port to the host");
    return -1;
}

/* The kernel patches its own code when its generator is first seeded, which an emulator with
 * several threads can get wrong. So that happens here, on one thread; each start brings the real
 * seed. */
static bool start_random_generator(void)
{
    return setup_reseed("");
}

int boot_prepare(void)
{
    umask(022);
    if (!mount_kernel_folders() || !start_random_generator() || !load_modules() ||
        !apply_kernel_settings() || !start_network() || !publish_self() || !init_system_prepare() ||
        !disks_prepare() || !guest_make_folders(WIRE_GUEST_SHARES, 0, 0) || !share_trap_install() ||
        !replug_prepare())
        return -1;
    scrub_free_memory();
    return open_port();
}
