/* What every part of the guest program needs. */
#pragma once

#include "wire/protocol.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

/* Records what failed, with errno's text, for guest_failure(). Returns false. */
bool guest_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *guest_failure(void);

void guest_close(int *fd);
void guest_free(void *pointer_to_pointer);
#define scoped_fd __attribute__((cleanup(guest_close))) int
#define scoped_memory __attribute__((cleanup(guest_free)))

/* The caller frees the result. Running out of memory aborts. */
char *guest_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The whole file with a NUL added, or NULL. The caller frees it. */
char *guest_read_file(const char *path);

/* Writes to a file of /proc or /sys. */
bool guest_set(const char *path, const char *value);

/* Replaces the file atomically unless it already holds @content, making the folders above it. */
bool guest_update_file(const char *path, const char *content, mode_t mode);

/* Makes @path and the folders above it. Those that were missing belong to @uid and @gid. */
bool guest_make_folders(const char *path, uid_t uid, gid_t gid);

/* mount(2), making @target first if it is missing. */
bool guest_mount(const char *source, const char *target, const char *type, unsigned long flags,
                 const char *options);

/* The thread takes no signals. */
bool guest_start_thread(void *(*run)(void *unused));

long long guest_milliseconds(void);
