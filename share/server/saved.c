#include "share/server/saved.h"

#include "common/files.h"
#include "share/server/place.h"
#include "share/server/replay.h"
#include "share/server/watcher.h"

#include <fcntl.h>
#include <unistd.h>

#define FORMAT "vmctl file server 1"

/* The file is FORMAT with its NUL, the last ID, and for each share its name with a NUL, the length
 * of its records, and those. A record is followed by its name and a NUL. The first is the share's
 * top, folders come before their entries, and handles come last. */
typedef struct {
    guint64 id;
    guint64 parent;  /* of a handle: its node */
    guint64 lookups; /* 0 for a handle */
    guint64 stamp;   /* of the top: the share's view */
    guint32 type;    /* 0 for a handle */
    guint32 access;  /* of a handle */
} Record;

static void add_record(GString *bytes, Record record, const char *name)
{
    g_string_append_len(bytes, (const char *)&record, sizeof record);
    g_string_append_len(bytes, name, (gssize)strlen(name) + 1);
}

static void add_node(GString *bytes, GHashTable *added, Node *node)
{
    if (!g_hash_table_add(added, node))
        return;
    add_node(bytes, added, node->parent);
    add_record(
        bytes,
        (Record){node->id, node->parent->id, node->lookups, node->stamp, node->identity.type, 0},
        node->name);
}

static GString *records_of(Export *export)
{
    GString *bytes = g_string_new(NULL);
    g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);
    Node *top = export->top;
    g_hash_table_add(added, top);
    add_record(bytes, (Record){top->id, 0, top->lookups, export->view, S_IFDIR, 0}, "");

    char path[PATH_MAX];
    g_autoptr(GList) nodes = g_hash_table_get_values(export->tree->nodes);
    for (GList *next = nodes; next; next = next->next) {
        Node *node = next->data;
        if (node->export == export && node_path(node, NULL, path) == 0)
            add_node(bytes, added, node);
    }
    g_autoptr(GList) handles = g_hash_table_get_values(export->tree->handles);
    for (GList *next = handles; next; next = next->next) {
        const Handle *handle = next->data;
        if (g_hash_table_contains(added, handle->node))
            add_record(bytes,
                       (Record){.id = handle->id,
                                .parent = handle->node->id,
                                .access = (guint32)fcntl(handle->fd, F_GETFL) & O_ACCMODE},
                       "");
    }
    return bytes;
}

gboolean saved_write(Tree *tree, int fd)
{
    gboolean is_written = fd_write_all(fd, FORMAT, sizeof FORMAT) &&
                          fd_write_all(fd, &tree->last_id, sizeof tree->last_id);
    g_autoptr(GList) exports = g_hash_table_get_values(tree->exports);
    for (GList *next = exports; next && is_written; next = next->next) {
        Export *export = next->data;
        g_autoptr(GString) records = records_of(export);
        guint64 length = records->len;
        is_written = fd_write_all(fd, export->name, strlen(export->name) + 1) &&
                     fd_write_all(fd, &length, sizeof length) &&
                     fd_write_all(fd, records->str, records->len);
    }
    return is_written && fsync(fd) == 0;
}

typedef struct {
    const char *at;
    const char *end;
} Reader;

static Reader reader_of(GBytes *bytes)
{
    gsize length;
    const char *start = g_bytes_get_data(bytes, &length);
    return start ? (Reader){start, start + length} : (Reader){0};
}

static gboolean take(Reader *reader, void *value, gsize length)
{
    if (length > (gsize)(reader->end - reader->at))
        return FALSE;
    memcpy(value, reader->at, length);
    reader->at += length;
    return TRUE;
}

static const char *take_string(Reader *reader)
{
    const char *string = reader->at;
    const char *end = string ? memchr(string, '\0', (gsize)(reader->end - string)) : NULL;
    if (end)
        reader->at = end + 1;
    return end ? string : NULL;
}

