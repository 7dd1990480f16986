#include "core/bounded-log.h"

#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define OLD_SUFFIX ".old"

struct BoundedLog {
    char *path;
    int fd;
    gsize size;
};

static void open_file(BoundedLog *log)
{
    log->fd = open(log->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    log->size = log->fd >= 0 ? (gsize)lseek(log->fd, 0, SEEK_END) : 0;
}

BoundedLog *bounded_log_open(const char *path)
{
    BoundedLog *log = g_new0(BoundedLog, 1);
    log->path = g_strdup(path);
    open_file(log);
    return log;
}

void bounded_log_write(BoundedLog *log, const void *bytes, gsize length)
{
    if (log->size >= BOUNDED_LOG_LIMIT) {
        g_autofree char *old = g_strconcat(log->path, OLD_SUFFIX, NULL);
        if (rename(log->path, old) < 0)
            return;
        fd_clear(&log->fd);
        open_file(log);
    }
    fd_write_all(log->fd, bytes, length);
    log->size += length;
}

void bounded_log_free(BoundedLog *log)
{
    fd_clear(&log->fd);
    g_free(log->path);
    g_free(log);
}

static char *read_half(const char *path)
{
    gsize length;
    g_autofree char *raw = file_read(path, 2 * BOUNDED_LOG_LIMIT, &length, NULL);
    return raw ? text_sanitize_lines(raw, length) : NULL;
}

char *bounded_log_read(const char *path)
{
    g_autofree char *old_path = g_strconcat(path, OLD_SUFFIX, NULL);
    g_autofree char *older = read_half(old_path);
    g_autofree char *newer = read_half(path);
    return newer ? g_strconcat(older ? older : "", newer, NULL) : NULL;
}

void bounded_log_remove(const char *path)
{
    g_autofree char *old = g_strconcat(path, OLD_SUFFIX, NULL);
    unlink(old);
    unlink(path);
}
