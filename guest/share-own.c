#include "guest/share-own.h"

#include "guest/identity.h"
#include "guest/support.h"
#include "wire/share-replay.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define STORE WIRE_GUEST_DATA "/guest-only"
#define PATH_ATTRIBUTE "trusted.vmctl.path"

typedef struct {
    char folder[sizeof STORE + NAME_MAX + 1];
    char path[PATH_MAX];
    ino_t inode;
} Stored;

static void close_listing(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

#define scoped_listing __attribute__((cleanup(close_listing))) DIR *

static bool read_path(const char *folder, char *path)
{
    ssize_t length = lgetxattr(folder, PATH_ATTRIBUTE, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    return length > 0;
}

static bool write_path(const char *folder, const char *path)
{
    return lsetxattr(folder, PATH_ATTRIBUTE, path, strlen(path), 0) == 0;
}

static bool next_stored(DIR *listing, Stored *stored)
{
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        snprintf(stored->folder, sizeof stored->folder, STORE "/%s", entry->d_name);
        stored->inode = entry->d_ino;
        if (entry->d_name[0] != '.' && read_path(stored->folder, stored->path))
            return true;
    }
    return false;
}

static bool is_on_share(int folder)
{
    struct statfs system;
    return fstatfs(folder, &system) == 0 && system.f_type == FUSE_SUPER_MAGIC;
}

static bool make_mount_point(int parent, const char *name)
{
    if (!is_on_share(parent))
        return false;
    gid_t gid = (gid_t)setfsgid(SHARE_GID_MOUNT_POINT);
    bool is_made = mkdirat(parent, name, 0755) == 0;
    setfsgid(gid);
    return is_made;
}

static bool bind_folder(const char *folder, int parent, const char *name)
{
    scoped_fd tree = open_tree(AT_FDCWD, folder, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return move_mount(tree, "", parent, name, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

static bool find_or_store(const char *path, mode_t mode, Stored *stored)
{
    scoped_listing listing = opendir(STORE);
    while (next_stored(listing, stored)) {
        if (strcmp(stored->path, path) == 0)
            return true;
    }
    mkdir(STORE, 0700);
    snprintf(stored->folder, sizeof stored->folder, STORE "/XXXXXX");
    return mkdtemp(stored->folder) && chown(stored->folder, guest_user.uid, guest_user.gid) == 0 &&
           chmod(stored->folder, mode & 0755) == 0 && write_path(stored->folder, path);
}

static char *path_through_proc(int parent, const char *name)
{
    return guest_format("/proc/self/fd/%d/%s", parent, name);
}

bool share_own_make(int parent, const char *name, mode_t mode)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 || !make_mount_point(parent, name))
        return false;
    /* If this fails, as it does for a container's mounts, the mount point serves by itself. */
    scoped_memory char *by_descriptor = path_through_proc(parent, name);
    scoped_memory char *path = realpath(by_descriptor, NULL);
    Stored stored;
    share_own_record_paths();
    if (path && find_or_store(path, mode, &stored) && !bind_folder(stored.folder, parent, name))
        rmdir(stored.folder);
    return true;
}

static bool read_mount_root(int parent, const char *name, struct statx *status)
{
    return statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_INO, status) == 0 &&
           (status->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

bool share_own_is_mounted(int parent, const char *name)
{
    struct statx status;
    char path[PATH_MAX];
    scoped_memory char *folder = path_through_proc(parent, name);
    return read_mount_root(parent, name, &status) && read_path(folder, path);
}

int share_own_remove(int parent, const char *name)
{
    struct statx status;
    Stored stored;
    scoped_memory char *folder = path_through_proc(parent, name);
    scoped_listing listing = read_mount_root(parent, name, &status) ? opendir(STORE) : NULL;
    while (next_stored(listing, &stored)) {
        if (stored.inode == status.stx_ino)
            return rmdir(stored.folder) < 0 || umount2(folder, MNT_DETACH) < 0 ? errno : 0;
    }
    return EBUSY;
}

void share_own_record_paths(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct mntent mount;
    char line[2 * PATH_MAX];
    char path[PATH_MAX];
    while (mounts && getmntent_r(mounts, &mount, line, sizeof line)) {
        if (strcmp(mount.mnt_type, "ext4") == 0 && read_path(mount.mnt_dir, path) &&
            strcmp(path, mount.mnt_dir) != 0)
            write_path(mount.mnt_dir, mount.mnt_dir);
    }
    if (mounts)
        endmntent(mounts);
}

void share_own_mount_all(void)
{
    Stored stored;
    scoped_listing listing = opendir(STORE);
    while (next_stored(listing, &stored)) {
        char *slash = strrchr(stored.path, '/');
        if (!slash)
            continue;
        *slash = '\0';
        struct statx status;
        scoped_fd parent = open(stored.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (parent >= 0 && !read_mount_root(parent, slash + 1, &status) &&
            make_mount_point(parent, slash + 1))
            bind_folder(stored.folder, parent, slash + 1);
    }
}
