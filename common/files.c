#include "common/files.h"

#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <unistd.h>

void fd_clear(int *fd)
{
    int number = errno;
    if (*fd >= 0)
        close(g_steal_fd(fd));
    errno = number;
}

gint64 deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? -1 : g_get_monotonic_time() + timeout_ms * G_TIME_SPAN_MILLISECOND;
}

gboolean fd_wait(int fd, short events, gint64 deadline)
{
    for (;;) {
        gint64 left = deadline < 0 ? -1 : MAX(0, (deadline - g_get_monotonic_time() + 999) / 1000);
        int ready = poll(&(struct pollfd){.fd = fd, .events = events}, 1, (int)left);
        if (ready == 0)
            errno = ETIMEDOUT;
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
    }
}

gboolean fd_write_all(int fd, const void *bytes, gsize length)
{
    for (gsize done = 0; done < length;) {
        ssize_t count = write(fd, (const char *)bytes + done, length - done);
        if (count >= 0)
            done += (gsize)count;
        else if (errno != EINTR && (errno != EAGAIN || !fd_wait(fd, POLLOUT, -1)))
            return FALSE;
    }
    return TRUE;
}

int fd_new_capped(gsize size, GError **error)
{
    auto_fd fd = memfd_create("capped", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) == 0)
        return g_steal_fd(&fd);
    error_errno(error, "cannot make a buffer");
    return -1;
}

static char *read_with_flags(const char *path, int flags, gsize limit, gsize *length,
                             GError **error)
{
    /* O_NONBLOCK: a FIFO planted at the path must not hang us. */
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags);
    g_autoptr(GString) content = g_string_new(NULL);
    char chunk[16384];
    ssize_t count = -1;
    while (fd >= 0 && content->len <= limit && (count = read(fd, chunk, sizeof chunk)) > 0)
        g_string_append_len(content, chunk, count);
    if (count < 0) {
        error_errno(error, "cannot read %s", path);
        return NULL;
    }
    if (content->len > limit) {
        error_set(error, VMCTL_ERROR_INVALID, "%s is over the limit of %zu bytes; make it smaller",
                  path, limit);
        return NULL;
    }
    if (length)
        *length = content->len;
    return g_string_free(g_steal_pointer(&content), FALSE);
}

char *file_read(const char *path, gsize limit, gsize *length, GError **error)
{
    return read_with_flags(path, 0, limit, length, error);
}

char *file_read_unless_link(const char *path, gsize limit, gsize *length)
{
    return read_with_flags(path, O_NOFOLLOW, limit, length, NULL);
}

static gboolean replace(const char *path, const void *bytes, gsize length, gboolean durable,
                        GError **error)
{
    g_autofree char *temporary = g_strconcat(path, ".tmp-XXXXXX", NULL);
    auto_fd fd = mkostemp(temporary, O_CLOEXEC);
    if (fd >= 0 && fd_write_all(fd, bytes, length) && (!durable || fsync(fd) == 0) &&
        rename(temporary, path) == 0)
        return TRUE;
    error_errno(error, "cannot write %s", path);
    if (fd >= 0)
        unlink(temporary);
    return FALSE;
}

gboolean file_replace(const char *path, const void *bytes, gsize length, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    if (!replace(path, bytes, length, TRUE, error))
        return FALSE;
    /* It has taken effect. Told of a failure, callers would delete what the new file refers to. */
    file_sync(folder, NULL);
    return TRUE;
}

gboolean file_replace_volatile(const char *path, const void *bytes, gsize length, GError **error)
{
    return replace(path, bytes, length, FALSE, error);
}

gboolean file_write_setting(const char *path, const char *text)
{
    auto_fd fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && fd_write_all(fd, text, strlen(text));
}

gboolean file_sync(const char *path, GError **error)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    return (fd >= 0 && fsync(fd) == 0) || error_errno(error, "cannot write %s to disk", path);
}

int file_lock(const char *path, gboolean wait, GError **error)
{
    auto_fd fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct flock whole = {.l_type = F_WRLCK};
    if (fd >= 0 && TEMP_FAILURE_RETRY(fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &whole)) == 0)
        return g_steal_fd(&fd);
    error_errno(error, "cannot lock %s", path);
    return -1;
}

gboolean file_is_locked(const char *path)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock whole = {.l_type = F_WRLCK};
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

