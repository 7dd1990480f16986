#include "guest/setup.h"

#include "guest/disks.h"
#include "guest/identity.h"
#include "guest/init-system.h"
#include "guest/java-trust.h"
#include "guest/rehearsal.h"
#include "guest/replug.h"
#include "guest/share-mount.h"
#include "guest/support.h"

#include <fcntl.h>
#include <linux/random.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CLOCK_TOLERANCE_US 250000
#define REAP_WAIT_MS 1000

void setup_clock(WireFields fields)
{
    long long host = wire_fields_number(fields, "time");
    struct timeval now;
    gettimeofday(&now, NULL);
    if (host > 0 && llabs(now.tv_sec * 1000000LL + now.tv_usec - host) > CLOCK_TOLERANCE_US)
        settimeofday(&(struct timeval){host / 1000000, host % 1000000}, NULL);
}

bool setup_reseed(const char *seed)
{
    struct {
        int bits, length;
        char bytes[64];
    } entropy = {256, sizeof entropy.bytes, {0}};
    memcpy(entropy.bytes, seed, strnlen(seed, sizeof entropy.bytes));
    scoped_fd fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    return (ioctl(fd, RNDADDENTROPY, &entropy) == 0 && ioctl(fd, RNDRESEEDCRNG) == 0) ||
           guest_fail("cannot reseed the random generator");
}

/* These are the user's to change, so one that exists is left alone and a failure stops nothing. */
static void offer_user_files(WireFields fields)
{
    for (const char *file; (file = wire_fields_next(&fields, "user-file"));) {
        const char *content = strchr(file, '\n');
        scoped_memory char *path = guest_format("%.*s", (int)strcspn(file, "\n"), file);
        char *slash = strrchr(path, '/');
        if (!content || !slash || access(path, F_OK) == 0)
            continue;
        scoped_memory char *folder = guest_format("%.*s", (int)(slash - path), path);
        if (!guest_make_folders(folder, guest_user.uid, guest_user.gid) ||
            !guest_update_file(path, content + 1, 0644) ||
            lchown(path, guest_user.uid, guest_user.gid) < 0)
            return;
    }
}

bool setup_files(WireFields fields)
{
    const WireFields all = fields;
    offer_user_files(fields);
    for (const char *file; (file = wire_fields_next(&fields, "file"));) {
        int path_length = (int)strcspn(file, "\n");
        scoped_memory char *path = guest_format("%.*s", path_length, file);
        if (file[path_length] && !guest_update_file(path, file + path_length + 1, 0644))
            return false;
    }
    java_trust_update(all);
    return true;
}

bool setup_machine(WireFields fields)
{
    if (!replug_push() || !setup_reseed(wire_fields_get(fields, "seed")) || !share_mount_top())
        return false;
    rehearse_command();
    if (!disks_enter())
        return false;
    long long grown = wire_fields_number(fields, "grow-data-to");
    if (grown)
        disks_grow_data((uint64_t)grown);
    return identity_apply(fields) && share_mount_all(fields) && setup_files(fields) &&
           init_system_start(fields);
}

bool setup_woken_machine(WireFields fields)
{
    return setup_reseed(wire_fields_get(fields, "seed")) && identity_name_machine(fields) &&
           share_mount_all(fields) && setup_files(fields);
}

void setup_power_off(void)
{
    /* A process that waits on a dead share cannot be reaped, so the wait has an end. */
    kill(-1, SIGKILL);
    for (long long end = guest_milliseconds() + REAP_WAIT_MS; guest_milliseconds() < end;) {
        pid_t reaped = waitpid(-1, NULL, WNOHANG);
        if (reaped < 0)
            break;
        if (reaped == 0)
            usleep(1000);
    }
    disks_make_read_only();
    reboot(RB_POWER_OFF);
}
