#include "guest/share-mount.h"

#include "guest/identity.h"
#include "guest/share-own.h"
#include "guest/share-trap.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define OVERLAYS WIRE_GUEST_DATA "/overlays"

static bool has_looked;    /* at the top, so the kernel may have cached what is there */
static WireBuffer mounted; /* the "share" fields that are in force */

/* A field's path follows its second space. */
static const char *path_of(const char *share)
{
    const char *space = strchr(share, ' ');
    space = space ? strchr(space + 1, ' ') : NULL;
    return space ? space + 1 : "";
}

static bool mount_overlay(const char *name, const char *source, const char *path)
{
    scoped_memory char *upper = guest_format(OVERLAYS "/%s/upper", name);
    scoped_memory char *work = guest_format(OVERLAYS "/%s/work", name);
    scoped_memory char *options =
        guest_format("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on", source, upper, work);
    return guest_make_folders(upper, guest_user.uid, guest_user.gid) &&
           guest_make_folders(work, 0, 0) && guest_mount("overlay", path, "overlay", 0, options);
}

static bool mount_share(const char *share)
{
    char name[64];
    char mode[16];
    errno = EINVAL;
    if (sscanf(share, "%63s %15s", name, mode) != 2)
        return guest_fail("cannot read a share");
    const char *path = path_of(share);
    scoped_memory char *source = guest_format(WIRE_GUEST_SHARES "/%s", name);
    if (!guest_make_folders(path, guest_user.uid, guest_user.gid))
        return false;
    /* The name may be cached from an earlier share; trying to make it has it looked up again. */
    if (has_looked)
        mkdir(source, 0);
    if (strcmp(mode, "overlay") == 0)
        return mount_overlay(name, source, path);
    /* The file server refuses writes anyway; this lets programs see that beforehand. */
    unsigned long read_only = MS_REMOUNT | MS_BIND | MS_RDONLY | SHARE_MOUNT_FLAGS;
    return guest_mount(source, path, NULL, MS_BIND, NULL) &&
           (strcmp(mode, "read-only") != 0 || guest_mount(NULL, path, NULL, read_only, NULL));
}

/* The mount point goes too, unless it is a folder of another share's. */
static void unmount_share(const char *path)
{
    struct statfs system;
    if (umount2(path, MNT_DETACH) == 0 && statfs(path, &system) == 0 &&
        system.f_type == EXT4_SUPER_MAGIC)
        rmdir(path);
}

/* Asks the file server, which may have dropped the share and taken up another of its name. */
static bool is_live_mount(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_MTIME, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static bool has_share(WireFields fields, const char *wanted)
{
    const char *share;
    while ((share = wire_fields_next(&fields, "share")) && strcmp(share, wanted) != 0)
        continue;
    return share != NULL;
}

/* Whether @path is, or lies beneath, the path of one of the shares. */
static bool is_within(WireFields fields, const char *path)
{
    for (const char *share; (share = wire_fields_next(&fields, "share"));) {
        size_t length = strlen(path_of(share));
        if (strncmp(path, path_of(share), length) == 0 && (!path[length] || path[length] == '/'))
            return true;
    }
    return false;
}

/* The shares that come or go. Those beneath them must be mounted anew; no other is touched. */
static void find_changes(WireFields wanted, WireBuffer *changes)
{
    WireFields rest = wire_fields_of(&mounted);
    for (const char *share; (share = wire_fields_next(&rest, "share"));) {
        if (!has_share(wanted, share) || !is_live_mount(path_of(share)))
            wire_fields_add(changes, "share", "%s", share);
    }
    for (const char *share; (share = wire_fields_next(&wanted, "share"));) {
        if (!has_share(wire_fields_of(&mounted), share))
            wire_fields_add(changes, "share", "%s", share);
    }
}

static void unmount_changed(WireFields changes)
{
    scoped_memory const char **shares = wire_fields_list(wire_fields_of(&mounted), "share");
    size_t count = 0;
    while (shares[count])
        count++;
    while (count-- > 0) {
        if (is_within(changes, path_of(shares[count])))
            unmount_share(path_of(shares[count]));
    }
}

bool share_mount_top(void)
{
    return guest_mount("vmctl", WIRE_GUEST_SHARES, "virtiofs", SHARE_MOUNT_FLAGS, NULL);
}

bool share_mount_all(WireFields fields)
{
    share_trap_configure(fields);

    WireBuffer changes = {0};
    find_changes(fields, &changes);
    unmount_changed(wire_fields_of(&changes));
    wire_buffer_clear(&mounted);
    bool is_complete = true;
    for (const char *share; (share = wire_fields_next(&fields, "share"));) {
        if (!is_within(wire_fields_of(&changes), path_of(share)) || mount_share(share))
            wire_fields_add(&mounted, "share", "%s", share);
        else
            is_complete = false;
    }
    wire_buffer_clear(&changes);

    share_own_mount_all();
    /* This refreshes the cached list of shares. */
    if (has_looked)
        is_live_mount(WIRE_GUEST_SHARES);
    has_looked = true;
    return is_complete;
}
