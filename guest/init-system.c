#include "guest/init-system.h"

#include "guest/applets.h"
#include "guest/identity.h"
#include "guest/runner.h"
#include "guest/share-trap.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#define SYSTEMD "/lib/systemd/systemd"
#define SYSTEMD_SOCKET "/run/systemd/private"
#define SYSTEMD_POWER_OFF (SIGRTMIN + 4)
#define UNITS "/run/systemd/system"
#define GENERATORS "/run/systemd/system-generators"
#define SERVICE_DATA WIRE_GUEST_DATA "/services"
#define POLL_INTERVAL_US 50000

/* The folders of /var/lib that are kept on the data disk, so that they outlive an upgrade. */
static const char *const data_folders[] = {"docker",     "containerd", "containers",
                                           "postgresql", "mysql",      "redis"};

/* Nobody is at the console, and vmctl has set up the network and the clock. */
static const char *const masked_units[] = {"getty.target",
                                           "serial-getty@ttyS0.service",
                                           "systemd-firstboot.service",
                                           "systemd-networkd.service",
                                           "systemd-resolved.service",
                                           "systemd-timesyncd.service",
                                           "apt-daily.timer",
                                           "apt-daily-upgrade.timer"};

static sem_t systemd_is_wanted;

/* The kernel is the host's choice and not the image's, so its modules come by a share. */
static void link_modules(void)
{
    struct utsname kernel;
    struct stat status;
    uname(&kernel);
    scoped_memory char *path = guest_format("/lib/modules/%s", kernel.release);
    if (lstat(path, &status) < 0 &&
        (!guest_make_folders("/lib/modules", 0, 0) || symlink(WIRE_GUEST_MODULES, path) < 0))
        perror("vmctl-guest: cannot link the kernel's modules");
}

/* Containers run without root need a range of IDs, which the user was not there to be given. */
static void grant_subordinate_ids(const char *user)
{
    if (access("/usr/bin/newuidmap", F_OK) < 0)
        return;
    scoped_memory char *line = guest_format("%s:2000000:65536\n", user);
    for (const char **path = (const char *[]){"/etc/subuid", "/etc/subgid", NULL}; *path; path++) {
        scoped_memory char *old = guest_read_file(*path);
        scoped_memory char *added = guest_format("%s%s", line, old ? old : "");
        if (!old || !strstr(old, line))
            guest_update_file(*path, added, 0644);
    }
}

/* What the image has there, such as a new database, is copied over the first time. */
static bool keep_on_data_disk(const char *name)
{
    scoped_memory char *place = guest_format("/var/lib/%s", name);
    scoped_memory char *kept = guest_format(SERVICE_DATA "/%s", name);
    if (access(kept, F_OK) < 0 && access(place, F_OK) == 0) {
        scoped_memory char *partial = guest_format("%s.partial", kept);
        pid_t copier = guest_make_folders(SERVICE_DATA, 0, 0) ? fork() : -1;
        if (copier == 0) {
            execl("/bin/cp", "cp", "-aT", place, partial, NULL);
            _exit(1);
        }
        int status = -1;
        if (copier < 0 || waitpid(copier, &status, 0) < 0 || status != 0 ||
            rename(partial, kept) < 0)
            return guest_fail("cannot move %s to the data disk", place);
    }
    return guest_make_folders(kept, 0, 0) && guest_mount(kept, place, NULL, MS_BIND, NULL);
}

static void keep_data_folders(void)
{
    for (size_t i = 0; i < COUNT_OF(data_folders); i++) {
        if (!keep_on_data_disk(data_folders[i]))
            fprintf(stderr, "vmctl-guest: %s\n", guest_failure());
    }
}

static bool adjust_units(WireFields fields)
{
    if (!guest_make_folders(UNITS, 0, 0))
        return false;
    for (size_t i = 0; i < COUNT_OF(masked_units); i++) {
        scoped_memory char *path = guest_format(UNITS "/%s", masked_units[i]);
        if (symlink("/dev/null", path) < 0)
            return guest_fail("cannot mask %s", masked_units[i]);
    }
    /* This one looks for ways to offer SSH, which is the host's to arrange. */
    if (!guest_make_folders(GENERATORS, 0, 0) ||
        symlink("/dev/null", GENERATORS "/systemd-ssh-generator") < 0)
        return guest_fail("cannot mask systemd-ssh-generator");
    /* Docker's socket is as good as root, so it follows vm.sudo. */
    scoped_memory char *socket = guest_format("[Socket]\nSocketUser=%u\n", guest_user.uid);
    return !wire_fields_number(fields, "sudo") ||
           guest_update_file(UNITS "/docker.socket.d/vmctl.conf", socket, 0644);
}

static _Noreturn void become_systemd(void)
{
    close_range(STDERR_FILENO + 1, ~0U, 0);
    keep_data_folders();
    execl(SYSTEMD, SYSTEMD, "--unit=multi-user.target", "--show-status=error", NULL);
    perror("vmctl-guest: cannot run " SYSTEMD);
    _exit(1);
}

/* The runner's seccomp filter is served by a thread, which neither fork() nor exec() keeps. So both
 * are done by this thread, which is older than the filter, and the new runner installs its own. */
static void *hand_over_when_wanted(void *unused)
{
    while (sem_wait(&systemd_is_wanted) < 0)
        continue;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    pid_t runner = fork();
    if (runner > 0)
        become_systemd();
    if (runner == 0 && share_trap_install())
        runner_take_over();
    fprintf(stderr, "vmctl-guest: cannot run commands beside systemd: %s\n", guest_failure());
    _exit(1);
}

bool init_system_prepare(void)
{
    sem_init(&systemd_is_wanted, 0, 0);
    return guest_start_thread(hand_over_when_wanted);
}

bool init_system_start(WireFields fields)
{
    link_modules();
    grant_subordinate_ids(wire_fields_get(fields, "user"));
    const char *init = wire_fields_get(fields, "init");
    if (!init || strcmp(init, "systemd") != 0) {
        if (access(SERVICE_DATA, F_OK) == 0)
            keep_data_folders();
        return true;
    }

    if (access(SYSTEMD, X_OK) < 0)
        return guest_fail("vm.init is systemd, which this image lacks; unset it, or add " SYSTEMD);
    if (!adjust_units(fields))
        return false;
    sem_post(&systemd_is_wanted);
    for (;;)
        pause();
}

static void await_socket(void)
{
    while (access(SYSTEMD_SOCKET, F_OK) < 0)
        usleep(POLL_INTERVAL_US);
}

bool init_system_shut_down(void)
{
    if (getpid() == 1)
        return false;
    /* Until systemd listens it has no handlers either, and PID 1 drops a signal that has none. */
    if (fork() == 0) {
        close_range(STDERR_FILENO + 1, ~0U, 0);
        await_socket();
        _exit(kill(1, SYSTEMD_POWER_OFF) < 0);
    }
    return true;
}

int applet_await_systemd(int argc, char **argv)
{
    await_socket();
    execlp("systemctl", "systemctl", "is-system-running", "--wait", NULL);
    return WIRE_STATUS_NOT_FOUND;
}
