/* Turns an archive, which may be hostile, into a tree.
 *
 * Every entry is made by its one-component name relative to a descriptor of its
 * folder, and every open refuses links, so nothing is written outside the tree
 * even while somebody else changes it. An entry that is left out is read like
 * any other, with NOWHERE as its folder.
 */
#include "wire/archive-private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define NOWHERE (-1)
#define MAX_DEFAULT_RESERVE ((uint64_t)1 << 30)
#define RESERVED_INODES 10000
/* Others use the disk too, so its free space is read again after this much. */
#define SPACE_CHECK_INTERVAL ((uint64_t)16 << 20)
#define ENTRY_COST 4096

#define GIT_REASON "git on the host would run what a guest's git folder names"

typedef struct {
    ArchiveJob *job;
    int in_fd;
    int depth;
    uint64_t seen;
    uint64_t allowance;  /* bytes that may be written before the next look at the disk */
    char path[PATH_MAX]; /* of the entry at hand */
    char target[PATH_MAX];
    size_t start, end;
    char buffer[ARCHIVE_BUFFER_SIZE];
} Unpacker;

static bool unpack_entry(Unpacker *unpacker, int folder, const char *name,
                         const ArchiveHeader *header);

static bool fail_malformed(Unpacker *unpacker)
{
    return archive_fail(unpacker->job, "malformed data arrived for '%s'", unpacker->path);
}

static bool fail_to_write(Unpacker *unpacker)
{
    return archive_fail_errno(unpacker->job, "write", unpacker->path);
}

/* Makes @length bytes, at most a buffer's worth, available at start. */
static bool need(Unpacker *unpacker, size_t length)
{
    if (unpacker->end - unpacker->start >= length)
        return true;
    memmove(unpacker->buffer, unpacker->buffer + unpacker->start, unpacker->end - unpacker->start);
    unpacker->end -= unpacker->start;
    unpacker->start = 0;
    while (unpacker->end < length) {
        ssize_t count = TEMP_FAILURE_RETRY(read(unpacker->in_fd, unpacker->buffer + unpacker->end,
                                                sizeof unpacker->buffer - unpacker->end));

        if (count <= 0) {
            unpacker->job->stream_broke = true;
            return archive_fail(unpacker->job, "the copy was cut short at '%s'", unpacker->path);
        }
        unpacker->end += (size_t)count;
    }
    return true;
}

static bool get(Unpacker *unpacker, void *bytes, size_t length)
{
    if (!need(unpacker, length))
        return false;
    memcpy(bytes, unpacker->buffer + unpacker->start, length);
    unpacker->start += length;
    return true;
}

/* @text has room for @length bytes and a terminator. */
static bool get_text(Unpacker *unpacker, char *text, size_t length)
{
    if (!get(unpacker, text, length))
        return false;
    text[length] = '\0';
    return strlen(text) == length || fail_malformed(unpacker);
}

/* Accounts for @cost bytes on the file system of @fd. */
static bool spend(Unpacker *unpacker, int fd, uint64_t cost)
{
    if (cost > unpacker->allowance) {
        struct statvfs disk;
        uint64_t reserve = unpacker->job->reserve_bytes;
        uint64_t available;

        if (fstatvfs(fd, &disk) < 0)
            return fail_to_write(unpacker);
        if (reserve == 0)
            reserve = MIN((uint64_t)disk.f_blocks * disk.f_frsize / 20, MAX_DEFAULT_RESERVE);
        /* Some file systems report no size, and some no count of inodes. */
        available = disk.f_blocks == 0 ? UINT64_MAX : (uint64_t)disk.f_bavail * disk.f_frsize;
        if (available < reserve + cost || disk.f_favail < MIN(disk.f_files / 20, RESERVED_INODES))
            return archive_fail(unpacker->job,
                                "stopped at '%s' because its disk is nearly full; free some space",
                                unpacker->path);
        unpacker->allowance = MIN(available - reserve, SPACE_CHECK_INTERVAL);
    }
    unpacker->allowance -= cost;
    return true;
}

