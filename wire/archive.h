/* A stream of files, folders and symbolic links: how `vmctl cp` moves a tree.
 *
 * Both the host and the static guest program use it, so it needs only libc.
 * Permissions and modification times travel; owners, setuid bits, extended
 * attributes and special files do not.
 *
 * Neither end ever follows a symbolic link, not even in the path that it is
 * given: the guest can change a shared folder at any moment. Turn the user's
 * path into one without links with archive_resolve() first.
 *
 * Functions return false on failure, with the reason in the job's message.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define ARCHIVE_MAX_DEPTH 200
#define ARCHIVE_MAX_ENTRIES 5000000

typedef struct {
    /* The stream comes from a guest. Git folders and links that lead out of the
     * copied tree are left out, and nothing is made writable by all. */
    bool distrust;

    /* Unpacking stops when less than this would stay free. 0 means a twentieth
     * of the file system, up to 1 GiB. */
    uint64_t reserve_bytes;

    /* Each callback may be NULL. Paths are absolute and borrowed. */
    bool (*may_follow)(const char *link_path, void *data);
    /* Returns why @path must be left out, or NULL. */
    const char *(*objection)(const char *path, bool is_folder, void *data);
    void (*left_out)(const char *path, const char *reason, void *data);
    void *data;

    /* Results. The message can hold names from the stream: sanitise it for display. */
    uint64_t entries;
    uint64_t bytes;
    bool stream_broke; /* the other end failed, and knows better why */
    char message[PATH_MAX + 256];
} ArchiveJob;

/* Makes @path absolute and free of links. Its last component need not exist;
 * a trailing slash on such a one is kept. */
bool archive_resolve(ArchiveJob *job, const char *path, char resolved[PATH_MAX]);

/* The name that `cp -r` gives a copy of @source within a folder: its last
 * component, or "." for paths such as "a/." that mean a folder's contents. */
void archive_source_name(const char *source, char name[NAME_MAX + 1]);

/* Writes the tree at @source, a resolved path, to @out_fd. */
bool archive_pack(ArchiveJob *job, const char *source, int out_fd);

/* Makes the tree in @in_fd at @destination, a resolved path, or, if that is a
 * folder, at @name within it. The stream has no say in the top name and cannot
 * reach above it. Existing files are replaced whole or not at all; existing
 * folders keep their permissions. */
bool archive_unpack(ArchiveJob *job, int in_fd, const char *destination, const char *name);
