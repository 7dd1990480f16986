#include "guest/share-mount.h"

#include "guest/identity.h"
#include "guest/support.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#define SHARES "/run/vmctl/shares"
#define OVERLAYS WIRE_GUEST_DATA "/overlays"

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
    scoped_memory char *source = guest_format(SHARES "/%s", name);
    if (!guest_make_folders(path, guest_user.uid, guest_user.gid))
        return false;
    return strcmp(mode, "overlay") == 0 ? mount_overlay(name, source, path)
                                        : guest_mount(source, path, NULL, MS_BIND, NULL);
}

bool share_mount_all(WireFields fields)
{
    static bool is_mounted;
    if (!is_mounted && !guest_mount("vmctl", SHARES, "virtiofs", MS_NOSUID | MS_NODEV, NULL))
        return false;
    is_mounted = true;
    for (const char *field; (field = wire_fields_next(&fields, "share"));) {
        if (!mount_share(field))
            return false;
    }
    return true;
}