/* Leaving out the top entry would leave nothing, so that is a failure. */
static bool leave_out(Unpacker *unpacker, const char *reason, int *folder)
{
    ArchiveJob *job = unpacker->job;

    if (unpacker->depth == 0)
        return archive_fail(job, "will not write '%s': %s", unpacker->path, reason);
    if (job->left_out != NULL)
        job->left_out(unpacker->path, reason, job->data);
    *folder = NOWHERE;
    return true;
}

static bool set_attributes(Unpacker *unpacker, int fd, const ArchiveHeader *header)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {.tv_sec = header->seconds, .tv_nsec = header->nanoseconds}};
    mode_t mode = header->mode & ACCESSPERMS & ~(unpacker->job->distrust ? S_IWOTH : 0);

    /* File systems such as FAT have no permissions to set. */
    if ((fchmod(fd, mode) < 0 || futimens(fd, times) < 0) && errno != EPERM && errno != ENOTSUP)
        return fail_to_write(unpacker);
    return true;
}

/* Names a file beside @name that will be renamed over it. */
static bool prepare_to_replace(Unpacker *unpacker, int folder, const char *name,
                               char temporary[NAME_MAX + 1])
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_to_write(unpacker);
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return archive_fail(unpacker->job, "cannot replace '%s': it is a %s", unpacker->path,
                            S_ISDIR(status.st_mode) ? "folder" : "device, pipe or socket");
    snprintf(temporary, NAME_MAX + 1, ".vmctl-cp-%08x%08x", arc4random(), arc4random());
    return true;
}

/* Keeps or removes what was made, under the name @temporary unless that is empty. */
static bool conclude(Unpacker *unpacker, int folder, const char *name, const char *temporary,
                     bool complete)
{
    if (complete && temporary[0] != '\0' && renameat(folder, temporary, folder, name) < 0)
        complete = fail_to_write(unpacker);
    if (complete)
        unpacker->job->entries++;
    else
        unlinkat(folder, temporary[0] != '\0' ? temporary : name, 0);
    return complete;
}

/* @length is that of the first chunk. */
static bool copy_contents(Unpacker *unpacker, int fd, uint32_t length)
{
    while (length > 0) {
        size_t count;

        if (!need(unpacker, 1))
            return false;
        count = MIN(length, unpacker->end - unpacker->start);
        if (fd != NOWHERE) {
            if (!spend(unpacker, fd, count))
                return false;
            if (!wire_write_all(fd, unpacker->buffer + unpacker->start, count))
                return fail_to_write(unpacker);
            unpacker->job->bytes += count;
        }
        unpacker->start += count;
        length -= (uint32_t)count;
        if (length == 0 && !get(unpacker, &length, sizeof length))
            return false;
    }
    return true;
}

static bool unpack_file(Unpacker *unpacker, int folder, const char *name,
                        const ArchiveHeader *header)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    char temporary[NAME_MAX + 1] = "";
    uint32_t length;
    bool complete;
    int fd;

    if (!get(unpacker, &length, sizeof length))
        return false;
    if (folder == NOWHERE)
        return copy_contents(unpacker, NOWHERE, length);

    fd = openat(folder, name, flags, 0600);
    if (fd < 0 && errno == EEXIST) {
        if (!prepare_to_replace(unpacker, folder, name, temporary))
            return false;
        fd = openat(folder, temporary, flags, 0600);
    }
    if (fd < 0)
        return fail_to_write(unpacker);
    complete = copy_contents(unpacker, fd, length) && set_attributes(unpacker, fd, header);
    if (close(fd) < 0 && complete)
        complete = fail_to_write(unpacker);
    return conclude(unpacker, folder, name, temporary, complete);
}