gboolean folder_make(const char *path, GError **error)
{
    return g_mkdir_with_parents(path, 0700) == 0 || error_errno(error, "cannot create %s", path);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

static FTS *walk(const char *path)
{
    return fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
}

static gboolean remove_entry(int parent, const char *name, const dev_t *device);

/* NOLINTNEXTLINE(misc-no-recursion): the limit on descriptors bounds it. */
static gboolean empty_folder(int folder, const struct stat *status)
{
    if ((status->st_mode & S_IRWXU) != S_IRWXU) {
        g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", folder);
        chmod(path, S_IRWXU);
    }
    struct dirent **entries;
    int count = scandirat(folder, ".", &entries, NULL, NULL);
    gboolean is_empty = count >= 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (is_empty && !g_str_equal(name, ".") && !g_str_equal(name, ".."))
            is_empty = remove_entry(folder, name, &status->st_dev);
        free(entries[i]);
    }
    if (count >= 0)
        free((void *)entries);
    return is_empty;
}

/* Goes by descriptors, so that a folder which is swapped for a link meanwhile leads nowhere. Stays
 * on @device unless that is NULL, and sets errno on failure. NOLINTNEXTLINE(misc-no-recursion) */
static gboolean remove_entry(int parent, const char *name, const dev_t *device)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return TRUE;
    int number = errno;
    auto_fd folder = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (folder < 0 || fstat(folder, &status) < 0) {
        errno = errno == ENOTDIR ? number : errno;
        return errno == ENOENT;
    }
    if ((!device || status.st_dev == *device) && !empty_folder(folder, &status))
        return FALSE;
    return unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

gboolean folder_remove_tree(const char *path, GError **error)
{
    return remove_entry(AT_FDCWD, path, NULL) || error_errno(error, "cannot remove %s", path);
}

gboolean folder_sync_tree(const char *path, GError **error)
{
    /* Past a few files, one flush of the whole file system is quicker than one for each. */
    enum { FEW = 16 };
    g_autofree char *above = g_path_get_dirname(path);
    g_autoptr(FTS) tree = walk(path);
    int count = 0;
    for (FTSENT *entry; tree && count < FEW && (entry = fts_read(tree));) {
        if ((entry->fts_info == FTS_F || entry->fts_info == FTS_D) && ++count < FEW &&
            !file_sync(entry->fts_path, NULL))
            count = FEW;
    }
    if (tree && count < FEW)
        return file_sync(above, error);
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    return (fd >= 0 && syncfs(fd) == 0) || error_errno(error, "cannot write %s to disk", path);
}

GStrv folder_list(const char *path)
{
    GPtrArray *names = g_ptr_array_new();
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    for (const char *name; folder && (name = g_dir_read_name(folder));)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, text_compare);
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, FALSE);
}

guint64 path_disk_usage(const char *path)
{
    guint64 bytes = 0;
    g_autoptr(FTS) tree = walk(path);
    for (FTSENT *entry; tree && (entry = fts_read(tree));) {
        if (entry->fts_info == FTS_F || entry->fts_info == FTS_D)
            bytes += (guint64)entry->fts_statp->st_blocks * 512;
    }
    return bytes;
}

guint64 path_free_space(const char *path)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 ? (guint64)status.f_bavail * status.f_frsize : 0;
}

gboolean path_is_within(const char *path, const char *folder)
{
    gsize length = g_str_equal(folder, "/") ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* sun_path holds 108 bytes, so the folder is named by a descriptor, which is returned. */
static int short_address(const char *path, struct sockaddr_un *address)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    g_snprintf(address->sun_path, sizeof address->sun_path, "/proc/self/fd/%d/%s", fd, name);
    return fd;
}

int socket_listen(const char *path, GError **error)
{
    struct sockaddr_un address;
    auto_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    auto_fd folder = short_address(path, &address);
    if (fd >= 0 && folder >= 0 && (unlink(path) == 0 || errno == ENOENT) &&
        bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0)
        return g_steal_fd(&fd);
    error_errno(error, "cannot listen on %s", path);
    return -1;
}

int socket_connect(const char *path, GError **error)
{
    struct sockaddr_un address;
    auto_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    auto_fd folder = short_address(path, &address);
    if (fd >= 0 && folder >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return g_steal_fd(&fd);
    if (errno == ENOENT)
        errno = ECONNREFUSED;
    error_errno(error, "cannot connect to %s", path);
    return -1;
}

gboolean socket_pair(int *one, int *other, GError **error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot make a socket pair");
    *one = pair[0];
    *other = pair[1];
    return TRUE;
}
