/* The format of an archive, and what its two ends share.
 *
 *   stream = magic, entry
 *   entry  = header(FILE), name, chunk*, empty chunk
 *          | header(LINK), name, chunk
 *          | header(FOLDER), name, entry*, header(END)
 *   chunk  = 32-bit length, bytes
 *
 * A name is one component, and the top entry's is empty. Contents come in
 * chunks because a file's size is not known until it is read (logs, /proc).
 * Numbers are in the machine's byte order, which host and guest share.
 */
#pragma once

#include "wire/archive.h"
#include "wire/protocol.h"

#include <stddef.h>

#define ARCHIVE_MAGIC "vmctlar1"
#define ARCHIVE_MAGIC_SIZE 8
#define ARCHIVE_BUFFER_SIZE ((size_t)256 * 1024)

enum {
    ARCHIVE_FILE = 'f',
    ARCHIVE_FOLDER = 'd',
    ARCHIVE_LINK = 'l',
    ARCHIVE_END = 'e',
};

typedef struct {
    uint8_t type;
    uint8_t name_length;
    uint16_t mode;
    uint32_t nanoseconds;
    int64_t seconds;
} ArchiveHeader;

/* Sets the job's message and returns false. */
bool archive_fail(ArchiveJob *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same, as "cannot @action '@path': " and errno's text. */
bool archive_fail_errno(ArchiveJob *job, const char *action, const char *path);

/* Adds the component @name to @path. */
bool archive_path_append(ArchiveJob *job, char path[PATH_MAX], const char *name);

/* Opens the folder that holds @path, through no link, and gives the name of
 * @path within it. Returns an O_PATH descriptor, or -1. */
int archive_open_parent(ArchiveJob *job, const char *path, char name[NAME_MAX + 1]);
