/* The least that a start can cost: QEMU restoring a stopped VM's template, with no supervisor, no
 * gateway, and no disk or share mounted.
 *
 * Usage: floor VM-ID. Prints the seconds until the guest's first reply and QEMU's process ID, and
 * then keeps the guest until standard input ends. */
#include "common/files.h"
#include "common/jail.h"
#include "core/supervisor-private.h"
#include "core/template.h"
#include "share/file-server.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define PATIENCE_MS 60000

static FileServer *server;

static void ignore_event(json_t *event, void *unused)
{
}

/* The saved machine has a virtiofs device, so something must answer for it. */
static int connect_share(GError **error)
{
    return file_server_connect(server, error);
}

static gboolean no_boundary(void *unused, GError **error)
{
    return TRUE;
}

/* In a namespace that holds nothing else. */
static int open_tap(GError **error)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    auto_fd fd = jail_unshare(CLONE_NEWNET) ? open("/dev/net/tun", O_RDWR | O_CLOEXEC) : -1;
    if (fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0)
        return g_steal_fd(&fd);
    error_errno(error, "cannot make a tap");
    return -1;
}

static gboolean restore(Supervisor *stand_in, GError **error)
{
    g_autofree char *lock_path = vm_path(stand_in->vm, VM_SUPERVISOR_LOCK);
    auto_fd lock = file_lock(lock_path, FALSE, error);
    if (lock < 0 || !supervisor_configure(stand_in, error))
        return FALSE;
    auto_fd tap = open_tap(error);
    if (tap < 0 || !(server = file_server_start(NULL, ignore_event, NULL, error)))
        return FALSE;

    gint64 start = g_get_monotonic_time();
    g_autoptr(TemplateLoad) load =
        template_load_begin(&stand_in->config, stand_in->boot_set->id, NULL);
    TemplateNeeds needs = {
        .tap = tap, .lock = lock, .connect_share = connect_share, .await_boundary = no_boundary};
    g_autoptr(Machine) machine = template_load_finish(load, &needs, error);
    if (!machine)
        return FALSE;
    guest_port_request(machine->port, "ping", NULL, NULL, NULL);
    if (!guest_port_await_replies(machine->port, PATIENCE_MS, error))
        return FALSE;
    printf("%f %d\n", (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC, machine->pid);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return TRUE;
}

int main(int argc, char **argv)
{
    static Supervisor stand_in;
    g_autoptr(GError) error = NULL;
    g_return_val_if_fail(argc == 2, 2);
    if ((stand_in.vm = vm_open(argv[1], &error)) &&
        (stand_in.settings = vm_settings(stand_in.vm, &error)) && restore(&stand_in, &error))
        return 0;
    fprintf(stderr, "floor: %s\n", error->message);
    return 1;
}
