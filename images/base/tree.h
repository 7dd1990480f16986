/* The root file system that a stack of tar layers amounts to, held in memory without the files'
 * contents. Paths and links are resolved in it alone, so no entry can mean a file of the host's. */
#pragma once

#include "common/error.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#define TREE_NODE_LIMIT 1500000
#define TREE_DEPTH_LIMIT 256
#define TREE_METADATA_LIMIT (256 << 20) /* bytes of names, link targets and attributes */

typedef struct TreeNode TreeNode;

struct TreeNode {
    mode_t mode;
    guint32 uid, gid;
    gint64 modified;
    guint32 device_major, device_minor;
    char *target;           /* of a symbolic link */
    GHashTable *attributes; /* name to GBytes, or NULL */
    GHashTable *children;   /* of a folder: name to TreeName */
    TreeNode *parent;       /* of a folder */
    guint depth;
    guint32 inode; /* 0 until the node is on the disk */
};

typedef struct {
    TreeNode *node;
    guint layer; /* the last that had this name or one beneath it */
} TreeName;

typedef struct {
    TreeNode *root;
    GPtrArray *nodes;
    gboolean whiteouts; /* whether ".wh." names delete, as they do in a container's layers */
    guint layer;        /* the caller raises this before each layer */
    gsize metadata_bytes;
} Tree;

Tree *tree_new(gboolean whiteouts);
void tree_free(Tree *tree);

/* Applies one entry. *@file is the node that the entry's data belongs to, or NULL. */
gboolean tree_apply(Tree *tree, struct archive_entry *entry, TreeNode **file, GError **error);

gboolean tree_make_folder(Tree *tree, const char *path, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_free)
