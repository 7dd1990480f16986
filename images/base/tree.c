#include "images/base/tree.h"

#include <limits.h>

#define LINK_LIMIT 40
#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define OVERHEAD_PER_NAME 64

static void node_free(gpointer data)
{
    TreeNode *node = data;
    g_free(node->target);
    g_clear_pointer(&node->attributes, g_hash_table_unref);
    g_clear_pointer(&node->children, g_hash_table_unref);
    g_free(node);
}

static TreeNode *node_new(Tree *tree, mode_t mode, TreeNode *parent)
{
    TreeNode *node = g_new0(TreeNode, 1);
    node->mode = mode;
    if (S_ISDIR(mode)) {
        node->children = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        node->parent = parent ? parent : node;
        node->depth = parent ? parent->depth + 1 : 0;
    }
    g_ptr_array_add(tree->nodes, node);
    return node;
}

Tree *tree_new(gboolean whiteouts)
{
    Tree *tree = g_new0(Tree, 1);
    tree->nodes = g_ptr_array_new_with_free_func(node_free);
    tree->root = node_new(tree, S_IFDIR | 0755, NULL);
    tree->whiteouts = whiteouts;
    return tree;
}

void tree_free(Tree *tree)
{
    g_ptr_array_unref(tree->nodes);
    g_free(tree);
}

static gboolean refuse(GError **error, const char *reason)
{
    return error_set(error, VMCTL_ERROR_INVALID, "%s", reason);
}

static gboolean put(Tree *tree, TreeNode *folder, const char *name, TreeNode *node, GError **error)
{
    tree->metadata_bytes += strlen(name) + OVERHEAD_PER_NAME;
    if (strlen(name) > NAME_MAX)
        return refuse(error, "a name is over " G_STRINGIFY(NAME_MAX) " bytes long");
    if (node->depth > TREE_DEPTH_LIMIT)
        return refuse(error, "folders nest over " G_STRINGIFY(TREE_DEPTH_LIMIT) " deep");
    if (tree->nodes->len > TREE_NODE_LIMIT || tree->metadata_bytes > TREE_METADATA_LIMIT)
        return refuse(error, "the image has too many files, names or attributes");
    TreeName *entry = g_new(TreeName, 1);
    *entry = (TreeName){node, tree->layer};
    g_hash_table_replace(folder->children, g_strdup(name), entry);
    return TRUE;
}

/* Goes from @folder along @path as a process shut in the tree would, making missing folders. */
static TreeNode *enter(Tree *tree, TreeNode *folder, const char *path, int *links, GError **error)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    folder = *path == '/' ? tree->root : folder;
    for (char **name = names; folder && *name; name++) {
        if (!**name || g_str_equal(*name, "."))
            continue;
        if (g_str_equal(*name, "..")) {
            folder = folder->parent;
            continue;
        }
        if (!g_hash_table_contains(folder->children, *name) &&
            !put(tree, folder, *name, node_new(tree, S_IFDIR | 0755, folder), error))
            return NULL;
        TreeName *entry = g_hash_table_lookup(folder->children, *name);
        entry->layer = tree->layer;
        if (entry->node->children) {
            folder = entry->node;
        } else if (entry->node->target && ++*links <= LINK_LIMIT) {
            folder = enter(tree, folder, entry->node->target, links, error);
        } else {
            refuse(error, "the path leads through a file or a loop of links");
            return NULL;
        }
    }
    return folder;
}

gboolean tree_make_folder(Tree *tree, const char *path, GError **error)
{
    return enter(tree, tree->root, path, &(int){0}, error) != NULL;
}

/* The folder that holds @path. *@name, which the caller frees, is "/" for the root itself. */
static TreeNode *enter_parent(Tree *tree, const char *path, char **name, GError **error)
{
    if (strlen(path) >= PATH_MAX) {
        refuse(error, "the path is too long");
        return NULL;
    }
    g_autofree char *rooted = g_strconcat("/./", path, NULL);
    g_autofree char *clean = g_canonicalize_filename(rooted, NULL);
    g_autofree char *folder = g_path_get_dirname(clean);
    *name = g_path_get_basename(clean);
    return enter(tree, tree->root, folder, &(int){0}, error);
}

