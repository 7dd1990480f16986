/* Reaching files inside a folder that a guest can fill with symbolic links. No link is followed.
 * On failure these return -1 and set errno. */
#pragma once

#include "common/files.h"

#include <dirent.h>

/* openat() for a relative @path; "" is @top itself. Adds O_CLOEXEC. */
int beneath_open(int top, const char *path, int flags, mode_t mode);

/* An O_PATH descriptor of the folder that holds @path. Unless @make_mode is 0, missing folders
 * are made with that mode. */
int beneath_open_parent(int top, const char *path, mode_t make_mode);

/* Whether that errno, from one of these, says that the path leads to nothing. */
gboolean beneath_means_gone(int failure);

/* The last component of @path, borrowed. */
const char *beneath_name(const char *path);

/* NULL on failure. */
DIR *beneath_open_listing(int top, const char *path);

/* The next entry but for "." and "..". NULL at the end, where errno is 0 unless reading failed. */
struct dirent *beneath_next_entry(DIR *listing);

/* Copies up to @length bytes from @offset in @from to @to's position, and returns how many. */
gint64 beneath_copy(int from, gint64 offset, int to, gint64 length);

/* Whether git takes @folder for a repository, whatever its name, and so obeys the configuration in
 * it. @new_name, which may be NULL, counts as one of its entries. */
gboolean beneath_is_git_folder(int folder, const char *new_name);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)
