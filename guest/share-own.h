/* Guest-only folders: folders in a share that are really on the data disk.
 *
 * Each is a bind mount over an empty folder that the file server keeps apart from the host's files.
 * The stored folder carries its guest path as an extended attribute. In the functions that take
 * them, @parent is a folder and @name an entry of it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Makes the folder if the file server says that it is guest-only; returns false otherwise. */
bool share_own_make(int parent, const char *name, mode_t mode);

bool share_own_is_mounted(int parent, const char *name);

/* Unmounts and deletes a mounted folder, leaving its mount point. Returns 0 or an errno. */
int share_own_remove(int parent, const char *name);

/* Records where each mounted folder is now, since a folder above it may have been renamed. */
void share_own_record_paths(void);

/* Mounts every stored folder whose parent exists, unless it is mounted. */
void share_own_mount_all(void);
