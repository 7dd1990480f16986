/* The guest's network: a tap in a namespace that holds nothing else, so it reaches nothing. */
#include "core/parts.h"

#include "common/jail.h"
#include "common/process.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int tap = -1;

static gboolean start(Supervisor *supervisor, GError **error)
{
    GPid child = (GPid)syscall(SYS_clone, CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0) {
        struct ifreq request = {.ifr_name = "tap0",
                                .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
        int fd = jail_unshare(CLONE_NEWNET) ? open("/dev/net/tun", O_RDWR | O_CLOEXEC) : -1;
        _exit(ioctl(fd, TUNSETIFF, &request) == 0 ? fd : 0);
    }
    int status = child > 0 ? process_reap(child, -1) : 0;
    tap = WEXITSTATUS(status);
    return tap > 0 || error_set(error, VMCTL_ERROR_FAILED, "cannot make a tap; try 'vmctl doctor'");
}

int part_network_tap(void)
{
    return tap;
}

const SupervisorPart part_network = {.start = start};
