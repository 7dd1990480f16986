#include "guest/setup.h"

#include "guest/git-watch.h"
#include "guest/identity.h"
#include "guest/init-system.h"
#include "guest/rehearsal.h"
#include "guest/share-mount.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEW_ROOT "/root-disk"
#define DATA_BEFORE_ROOT "/data-disk"
#define DISK_OPTIONS "discard,noinit_itable,no_prefetch_block_bitmaps"
#define CLOCK_TOLERANCE_US 250000
#define REAP_WAIT_MS 1000
#define EXT4_BLOCK_SIZE 4096
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

static const char *const disk_folders[] = {WIRE_GUEST_DATA, "/"};
static const char *const carried_mounts[] = {"/dev", "/proc", "/sys", "/run", "/tmp"};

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

static bool mount_disks(void)
{
    return guest_mount("/dev/vda", NEW_ROOT, "ext4", MS_NOATIME, DISK_OPTIONS) &&
           guest_mount("/dev/vdb", DATA_BEFORE_ROOT, "ext4", MS_NOATIME, DISK_OPTIONS);
}

/* Returns @fields if all went well. */
static void *prepare_without_disks(void *fields)
{
    if (!setup_reseed(wire_fields_get(*(WireFields *)fields, "seed")) || !share_mount_top())
        return NULL;
    rehearse_command();
    return fields;
}

static bool prepare_side_by_side(WireFields fields)
{
    pthread_t beside;
    if ((errno = pthread_create(&beside, NULL, prepare_without_disks, &fields)))
        return guest_fail("cannot start a thread");
    bool are_mounted = mount_disks();
    void *is_prepared = NULL;
    pthread_join(beside, &is_prepared);
    return are_mounted && is_prepared;
}

static bool enter_root_disk(void)
{
    for (size_t i = 0; i < COUNT_OF(carried_mounts); i++) {
        scoped_memory char *target = guest_format(NEW_ROOT "%s", carried_mounts[i]);
        if (!guest_mount(carried_mounts[i], target, NULL, MS_MOVE, NULL))
            return false;
    }
    if (!guest_mount(DATA_BEFORE_ROOT, NEW_ROOT WIRE_GUEST_DATA, NULL, MS_MOVE, NULL))
        return false;
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return guest_fail("cannot enter the system disk");
    rehearse_image_program();
    return true;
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
    offer_user_files(fields);
    for (const char *file; (file = wire_fields_next(&fields, "file"));) {
        int path_length = (int)strcspn(file, "\n");
        scoped_memory char *path = guest_format("%.*s", path_length, file);
        if (file[path_length] && !guest_update_file(path, file + path_length + 1, 0644))
            return false;
    }
    return true;
}

/* The host may have made the disk larger. If this fails the next start tries again. */
static bool grow_data_disk(WireFields fields)
{
    uint64_t blocks = (uint64_t)wire_fields_number(fields, "grow-data-to") / EXT4_BLOCK_SIZE;
    scoped_fd fd = blocks ? open(WIRE_GUEST_DATA, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd >= 0 && ioctl(fd, EXT4_IOC_RESIZE_FS, &blocks) < 0)
        perror("vmctl-guest: cannot grow the data disk");
    return true;
}

bool setup_machine(WireFields fields)
{
    return prepare_side_by_side(fields) && enter_root_disk() && grow_data_disk(fields) &&
           git_watch_start() && identity_apply(fields) && share_mount_all(fields) &&
           setup_files(fields) && init_system_start(fields);
}

bool setup_woken_machine(WireFields fields)
{
    return setup_reseed(wire_fields_get(fields, "seed")) && identity_name_machine(fields) &&
           share_mount_all(fields) && setup_files(fields);
}

void setup_flush_disks(void)
{
    for (size_t i = 0; i < COUNT_OF(disk_folders); i++) {
        scoped_fd fd = open(disk_folders[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        syncfs(fd);
    }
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
    for (size_t i = 0; i < COUNT_OF(disk_folders); i++) {
        if (mount(NULL, disk_folders[i], NULL, MS_REMOUNT | MS_RDONLY, NULL) < 0)
            setup_flush_disks();
    }
    reboot(RB_POWER_OFF);
}
