#include "guest/support.h"

#include "wire/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char failure[1024];

bool guest_fail(const char *format, ...)
{
    int number = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    size_t length = strlen(failure);
    snprintf(failure + length, sizeof failure - length, ": %s", strerror(number));
    errno = number;
    return false;
}

const char *guest_failure(void)
{
    return failure;
}

void guest_close(int *fd)
{
    int number = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = number;
}

void guest_free(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}

char *guest_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    return text;
}

char *guest_read_file(const char *path)
{
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    WireBuffer content = {0};
    ssize_t count = -1;
    while (fd >= 0 && (count = wire_buffer_read(&content, fd, 4096)) > 0)
        continue;
    if (count < 0) {
        guest_fail("cannot read %s", path);
        wire_buffer_clear(&content);
        return NULL;
    }
    wire_buffer_append(&content, "", 1);
    return content.bytes;
}

bool guest_set(const char *path, const char *value)
{
    scoped_fd fd = open(path, O_WRONLY | O_CLOEXEC);
    return (fd >= 0 && wire_write_all(fd, value, strlen(value))) ||
           guest_fail("cannot set %s", path);
}

static bool make_parent(const char *path, uid_t uid, gid_t gid)
{
    const char *slash = strrchr(path, '/');
    scoped_memory char *parent = guest_format("%.*s", slash ? (int)(slash - path) : 0, path);
    return *parent && guest_make_folders(parent, uid, gid);
}

bool guest_make_folders(const char *path, uid_t uid, gid_t gid)
{
    /* Quicker than a mkdir() that fails, which would go through the share's trap. */
    if (access(path, F_OK) == 0)
        return true;
    if (mkdir(path, 0755) == 0 ||
        (errno == ENOENT && make_parent(path, uid, gid) && mkdir(path, 0755) == 0))
        return uid == 0 || chown(path, uid, gid) == 0 || guest_fail("cannot hand over %s", path);
    return errno == EEXIST || guest_fail("cannot create %s", path);
}

bool guest_update_file(const char *path, const char *content, mode_t mode)
{
    scoped_memory char *old = guest_read_file(path);
    if (old && strcmp(old, content) == 0)
        return true;

    /* A new file in memory has no reader and outlives no crash, so it is spared the rename. */
    bool is_direct = !old && strncmp(path, "/run/", strlen("/run/")) == 0;
    scoped_memory char *temporary = guest_format("%s%s", path, is_direct ? "" : "~");
    const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
    scoped_fd fd = open(temporary, flags, mode);
    if (fd < 0 && errno == ENOENT && make_parent(path, 0, 0))
        fd = open(temporary, flags, mode);
    return (fd >= 0 && wire_write_all(fd, content, strlen(content)) &&
            (is_direct || rename(temporary, path) == 0)) ||
           guest_fail("cannot write %s", path);
}

bool guest_mount(const char *source, const char *target, const char *type, unsigned long flags,
                 const char *options)
{
    return mount(source, target, type, flags, options) == 0 ||
           (errno == ENOENT && guest_make_folders(target, 0, 0) &&
            mount(source, target, type, flags, options) == 0) ||
           guest_fail("cannot mount %s on %s", source, target);
}

long long guest_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

bool guest_start_thread(void *(*run)(void *unused))
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    errno = pthread_create(&thread, &attributes, run, NULL);
    pthread_attr_destroy(&attributes);
    return !errno || guest_fail("cannot start a thread");
}
