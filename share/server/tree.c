#include "share/server/tree.h"

#include "common/files.h"
#include "share/server/export.h"
#include "share/server/listing.h"
#include "share/server/replay.h"
#include "share/server/watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static gboolean identities_equal(const Identity *one, const Identity *other)
{
    return one->device == other->device && one->inode == other->inode &&
           one->birth == other->birth && one->type == other->type;
}

static guint hash_by_identity(gconstpointer node)
{
    return (guint)((const Node *)node)->identity.inode;
}

static gboolean equal_by_identity(gconstpointer first, gconstpointer second)
{
    const Node *one = first;
    const Node *other = second;
    return one->export == other->export && identities_equal(&one->identity, &other->identity);
}

static guint hash_by_name(gconstpointer key)
{
    const Node *node = key;
    return g_str_hash(node->name) + (guint)node->parent->id * 2654435761U;
}

static gboolean equal_by_name(gconstpointer first, gconstpointer second)
{
    const Node *one = first;
    const Node *other = second;
    return one->parent == other->parent && g_str_equal(one->name, other->name);
}

Tree *tree_new(guint watch_limit, guint handle_limit, TreeEventFunc on_event, void *data)
{
    Tree *tree = g_new0(Tree, 1);
    tree->exports = g_hash_table_new(g_str_hash, g_str_equal);
    tree->nodes = g_hash_table_new(g_int64_hash, g_int64_equal);
    tree->nodes_by_identity = g_hash_table_new(hash_by_identity, equal_by_identity);
    tree->nodes_by_name = g_hash_table_new(hash_by_name, equal_by_name);
    tree->handles = g_hash_table_new(g_int64_hash, g_int64_equal);
    tree->saved =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    tree->last_id = FUSE_ROOT_ID;
    tree->handle_limit = handle_limit;
    tree->uid = getuid();
    tree->gid = getgid();
    tree->on_event = on_event;
    tree->data = data;
    tree->watcher = watcher_new(tree, watch_limit);
    tree->replay = replay_new(tree);
    return tree;
}

void tree_free(Tree *tree)
{
    g_autoptr(GList) exports = g_hash_table_get_values(tree->exports);
    for (GList *next = exports; next; next = next->next)
        export_remove(next->data);
    listing_drop_all(tree);
    replay_free(tree->replay);

    g_autoptr(GList) nodes = g_hash_table_get_values(tree->nodes);
    for (GList *next = nodes; next; next = next->next)
        node_forget(node_hold(next->data), G_MAXUINT64);
    for (GList *next = nodes; next; next = next->next)
        node_release(next->data);

    watcher_free(tree->watcher);
    g_hash_table_unref(tree->exports);
    g_hash_table_unref(tree->nodes);
    g_hash_table_unref(tree->nodes_by_identity);
    g_hash_table_unref(tree->nodes_by_name);
    g_hash_table_unref(tree->handles);
    g_hash_table_unref(tree->saved);
    g_free(tree);
}

Node *tree_node(Tree *tree, guint64 id)
{
    return g_hash_table_lookup(tree->nodes, &id);
}

Handle *tree_handle(Tree *tree, guint64 id)
{
    return g_hash_table_lookup(tree->handles, &id);
}

int status_read(int folder, const char *name, struct statx *status)
{
    int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH;
    return statx(folder, name, flags, STATX_BASIC_STATS | STATX_BTIME, status) < 0 ? errno : 0;
}

static guint64 nanoseconds(struct statx_timestamp time)
{
    return (guint64)time.tv_sec * 1000000000 + time.tv_nsec;
}

Identity status_identity(const struct statx *status)
{
    return (Identity){makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_ino,
                      status->stx_mask & STATX_BTIME ? (gint64)nanoseconds(status->stx_btime) : 0,
                      status->stx_mode & S_IFMT};
}

guint64 status_stamp(const struct statx *status)
{
    const guint64 parts[] = {status->stx_ino, status->stx_size, nanoseconds(status->stx_mtime),
                             nanoseconds(status->stx_ctime)};
    guint64 stamp = 0;
    for (gsize i = 0; i < G_N_ELEMENTS(parts); i++) {
        stamp = (stamp ^ parts[i]) * 0x9e3779b97f4a7c15;
        stamp ^= stamp >> 29;
    }
    return stamp;
}

Node *node_new(Export *export, Identity identity)
{
    Tree *tree = export->tree;
    guint count = g_hash_table_size(tree->nodes);
    if (count >= TREE_NODE_LIMIT)
        return NULL;
    if (count >= TREE_NODE_LIMIT / 4 * 3 && count % 16384 == 0)
        replay_everything(tree->replay);

    Node *node = g_new(Node, 1);
    *node = (Node){.id = ++tree->last_id, .export = g_rc_box_acquire(export), .identity = identity};
    g_hash_table_insert(tree->nodes, &node->id, node);
    return node;
}

