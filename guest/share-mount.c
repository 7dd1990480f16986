#include "guest/share-mount.h"

#include "guest/identity.h"
#include "guest/share-own.h"
#include "guest/share-trap.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define OVERLAYS WIRE_GUEST_DATA "/overlays"

static bool is_mounted;

static bool mount_overlay(const char *name, const char *source, const char *path)
{
    scoped_memory char *upper = guest_format(OVERLAYS "/%s/upper", name);
    scoped_memory char *work = guest_format(OVERLAYS "/%s/work", name);
    scoped_memory char *options =
        guest_format("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on", source, upper, work);
    return guest_make_folders(upper, guest_user.uid, guest_user.gid) &&
           guest_make_folders(work, 0, 0) && guest_mount("overlay", path, "overlay", 0, options);
}

static bool mount_share(const char *field)
{
    char name[64];
    char mode[16];
    int path_offset = 0;
    errno = EINVAL;
    if (sscanf(field, "%63s %15s %n", name, mode, &path_offset) != 2)
        return guest_fail("cannot read a share");
    const char *path = field + path_offset;
    scoped_memory char *source = guest_format(SHARE_MOUNT_TOP "/%s", name);
    if (!guest_make_folders(path, guest_user.uid, guest_user.gid))
        return false;
    /* The name may be cached from an earlier share; trying to make it has it looked up again. */
    if (is_mounted)
        mkdir(source, 0);
    if (strcmp(mode, "overlay") == 0)
        return mount_overlay(name, source, path);
    /* The file server refuses writes anyway; this lets programs see that beforehand. */
    return guest_mount(source, path, NULL, MS_BIND, NULL) &&
           (strcmp(mode, "read-only") != 0 ||
            guest_mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | SHARE_MOUNT_FLAGS,
                        NULL));
}

/* The mount point goes too, unless it is a folder of another share's. */
static void unmount_share(const char *path)
{
    struct statfs system;
    if (umount2(path, MNT_DETACH) == 0 && statfs(path, &system) == 0 &&
        system.f_type == EXT4_SUPER_MAGIC)
        rmdir(path);
}

bool share_mount_all(WireFields fields)
{
    if (!is_mounted && !guest_mount("vmctl", SHARE_MOUNT_TOP, "virtiofs", SHARE_MOUNT_FLAGS, NULL))
        return false;
    share_trap_configure(fields);

    WireFields rest = fields;
    for (const char *path; (path = wire_fields_next(&rest, "unshare"));)
        unmount_share(path);
    bool is_complete = true;
    for (const char *field; (field = wire_fields_next(&fields, "share"));)
        is_complete &= mount_share(field);
    share_own_mount_all();
    struct statx top;
    if (is_mounted)
        statx(AT_FDCWD, SHARE_MOUNT_TOP, AT_STATX_FORCE_SYNC, STATX_MTIME, &top);
    is_mounted = true;
    return is_complete;
}