gboolean saved_load(Tree *tree, int fd, GError **error)
{
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(fd, FALSE, error);
    if (!file)
        return FALSE;
    g_autoptr(GBytes) bytes = g_mapped_file_get_bytes(file);
    Reader reader = reader_of(bytes);
    gboolean is_whole = g_strcmp0(take_string(&reader), FORMAT) == 0 &&
                        take(&reader, &tree->last_id, sizeof tree->last_id);
    while (is_whole && reader.at < reader.end) {
        const char *name = take_string(&reader);
        guint64 length;
        is_whole = name && take(&reader, &length, sizeof length) &&
                   length <= (gsize)(reader.end - reader.at);
        if (is_whole) {
            g_hash_table_replace(tree->saved, g_strdup(name), g_bytes_new(reader.at, length));
            reader.at += length;
        }
    }
    return is_whole || error_set(error, VMCTL_ERROR_INVALID,
                                 "the saved state of its shares is damaged, or from a newer vmctl; "
                                 "'vmctl stop' drops the saved memory");
}

static void take_id(Node *node, const Record *record)
{
    GHashTable *nodes = node->export->tree->nodes;
    g_hash_table_remove(nodes, &node->id);
    node->id = record->id;
    node->lookups = record->lookups;
    g_hash_table_insert(nodes, &node->id, node);
}

/* A node whose file has gone keeps its name, so that the guest is told of the loss. */
static void restore_node(Node *parent, const Record *record, const char *name)
{
    Node *node = node_new(parent->export, (Identity){.type = record->type});
    if (!node)
        return;
    take_id(node, record);
    node->stamp = record->stamp;
    node_move(node, parent, name);

    PLACE(place);
    if (place_of_name(&place, parent, name) != 0)
        return;
    /* The saved guest has a guest-only folder mounted here. */
    if (!place.exists && place.class == SHARE_PATH_GUEST_ONLY && S_ISDIR(record->type) &&
        !parent->is_private && place_prepare(&place) == 0 && mkdirat(place.folder, name, 0755) == 0)
        place_refresh(&place);
    if (!place.exists || (place.status.stx_mode & S_IFMT) != record->type)
        return;
    /* The guest never reads a link again, so one that has changed must be another node. */
    if (S_ISLNK(record->type) && status_stamp(&place.status) != record->stamp)
        return;
    Identity identity = status_identity(&place.status);
    node_identify(node, &identity);
    node->is_private = place_is_private(&place);
    if (S_ISDIR(record->type) && !node->is_private)
        watcher_add(parent->export->tree->watcher, node, place.folder, place.name);
}

/* The guard judges each write, so it need not judge the opening. */
static void restore_handle(Node *node, const Record *record)
{
    PLACE(place);
    int access = (int)record->access & O_ACCMODE;
    int fd = place_of_node(&place, node) == 0 ? place_open(&place, access) : -1;
    if (fd < 0)
        return;
    GHashTable *handles = node->export->tree->handles;
    Handle *handle = handle_new(node, fd, access != O_RDONLY);
    g_hash_table_remove(handles, &handle->id);
    handle->id = record->id;
    g_hash_table_insert(handles, &handle->id, handle);
}

void saved_restore(Export *export)
{
    Tree *tree = export->tree;
    GBytes *bytes = g_hash_table_lookup(tree->saved, export->name);
    Reader reader = bytes ? reader_of(bytes) : (Reader){0};
    Record record;
    for (const char *name;
         take(&reader, &record, sizeof record) && (name = take_string(&reader));) {
        Node *parent = tree_node(tree, record.parent);
        if (tree_node(tree, record.id) || tree_handle(tree, record.id))
            continue;
        if (record.parent == 0) {
            take_id(export->top, &record);
            export->view = (guint)record.stamp + 1;
            export->was_used = TRUE;
            watcher_add(tree->watcher, export->top, export->host_fd, "");
            replay_everything(tree->replay);
        } else if (parent && record.type) {
            restore_node(parent, &record, name);
        } else if (parent) {
            restore_handle(parent, &record);
        }
    }
    g_hash_table_remove(tree->saved, export->name);
}
