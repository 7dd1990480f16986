/* Copies of a shared folder's files. A guest may be changing the folder meanwhile, so no symbolic
 * link is followed, on either side. A set of paths is a GHashTable that owns its keys. */
#pragma once

#include "share/rules.h"

/* Everything in @folder that a guest under @rules sees of the host's, and all that git tracks
 * there. Unless @with_ignored, less what git ignores. */
GHashTable *tree_list(const char *folder, const ShareRules *rules, gboolean with_ignored,
                      GError **error);

/* Everything in a copy that tree_copy() made. */
GHashTable *tree_list_copy(const char *folder, GError **error);

typedef struct {
    const char *from, *to;
    const char
        *earlier; /* NULL, or another copy, to link unchanged files with; neither may change */
    gboolean (*check_room)(guint64 bytes, void *data, GError **error); /* may be NULL */
    void *data;
} TreeCopy;

/* Copies files, links and folders with their modes and times, each file atomically, passing over
 * those that are gone or already the same. */
gboolean tree_copy(const TreeCopy *copy, GHashTable *paths, GError **error);

/* Deletes the @paths that are not in @kept, and the folders that this empties. */
gboolean tree_remove(const char *folder, GHashTable *paths, GHashTable *kept, GError **error);
