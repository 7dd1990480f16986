/* Writes a Tree into an empty ext4 through libext2fs, with no mount and no privilege. */
#pragma once

#include "images/base/tree.h"

typedef struct Ext4Writer Ext4Writer;

Ext4Writer *ext4_writer_open(const char *path, GError **error);

/* Gives each node that still has a name its inode. Files are left empty. */
gboolean ext4_writer_add_tree(Ext4Writer *writer, Tree *tree, GError **error);

/* Fills @file with the data of @archive's current entry. */
gboolean ext4_writer_fill(Ext4Writer *writer, const TreeNode *file, struct archive *archive,
                          gint64 size, GError **error);

gboolean ext4_writer_finish(Ext4Writer *writer, GError **error);
void ext4_writer_free(Ext4Writer *writer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ext4Writer, ext4_writer_free)
