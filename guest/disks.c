#include "guest/disks.h"

#include "guest/git-watch.h"
#include "guest/rehearsal.h"
#include "guest/support.h"
#include "wire/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#define NEW_ROOT "/root-disk"
#define DISK_OPTIONS "discard,noinit_itable,no_prefetch_block_bitmaps"
#define EXT4_BLOCK_SIZE 4096
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

static const char *const disk_folders[] = {WIRE_GUEST_DATA, "/"};
static const char *const carried_mounts[] = {"/dev", "/proc", "/sys",
                                             "/run", "/tmp",  WIRE_GUEST_DATA};

static sem_t are_wanted, were_tried, root_is_entered;
static bool are_mounted, are_entered;

static void await(sem_t *event)
{
    while (sem_wait(event) < 0)
        continue;
}

static void *mount_when_wanted(void *unused)
{
    await(&are_wanted);
    are_mounted = guest_mount("/dev/vda", NEW_ROOT, "ext4", MS_NOATIME, DISK_OPTIONS) &&
                  guest_mount("/dev/vdb", WIRE_GUEST_DATA, "ext4", MS_NOATIME, DISK_OPTIONS) &&
                  git_watch_start();
    sem_post(&were_tried);
    await(&root_is_entered);
    rehearse_image_program();
    /* Ending a thread is more code that an emulator would have to translate. */
    pause();
    return NULL;
}

bool disks_prepare(void)
{
    sem_init(&are_wanted, 0, 0);
    sem_init(&were_tried, 0, 0);
    sem_init(&root_is_entered, 0, 0);
    return guest_make_folders(NEW_ROOT, 0, 0) && guest_make_folders(WIRE_GUEST_DATA, 0, 0) &&
           guest_start_thread(mount_when_wanted);
}

void disks_begin_mounting(void)
{
    sem_post(&are_wanted);
}

bool disks_enter(void)
{
    await(&were_tried);
    if (!are_mounted)
        return false;
    for (size_t i = 0; i < COUNT_OF(carried_mounts); i++) {
        scoped_memory char *target = guest_format(NEW_ROOT "%s", carried_mounts[i]);
        if (!guest_mount(carried_mounts[i], target, NULL, MS_MOVE, NULL))
            return false;
    }
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return guest_fail("cannot enter the system disk");
    are_entered = true;
    sem_post(&root_is_entered);
    return true;
}

bool disks_are_entered(void)
{
    return are_entered;
}

void disks_grow_data(uint64_t bytes)
{
    uint64_t blocks = bytes / EXT4_BLOCK_SIZE;
    scoped_fd fd = open(WIRE_GUEST_DATA, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (ioctl(fd, EXT4_IOC_RESIZE_FS, &blocks) < 0)
        perror("vmctl-guest: cannot grow the data disk");
}

void disks_flush(void)
{
    for (size_t i = 0; i < COUNT_OF(disk_folders); i++) {
        scoped_fd fd = open(disk_folders[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        syncfs(fd);
    }
}

void disks_make_read_only(void)
{
    for (size_t i = 0; i < COUNT_OF(disk_folders); i++) {
        if (mount(NULL, disk_folders[i], NULL, MS_REMOUNT | MS_RDONLY, NULL) < 0)
            disks_flush();
    }
}