/* A whiteout hides what lower layers made, and nothing of its own layer, in whatever order. */
static gboolean is_whited_out(gpointer unused, gpointer value, gpointer data)
{
    const TreeName *entry = value;
    if (entry->layer < ((Tree *)data)->layer)
        return TRUE;
    if (entry->node->children)
        g_hash_table_foreach_remove(entry->node->children, is_whited_out, data);
    return FALSE;
}

static void apply_whiteout(Tree *tree, TreeNode *folder, const char *name)
{
    const char *victim = name + strlen(WHITEOUT);
    TreeName *entry = g_hash_table_lookup(folder->children, victim);
    if (g_str_equal(name, OPAQUE))
        g_hash_table_foreach_remove(folder->children, is_whited_out, tree);
    else if (entry && is_whited_out(NULL, entry, tree))
        g_hash_table_remove(folder->children, victim);
}

static void describe(Tree *tree, TreeNode *node, struct archive_entry *entry)
{
    node->mode = (node->mode & S_IFMT) | (archive_entry_perm(entry) & 07777);
    node->uid = (guint32)archive_entry_uid(entry);
    node->gid = (guint32)archive_entry_gid(entry);
    node->modified = archive_entry_mtime(entry);
    node->device_major = (guint32)archive_entry_rdevmajor(entry);
    node->device_minor = (guint32)archive_entry_rdevminor(entry);

    g_clear_pointer(&node->attributes, g_hash_table_unref);
    const char *name;
    const void *value;
    size_t length;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &length) == ARCHIVE_OK) {
        /* Others, such as SELinux labels, belong to the machine that made the archive. */
        if (!g_str_has_prefix(name, "user.") && !g_str_equal(name, "security.capability"))
            continue;
        if (!node->attributes)
            node->attributes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                     (GDestroyNotify)g_bytes_unref);
        g_hash_table_replace(node->attributes, g_strdup(name), g_bytes_new(value, length));
        tree->metadata_bytes += strlen(name) + length + OVERHEAD_PER_NAME;
    }
}

static gboolean add_hard_link(Tree *tree, TreeNode *folder, const char *name, const char *target,
                              GError **error)
{
    g_autofree char *target_name = NULL;
    TreeNode *target_folder = enter_parent(tree, target, &target_name, error);
    if (!target_folder)
        return FALSE;
    const TreeName *original = g_hash_table_lookup(target_folder->children, target_name);
    if (!original || original->node->children)
        return refuse(error, "it is a hard link to no file of the image");
    return put(tree, folder, name, original->node, error);
}

gboolean tree_apply(Tree *tree, struct archive_entry *entry, TreeNode **file, GError **error)
{
    *file = NULL;
    const char *path = archive_entry_pathname(entry);
    g_autofree char *name = NULL;
    TreeNode *folder = enter_parent(tree, path ? path : "", &name, error);
    if (!folder)
        return FALSE;
    mode_t type = archive_entry_filetype(entry);
    if (g_str_equal(name, "/")) {
        if (!S_ISDIR(type))
            return refuse(error, "the root is not a folder");
        /* The root keeps its mode: archives of a private folder would lock the user out. */
        return TRUE;
    }
    if (tree->whiteouts && g_str_has_prefix(name, WHITEOUT)) {
        apply_whiteout(tree, folder, name);
        return TRUE;
    }
    if (archive_entry_hardlink(entry))
        return add_hard_link(tree, folder, name, archive_entry_hardlink(entry), error);

    const char *target = archive_entry_symlink(entry);
    if (S_ISLNK(type) && (!target || !*target || strlen(target) >= PATH_MAX))
        return refuse(error, "the link's target is empty or too long");
    const TreeName *old = g_hash_table_lookup(folder->children, name);
    TreeNode *node =
        old && old->node->children && S_ISDIR(type) ? old->node : node_new(tree, type, folder);
    describe(tree, node, entry);
    if (S_ISLNK(type)) {
        node->target = g_strdup(target);
        tree->metadata_bytes += strlen(target);
    }
    *file = S_ISREG(type) ? node : NULL;
    return put(tree, folder, name, node, error);
}
