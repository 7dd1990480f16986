#include "share/beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int beneath_open(int top, const char *path, int flags, mode_t mode)
{
    struct open_how how = {.flags = (guint64)(flags | O_CLOEXEC),
                           .mode = mode,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, top, *path ? path : ".", &how, sizeof how);
}

static int make_folders(int top, const char *path, mode_t mode)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    auto_fd folder = beneath_open(top, "", O_PATH | O_DIRECTORY, 0);
    for (GStrv name = names; *name && folder >= 0; name++) {
        auto_fd above = g_steal_fd(&folder);
        if (mkdirat(above, *name, mode) == 0 || errno == EEXIST)
            folder = beneath_open(above, *name, O_PATH | O_DIRECTORY, 0);
    }
    return g_steal_fd(&folder);
}

int beneath_open_parent(int top, const char *path, mode_t make_mode)
{
    const char *slash = strrchr(path, '/');
    g_autofree char *parent = g_strndup(path, slash ? slash - path : 0);
    int folder = beneath_open(top, parent, O_PATH | O_DIRECTORY, 0);
    if (folder < 0 && errno == ENOENT && make_mode)
        return make_folders(top, parent, make_mode);
    return folder;
}

gboolean beneath_means_gone(int failure)
{
    return failure == ENOENT || failure == ENOTDIR || failure == ELOOP;
}

const char *beneath_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

DIR *beneath_open_listing(int top, const char *path)
{
    auto_fd folder = beneath_open(top, path, O_RDONLY | O_DIRECTORY, 0);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (listing)
        g_steal_fd(&folder);
    return listing;
}

struct dirent *beneath_next_entry(DIR *listing)
{
    struct dirent *entry;
    do {
        errno = 0;
        entry = readdir(listing);
    } while (entry && (g_str_equal(entry->d_name, ".") || g_str_equal(entry->d_name, "..")));
    return entry;
}

gint64 beneath_copy(int from, gint64 offset, int to, gint64 length)
{
    off_t position = offset;
    while (position - offset < length) {
        ssize_t count = sendfile(to, from, &position, (size_t)(length - (position - offset)));
        if (count < 0)
            return -1;
        if (count == 0)
            break;
    }
    return position - offset;
}

static gboolean has_entry(int folder, const char *name, const char *new_name)
{
    struct stat status;
    return (new_name && g_ascii_strcasecmp(name, new_name) == 0) ||
           fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

gboolean beneath_is_git_folder(int folder, const char *new_name)
{
    return has_entry(folder, "HEAD", new_name) &&
           (has_entry(folder, "commondir", new_name) ||
            (has_entry(folder, "objects", new_name) && has_entry(folder, "refs", new_name)));
}