/* ".." counts only at the start: after a name, which may be a link, it could lead anywhere. */
static bool stays_within(const char *target, int depth)
{
    bool descended = false;

    if (target[0] == '/' || depth == 0)
        return false;
    for (const char *at = target; *at != '\0'; at += strspn(at, "/")) {
        size_t length = strcspn(at, "/");

        if (length == 2 && at[0] == '.' && at[1] == '.') {
            if (descended || --depth == 0)
                return false;
        } else if (length != 1 || at[0] != '.')
            descended = true;
        at += length;
    }
    return true;
}

static bool unpack_link(Unpacker *unpacker, int folder, const char *name)
{
    char temporary[NAME_MAX + 1] = "";
    uint32_t length;

    if (!get(unpacker, &length, sizeof length))
        return false;
    if (length == 0 || length >= sizeof unpacker->target)
        return fail_malformed(unpacker);
    if (!get_text(unpacker, unpacker->target, length))
        return false;
    if (folder != NOWHERE && unpacker->job->distrust &&
        !stays_within(unpacker->target, unpacker->depth) &&
        !leave_out(unpacker, "it is a link that leads out of the copy", &folder))
        return false;
    if (folder == NOWHERE)
        return true;

    if (symlinkat(unpacker->target, folder, name) < 0) {
        if (errno != EEXIST)
            return fail_to_write(unpacker);
        if (!prepare_to_replace(unpacker, folder, name, temporary))
            return false;
        if (symlinkat(unpacker->target, folder, temporary) < 0)
            return fail_to_write(unpacker);
    }
    return conclude(unpacker, folder, name, temporary, true);
}

static bool unpack_children(Unpacker *unpacker, int folder)
{
    size_t path_length = strlen(unpacker->path);

    if (++unpacker->depth > ARCHIVE_MAX_DEPTH)
        return archive_fail(unpacker->job, "folders are nested more than %d deep at '%s'",
                            ARCHIVE_MAX_DEPTH, unpacker->path);
    for (;;) {
        ArchiveHeader header;
        char name[NAME_MAX + 1];

        if (!get(unpacker, &header, sizeof header))
            return false;
        if (header.type == ARCHIVE_END)
            break;
        if (!get_text(unpacker, name, header.name_length))
            return false;
        if (name[0] == '\0' || strchr(name, '/') != NULL || strcmp(name, ".") == 0 ||
            strcmp(name, "..") == 0)
            return fail_malformed(unpacker);
        if (!archive_path_append(unpacker->job, unpacker->path, name) ||
            !unpack_entry(unpacker, folder, name, &header))
            return false;
        unpacker->path[path_length] = '\0';
    }
    unpacker->depth--;
    return true;
}

