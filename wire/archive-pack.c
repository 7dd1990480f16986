/* Turns a tree into an archive. */
#include "wire/archive-private.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* With less room than this, the buffer is sent before a file is read into it. */
#define MIN_READ_SIZE 16384

typedef struct {
    ArchiveJob *job;
    int out_fd;
    int depth;
    char path[PATH_MAX]; /* of the entry at hand */
    size_t used;
    char buffer[ARCHIVE_BUFFER_SIZE];
} Packer;

static bool pack_entry(Packer *packer, int folder, const char *name, unsigned char type);

static bool flush(Packer *packer)
{
    if (!wire_write_all(packer->out_fd, packer->buffer, packer->used)) {
        packer->job->stream_broke = true;
        return archive_fail_errno(packer->job, "send", packer->path);
    }
    packer->used = 0;
    return true;
}

static bool make_room(Packer *packer, size_t length)
{
    return sizeof packer->buffer - packer->used >= length || flush(packer);
}

static bool put(Packer *packer, const void *bytes, size_t length)
{
    if (!make_room(packer, length))
        return false;
    memcpy(packer->buffer + packer->used, bytes, length);
    packer->used += length;
    return true;
}

static bool put_length(Packer *packer, uint32_t length)
{
    return put(packer, &length, sizeof length);
}

static bool put_header(Packer *packer, uint8_t type, const char *name, const struct stat *status)
{
    ArchiveHeader header = {
        .type = type,
        .name_length = packer->depth == 0 ? 0 : (uint8_t)strlen(name),
        .mode = status->st_mode & ACCESSPERMS,
        .nanoseconds = (uint32_t)status->st_mtim.tv_nsec,
        .seconds = status->st_mtim.tv_sec,
    };

    packer->job->entries++;
    return put(packer, &header, sizeof header) && put(packer, name, header.name_length);
}

static bool put_contents(Packer *packer, int fd, off_t expected_size)
{
    for (off_t total = 0;;) {
        uint32_t length;
        size_t room;
        ssize_t count;

        if (!make_room(packer, MIN_READ_SIZE))
            return false;
        room = sizeof packer->buffer - packer->used - sizeof length;
        count = TEMP_FAILURE_RETRY(read(fd, packer->buffer + packer->used + sizeof length, room));
        if (count < 0)
            return archive_fail_errno(packer->job, "read", packer->path);

        length = (uint32_t)count;
        memcpy(packer->buffer + packer->used, &length, sizeof length);
        packer->used += sizeof length + length;
        packer->job->bytes += length;
        total += count;
        if (count == 0)
            return true;
        /* Spares most files a second read. */
        if (total == expected_size && length < room)
            return put_length(packer, 0);
    }
}

static bool pack_link(Packer *packer, int folder, const char *name, const struct stat *status)
{
    /* The buffer's free end holds the target, which keeps the recursion's frames small. */
    char *target = packer->buffer + sizeof packer->buffer - PATH_MAX;
    ssize_t length;

    if (!make_room(packer, (size_t)3 * PATH_MAX))
        return false;
    length = readlinkat(folder, name, target, PATH_MAX - 1);
    if (length < 0)
        return archive_fail_errno(packer->job, "read", packer->path);
    return put_header(packer, ARCHIVE_LINK, name, status) && put_length(packer, (uint32_t)length) &&
           put(packer, target, (size_t)length);
}

static bool pack_children(Packer *packer, DIR *listing)
{
    static const ArchiveHeader end = {.type = ARCHIVE_END};
    size_t path_length = strlen(packer->path);
    const struct dirent *child;

    if (++packer->depth > ARCHIVE_MAX_DEPTH)
        return archive_fail(packer->job, "folders are nested more than %d deep at '%s'",
                            ARCHIVE_MAX_DEPTH, packer->path);
    for (errno = 0; (child = readdir(listing)) != NULL; errno = 0) {
        if (strcmp(child->d_name, ".") == 0 || strcmp(child->d_name, "..") == 0)
            continue;
        if (!archive_path_append(packer->job, packer->path, child->d_name) ||
            !pack_entry(packer, dirfd(listing), child->d_name, child->d_type))
            return false;
        packer->path[path_length] = '\0';
    }
    if (errno != 0)
        return archive_fail_errno(packer->job, "list", packer->path);
    packer->depth--;
    return put(packer, &end, sizeof end);
}

static bool leave_out_special(Packer *packer)
{
    if (packer->depth == 0)
        return archive_fail(packer->job, "'%s' is not a file or a folder", packer->path);
    if (packer->job->left_out != NULL)
        packer->job->left_out(packer->path, "it is a device, pipe or socket", packer->job->data);
    return true;
}

/* @type is a hint from the folder's listing, which spares a call for each file. */
static bool pack_entry(Packer *packer, int folder, const char *name, unsigned char type)
{
    struct stat status;
    DIR *listing = NULL;
    bool packed;
    int fd;

    if (type != DT_REG && type != DT_DIR) {
        if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return archive_fail_errno(packer->job, "read", packer->path);
        if (S_ISLNK(status.st_mode))
            return pack_link(packer, folder, name, &status);
        if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
            return leave_out_special(packer);
    }

    /* O_NONBLOCK, in case it has become a pipe since. */
    fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return archive_fail_errno(packer->job, "read", packer->path);
    if (fstat(fd, &status) < 0 || (S_ISDIR(status.st_mode) && (listing = fdopendir(fd)) == NULL))
        packed = archive_fail_errno(packer->job, "read", packer->path);
    else if (listing != NULL)
        packed =
            put_header(packer, ARCHIVE_FOLDER, name, &status) && pack_children(packer, listing);
    else if (S_ISREG(status.st_mode))
        packed = put_header(packer, ARCHIVE_FILE, name, &status) &&
                 put_contents(packer, fd, status.st_size);
    else
        packed = leave_out_special(packer);

    if (listing != NULL)
        closedir(listing);
    else
        close(fd);
    return packed;
}

bool archive_pack(ArchiveJob *job, const char *source, int out_fd)
{
    char name[NAME_MAX + 1];
    Packer *packer = calloc(1, sizeof *packer);
    bool packed = false;
    int folder;

    if (packer == NULL)
        return archive_fail_errno(job, "read", source);
    packer->job = job;
    packer->out_fd = out_fd;
    snprintf(packer->path, sizeof packer->path, "%s", source);

    folder = archive_open_parent(job, source, name);
    if (folder >= 0) {
        packed = put(packer, ARCHIVE_MAGIC, ARCHIVE_MAGIC_SIZE) &&
                 pack_entry(packer, folder, name, DT_UNKNOWN) && flush(packer);
        close(folder);
    }
    free(packer);
    return packed;
}
