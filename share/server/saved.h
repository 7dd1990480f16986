/* The nodes and handles that a guest's saved memory refers to.
 *
 * They are found again by path, since the share may by then be a copy with other inodes. What has
 * gone meanwhile is stale, and so is a file that was open but had no name. */
#pragma once

#include "share/server/tree.h"

/* Writes to @fd. Sets errno on failure. */
gboolean saved_write(Tree *tree, int fd);

/* Reads @fd, before any share is added. Each share takes its part at saved_restore(). */
gboolean saved_load(Tree *tree, int fd, GError **error);

/* Does nothing unless something was loaded for a share of this name. Its rules must be in force. */
void saved_restore(Export *export);
