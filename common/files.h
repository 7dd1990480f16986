/* Files, descriptors and locks. Whatever is created here is owner-only and close-on-exec. */
#pragma once

#include "common/error.h"

/* Closes the descriptor unless it is negative, and sets it to -1. Keeps errno. */
void fd_clear(int *fd);

/* Closes by scope; hand ownership on with g_steal_fd(). */
#define auto_fd __attribute__((cleanup(fd_clear))) int

/* Waits if @fd is non-blocking and full. Sets errno on failure. */
gboolean fd_write_all(int fd, const void *bytes, gsize length);

/* Waits for poll() @events until @deadline (monotonic; -1 for ever). Sets errno on failure. */
gboolean fd_wait(int fd, short events, gint64 deadline);

/* The monotonic time @timeout_ms from now, or -1 if that is negative. */
gint64 deadline_after(int timeout_ms);

/* A file in memory of @size zeros that cannot grow, for output that a guest may make endless. */
int fd_new_capped(gsize size, GError **error);

/* The whole file with a NUL added, or NULL if it is over @limit bytes. @length may be NULL. */
char *file_read(const char *path, gsize limit, gsize *length, GError **error);

/* The same for a file that a guest could have made a symbolic link: NULL for any failure. */
char *file_read_unless_link(const char *path, gsize limit, gsize *length);

/* After a kill or a power cut, @path holds either its old content or the new. */
gboolean file_replace(const char *path, const void *bytes, gsize length, GError **error);

/* As file_replace() but without waiting for the disk: for files that a reboot makes moot. */
gboolean file_replace_volatile(const char *path, const void *bytes, gsize length, GError **error);

/* Writes a kernel setting under /proc. Allocates nothing, so it is safe between fork and exec.
 * Sets errno on failure. */
gboolean file_write_setting(const char *path, const char *text);

/* Makes a file's content, or a folder's entries, durable. */
gboolean file_sync(const char *path, GError **error);

/* Takes an exclusive lock on @path, creating it, and returns the descriptor that holds the lock
 * until it is closed or its process dies. Fails with VMCTL_ERROR_BUSY unless @wait. */
int file_lock(const char *path, gboolean wait, GError **error);

/* Asks without taking the lock, so it never makes another's file_lock() fail. */
gboolean file_is_locked(const char *path);

gboolean folder_make(const char *path, GError **error);

/* Follows no link beneath @path, even one that appears meanwhile. A missing @path is no error. */
gboolean folder_remove_tree(const char *path, GError **error);

/* Makes the whole tree durable, along with its own entry. */
gboolean folder_sync_tree(const char *path, GError **error);

/* Sorted names; empty if the folder cannot be read. */
GStrv folder_list(const char *path);

/* Disk really used by the file or tree at @path. */
guint64 path_disk_usage(const char *path);

/* Bytes that the user may still write on @path's file system. */
guint64 path_free_space(const char *path);

/* Whether @path is @folder or beneath it. Both are canonical. */
gboolean path_is_within(const char *path, const char *folder);

/* Unix stream sockets at paths of any length. Listening replaces a stale socket; connecting
 * fails with VMCTL_ERROR_CLOSED if nobody listens. */
int socket_listen(const char *path, GError **error);
int socket_connect(const char *path, GError **error);
gboolean socket_pair(int *one, int *other, GError **error);
