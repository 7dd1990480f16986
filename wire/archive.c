/* Paths and messages for both ends of an archive. */
#include "wire/archive-private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS_FOLLOWED 40

bool archive_fail(ArchiveJob *job, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(job->message, sizeof job->message, format, arguments);
    va_end(arguments);
    return false;
}

bool archive_fail_errno(ArchiveJob *job, const char *action, const char *path)
{
    return archive_fail(job, "cannot %s '%s': %s", action, path, strerror(errno));
}

bool archive_path_append(ArchiveJob *job, char path[PATH_MAX], const char *name)
{
    size_t length = strcmp(path, "/") == 0 ? 0 : strlen(path);

    if (length + 1 + strlen(name) >= PATH_MAX)
        return archive_fail(job, "a path in '%s' is longer than %d bytes", path, PATH_MAX - 1);
    path[length] = '/';
    memcpy(path + length + 1, name, strlen(name) + 1);
    return true;
}

static void remove_last_component(char *path)
{
    char *slash = strrchr(path, '/');

    slash[slash == path ? 1 : 0] = '\0';
}

/* Moves the first component of *@rest to @name, which is empty if there is none. */
static bool take_component(const char **rest, char name[NAME_MAX + 1])
{
    const char *start = *rest + strspn(*rest, "/");
    size_t length = strcspn(start, "/");

    if (length > NAME_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(name, start, length);
    name[length] = '\0';
    *rest = start + length;
    return true;
}

static bool is_exhausted(const char *rest)
{
    return rest[strspn(rest, "/")] == '\0';
}

bool archive_resolve(ArchiveJob *job, const char *path, char resolved[PATH_MAX])
{
    char pending[PATH_MAX];
    const char *rest = path;
    int links = 0;

    if (path[0] == '/')
        memcpy(resolved, "/", 2);
    else if (getcwd(resolved, PATH_MAX) == NULL)
        return archive_fail_errno(job, "find", ".");

    while (!is_exhausted(rest)) {
        char name[NAME_MAX + 1];
        char target[PATH_MAX];
        ssize_t length;

        if (!take_component(&rest, name))
            return archive_fail_errno(job, "find", path);
        if (strcmp(name, "..") == 0)
            remove_last_component(resolved);
        if (strcmp(name, "..") == 0 || strcmp(name, ".") == 0)
            continue;
        if (!archive_path_append(job, resolved, name))
            return false;

        length = readlink(resolved, target, sizeof target);
        if (length < 0 && errno == EINVAL)
            continue;
        if (length < 0 && errno == ENOENT && is_exhausted(rest))
            return *rest == '\0' || archive_path_append(job, resolved, "");
        if (length < 0)
            return archive_fail_errno(job, "find", path);

        if (job->may_follow != NULL && !job->may_follow(resolved, job->data))
            return archive_fail(job,
                                "'%s' is a symbolic link that a guest could have made; "
                                "check where it leads and name that path instead",
                                resolved);
        errno = ELOOP;
        if (++links > MAX_LINKS_FOLLOWED || (size_t)length + strlen(rest) >= PATH_MAX)
            return archive_fail_errno(job, "find", path);
        memmove(pending + length, rest, strlen(rest) + 1);
        memcpy(pending, target, (size_t)length);
        rest = pending;
        if (target[0] == '/')
            memcpy(resolved, "/", 2);
        else
            remove_last_component(resolved);
    }
    return true;
}

void archive_source_name(const char *source, char name[NAME_MAX + 1])
{
    bool valid = false;

    while (!is_exhausted(source) && (valid = take_component(&source, name)))
        ;
    if (!valid || strcmp(name, "..") == 0)
        memcpy(name, ".", 2);
}

int archive_open_parent(ArchiveJob *job, const char *path, char name[NAME_MAX + 1])
{
    const char *rest = path;
    int folder = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

    while (folder >= 0 && take_component(&rest, name)) {
        int parent = folder;

        if (name[0] == '\0')
            memcpy(name, ".", 2);
        if (is_exhausted(rest))
            return folder;
        folder = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        close(parent);
    }
    archive_fail_errno(job, "reach", path);
    if (folder >= 0)
        close(folder);
    return -1;
}