Node *node_find(Export *export, const struct statx *status)
{
    Node key = {.export = export, .identity = status_identity(status)};
    return g_hash_table_lookup(export->tree->nodes_by_identity, &key);
}

Node *node_find_child(Node *parent, const char *name)
{
    Node key = {.parent = parent, .name = (char *)name};
    return g_hash_table_lookup(parent->export->tree->nodes_by_name, &key);
}

gboolean node_is(const Node *node, const struct statx *status)
{
    Identity identity = status_identity(status);
    return identities_equal(&node->identity, &identity);
}

void node_identify(Node *node, const Identity *identity)
{
    GHashTable *index = node->export->tree->nodes_by_identity;
    if (g_hash_table_lookup(index, node) == node)
        g_hash_table_remove(index, node);
    if (identity) {
        node->identity = *identity;
        g_hash_table_add(index, node);
    }
}

/* Returns the former parent, whose hold passes to the caller. */
static Node *take_name(Node *node)
{
    if (node->parent)
        g_hash_table_remove(node->export->tree->nodes_by_name, node);
    g_clear_pointer(&node->name, g_free);
    return g_steal_pointer(&node->parent);
}

static gboolean is_at_or_above(const Node *node, const Node *folder)
{
    while (folder && folder != node)
        folder = folder->parent;
    return folder != NULL;
}

void node_move(Node *node, Node *parent, const char *name)
{
    Node *displaced = parent ? node_find_child(parent, name) : NULL;
    if (displaced == node)
        return;
    G_GNUC_UNUSED g_autoptr(Node) former_parent = take_name(node);
    /* What is known of the tree may be out of date, but it must never hold a loop. */
    if (!parent || is_at_or_above(node, parent))
        return;
    node->parent = displaced ? take_name(displaced) : node_hold(parent);
    node->name = g_strdup(name);
    node->was_unlinked_by_guest = false;
    g_hash_table_add(node->export->tree->nodes_by_name, node);
}

Node *node_enter(Node *parent, const char *name, const struct statx *status)
{
    Export *export = parent->export;
    Node *node = node_find(export, status);
    /* Changes in a folder that was cut off from the top could not be replayed, so the guest must
     * not go on using what it has cached of it. */
    if (node && S_ISDIR(status->stx_mode) &&
        (!is_at_or_above(export->top, node) || is_at_or_above(node, parent)))
        node = NULL;
    if (!node) {
        node = node_new(export, status_identity(status));
        if (!node)
            return NULL;
        node_identify(node, &node->identity);
    }
    node_move(node, parent, name);
    return node;
}

Node *node_hold(Node *node)
{
    node->holds++;
    return node;
}

void node_release(Node *node)
{
    while (node && --node->holds == 0 && node->lookups == 0) {
        Tree *tree = node->export->tree;
        Node *parent = take_name(node);
        watcher_remove(tree->watcher, node);
        node_identify(node, NULL);
        g_hash_table_remove(tree->nodes, &node->id);
        export_release(node->export);
        g_free(node);
        node = parent;
    }
}

void node_forget(Node *node, guint64 lookups)
{
    node->lookups -= MIN(lookups, node->lookups);
    node_release(node_hold(node));
}

static gboolean prepend_name(const char *buffer, char **start, const char *name)
{
    gsize length = strlen(name);
    if ((gsize)(*start - buffer) <= length)
        return FALSE;
    if (**start)
        *--*start = '/';
    *start -= length;
    memcpy(*start, name, length);
    return TRUE;
}

int node_path(const Node *node, const char *name, char *path)
{
    char *start = path + PATH_MAX - 1;
    *start = '\0';
    if (name && !prepend_name(path, &start, name))
        return ENAMETOOLONG;
    for (; node->parent; node = node->parent) {
        if (!prepend_name(path, &start, node->name))
            return ENAMETOOLONG;
    }
    memmove(path, start, (gsize)(path + PATH_MAX - start));
    return node == node->export->top ? 0 : ESTALE;
}

Handle *handle_new(Node *node, int fd, gboolean is_writable)
{
    Tree *tree = node->export->tree;
    Handle *handle = g_new(Handle, 1);
    *handle = (Handle){
        .id = ++tree->last_id, .node = node_hold(node), .fd = fd, .is_writable = is_writable};
    node->handles = g_slist_prepend(node->handles, handle);
    g_hash_table_insert(tree->handles, &handle->id, handle);
    return handle;
}

void handle_free(Handle *handle)
{
    Node *node = handle->node;
    Tree *tree = node->export->tree;
    g_hash_table_remove(tree->handles, &handle->id);
    node->handles = g_slist_remove(node->handles, handle);
    if (handle->staged_name)
        tree->staged_count--;
    node_release(handle->staged_parent);
    node_release(node);
    fd_clear(&handle->fd);
    g_free(handle->staged_name);
    g_free(handle);
}