static bool holds(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool unpack_folder(Unpacker *unpacker, int parent, const char *name,
                          const ArchiveHeader *header)
{
    bool made;
    bool unpacked = true;
    int folder;
    int fd;

    if (parent == NOWHERE)
        return unpack_children(unpacker, NOWHERE);

    made = mkdirat(parent, name, 0700) == 0;
    if (!made && errno != EEXIST)
        return fail_to_write(unpacker);
    fd = openat(parent, name, (made ? O_RDONLY : O_PATH) | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return archive_fail(unpacker->job, "cannot replace '%s' with a folder; remove it first",
                            unpacker->path);
    if (fd < 0)
        return fail_to_write(unpacker);

    folder = fd;
    if (!made) {
        /* It may be on another disk, or be a bare repository of the user's. */
        unpacker->allowance = 0;
        if (unpacker->job->distrust && holds(fd, "HEAD") &&
            (holds(fd, "objects") || holds(fd, "commondir")))
            unpacked = leave_out(unpacker, GIT_REASON, &folder);
    }
    unpacked = unpacked && unpack_children(unpacker, folder) &&
               (!made || set_attributes(unpacker, fd, header));
    unpacker->job->entries += folder != NOWHERE;
    close(fd);
    return unpacked;
}

/* Git takes a folder of any name for a repository if it has a HEAD, and none
 * without. A HEAD is a link, or starts with "ref:" or an object's name. */
static bool may_be_git_head(Unpacker *unpacker, const char *name, const ArchiveHeader *header)
{
    const size_t telling = 4;
    const char *start;
    uint32_t length;

    if (strcasecmp(name, "HEAD") != 0 || header->type == ARCHIVE_FOLDER)
        return false;
    if (header->type == ARCHIVE_LINK || !need(unpacker, sizeof length))
        return true;
    memcpy(&length, unpacker->buffer + unpacker->start, sizeof length);
    if (length == 0)
        return false;
    if (length < telling || !need(unpacker, sizeof length + telling))
        return true;
    start = unpacker->buffer + unpacker->start + sizeof length;
    memcpy(unpacker->target, start, telling);
    unpacker->target[telling] = '\0';
    return strcmp(unpacker->target, "ref:") == 0 ||
           strspn(unpacker->target, "0123456789abcdefABCDEF") == telling;
}

static const char *find_objection(Unpacker *unpacker, const char *name, const ArchiveHeader *header)
{
    ArchiveJob *job = unpacker->job;

    if (job->distrust && (strcasecmp(name, ".git") == 0 || may_be_git_head(unpacker, name, header)))
        return GIT_REASON;
    if (job->objection != NULL)
        return job->objection(unpacker->path, header->type == ARCHIVE_FOLDER, job->data);
    return NULL;
}

static bool unpack_entry(Unpacker *unpacker, int folder, const char *name,
                         const ArchiveHeader *header)
{
    const char *objection;

    if (++unpacker->seen > ARCHIVE_MAX_ENTRIES)
        return archive_fail(unpacker->job, "the copy holds more than %d entries; copy it in parts",
                            ARCHIVE_MAX_ENTRIES);
    if (header->nanoseconds >= 1000000000)
        return fail_malformed(unpacker);
    objection = folder == NOWHERE ? NULL : find_objection(unpacker, name, header);
    if (objection != NULL && !leave_out(unpacker, objection, &folder))
        return false;
    if (folder != NOWHERE && !spend(unpacker, folder, ENTRY_COST))
        return false;

    switch (header->type) {
    case ARCHIVE_FILE:
        return unpack_file(unpacker, folder, name, header);
    case ARCHIVE_LINK:
        return unpack_link(unpacker, folder, name);
    case ARCHIVE_FOLDER:
        return unpack_folder(unpacker, folder, name, header);
    default:
        return fail_malformed(unpacker);
    }
}

static bool unpack_top(Unpacker *unpacker, const char *name_in_folder)
{
    char *path = unpacker->path;
    char magic[ARCHIVE_MAGIC_SIZE];
    char name[NAME_MAX + 1];
    ArchiveHeader header;
    struct stat status;
    bool unpacked;
    int folder;

    if (!get(unpacker, magic, sizeof magic) || !get(unpacker, &header, sizeof header))
        return false;
    if (memcmp(magic, ARCHIVE_MAGIC, sizeof magic) != 0 || header.name_length != 0)
        return fail_malformed(unpacker);

    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        if (strcmp(name_in_folder, ".") != 0 &&
            !archive_path_append(unpacker->job, path, name_in_folder))
            return false;
    } else if (path[strlen(path) - 1] == '/') {
        if (header.type != ARCHIVE_FOLDER)
            return archive_fail(unpacker->job, "there is no folder '%s'; make it first", path);
        path[strlen(path) - 1] = '\0';
    }

    folder = archive_open_parent(unpacker->job, path, name);
    if (folder < 0)
        return false;
    unpacked = unpack_entry(unpacker, folder, name, &header);
    close(folder);
    return unpacked;
}

bool archive_unpack(ArchiveJob *job, int in_fd, const char *destination, const char *name)
{
    Unpacker *unpacker = calloc(1, sizeof *unpacker);
    bool unpacked;

    if (unpacker == NULL)
        return archive_fail_errno(job, "write", destination);
    unpacker->job = job;
    unpacker->in_fd = in_fd;
    snprintf(unpacker->path, sizeof unpacker->path, "%s", destination);
    unpacked = unpack_top(unpacker, name);
    free(unpacker);
    return unpacked;
}
