/* Repeats the host's changes on the share, so that the kernel refreshes its caches and wakes
 * watchers. wire/share-replay.h says how this works. A step that fails has been overtaken by
 * another change, which has a step of its own, so no result is checked. */
#include "wire/share-replay.h"

#include "guest/applets.h"
#include "guest/share-mount.h"
#include "guest/share-own.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Outside the file server's tree a step would really happen. */
static int open_folder(int shares, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    return (int)syscall(SYS_openat2, shares, path, &how, sizeof how);
}

/* Setting only the time of modification fires IN_MODIFY, and closing fires IN_CLOSE_WRITE. */
static void modify(int folder, const char *name)
{
    scoped_fd file = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct timespec times[] = {{0, UTIME_OMIT}, {0, UTIME_NOW}};
    if (file < 0 || futimens(file, times) < 0)
        utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
}

static int perform(ReplayStep step, int folder, const char *name)
{
    struct statx status;
    switch (step) {
    case REPLAY_CREATE_FILE:
        setfsgid(REPLAY_GID_CREATE);
        return mknodat(folder, name, S_IFREG, 0);
    case REPLAY_CREATE_FOLDER:
        setfsgid(REPLAY_GID_CREATE);
        return mkdirat(folder, name, 0);
    case REPLAY_CREATE_LINK:
        setfsgid(REPLAY_GID_CREATE);
        return symlinkat(".", folder, name);
    case REPLAY_REMOVE:
        setfsgid(REPLAY_GID_REMOVE);
        return unlinkat(folder, name, 0) < 0 && errno == EISDIR
                   ? unlinkat(folder, name, AT_REMOVEDIR)
                   : 0;
    case REPLAY_MODIFY:
        modify(folder, name);
        return 0;
    case REPLAY_ATTRIBUTES:
        return utimensat(folder, name, NULL, AT_SYMLINK_NOFOLLOW);
    default:
        return statx(folder, name, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_MTIME, &status);
    }
}

static void replay(ReplayStep step, int shares, char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    setfsgid(REPLAY_GID_TOUCH);
    scoped_fd folder = open_folder(shares, slash ? path : ".");
    if (folder >= 0)
        perform(step, folder, slash ? slash + 1 : path);
    setfsgid(0);
}

int applet_share_replay(int argc, char **argv)
{
    scoped_fd shares = open(WIRE_GUEST_SHARES, O_PATH | O_DIRECTORY | O_CLOEXEC);
    scoped_memory char *line = NULL;
    size_t capacity = 0;
    bool has_new_folders = false;
    while (shares >= 0 && getdelim(&line, &capacity, '\0', stdin) > 0) {
        ReplayStep step = (ReplayStep)line[0];
        has_new_folders |= step == REPLAY_CREATE_FOLDER || step == REPLAY_FORGET_ALL;
        if (step == REPLAY_FORGET_ALL) {
            /* Remounting drops the unused names of this file system alone. */
            mount(NULL, WIRE_GUEST_SHARES, NULL, MS_REMOUNT | SHARE_MOUNT_FLAGS, NULL);
        } else if (step != REPLAY_END) {
            replay(step, shares, line + 1);
        } else {
            /* A folder that comes back, as on a change of branch, gets its node_modules back. */
            if (has_new_folders)
                share_own_mount_all();
            has_new_folders = false;
            if (!wire_write_all(STDOUT_FILENO, "\n", 1))
                break;
        }
    }
    return 0;
}
