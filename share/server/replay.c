#include "share/server/replay.h"

#include "common/files.h"
#include "share/server/place.h"
#include "share/server/vhost-user.h"
#include "share/server/watcher.h"
#include "wire/share-replay.h"

#include <errno.h>
#include <glib-unix.h>
#include <sys/socket.h>

/* Saving a file is several operations, which are worth replaying as one. */
#define SETTLE_MS 15

/* Past this many, starting from an empty cache is faster than replaying. */
#define PENDING_LIMIT 1000

/* A guest that holds on to more than this describes only spoils its own view. */
#define COMPARISON_LIMIT ((gsize)16 << 20)

typedef struct {
    Node *folder;
    char *name;
    HostChange change;
} Pending;

typedef enum {
    RESYNC_NONE,
    RESYNC_FORGET,  /* the guest must drop its caches */
    RESYNC_COMPARE, /* it has, and the nodes that are left must be compared with the host */
} Resync;

struct Replay {
    Tree *tree;
    GPtrArray *pending; /* in the order of each name's first change */
    GHashTable *pending_by_name;
    Resync resync;
    guint timer;

    int socket;
    guint reader;
    guint writer;
    gboolean has_asked_for_socket;
    GString *output;
    gboolean is_in_flight;

    gint64 sync_waiting;   /* the newest ID that needs the next batch, or 0 */
    gint64 sync_in_flight; /* the newest that needs only the batch in flight, or 0 */
};

static void advance(Replay *replay);

static guint hash_pending(gconstpointer key)
{
    const Pending *pending = key;
    return g_str_hash(pending->name) ^ (guint)pending->folder->id;
}

static gboolean equal_pending(gconstpointer first, gconstpointer second)
{
    const Pending *one = first;
    const Pending *other = second;
    return one->folder == other->folder && g_str_equal(one->name, other->name);
}

static void free_pending(gpointer data)
{
    Pending *pending = data;
    node_release(pending->folder);
    g_free(pending->name);
    g_free(pending);
}

Replay *replay_new(Tree *tree)
{
    Replay *replay = g_new(Replay, 1);
    *replay = (Replay){.tree = tree,
                       .pending = g_ptr_array_new_with_free_func(free_pending),
                       .pending_by_name = g_hash_table_new(hash_pending, equal_pending),
                       .socket = -1,
                       .output = g_string_new(NULL)};
    return replay;
}

static void detach(Replay *replay)
{
    g_clear_handle_id(&replay->reader, g_source_remove);
    g_clear_handle_id(&replay->writer, g_source_remove);
    fd_clear(&replay->socket);
    g_string_truncate(replay->output, 0);
    if (replay->is_in_flight)
        replay->resync = RESYNC_FORGET;
    replay->is_in_flight = FALSE;
    replay->sync_waiting = MAX(replay->sync_waiting, replay->sync_in_flight);
    replay->sync_in_flight = 0;
}

void replay_free(Replay *replay)
{
    detach(replay);
    g_clear_handle_id(&replay->timer, g_source_remove);
    g_hash_table_unref(replay->pending_by_name);
    g_ptr_array_unref(replay->pending);
    g_string_free(replay->output, TRUE);
    g_free(replay);
}

static gboolean on_settled(gpointer data)
{
    Replay *replay = data;
    replay->timer = 0;
    advance(replay);
    return G_SOURCE_REMOVE;
}

static void advance_soon(Replay *replay)
{
    if (!replay->timer)
        replay->timer = g_timeout_add(SETTLE_MS, on_settled, replay);
}

void replay_everything(Replay *replay)
{
    replay->resync = RESYNC_FORGET;
    advance_soon(replay);
}

static void add_pending(Node *folder, const char *name, HostChange change)
{
    Replay *replay = folder->export->tree->replay;
    Pending *pending =
        g_hash_table_lookup(replay->pending_by_name, &(Pending){folder, (char *)name, 0});
    if (!pending && replay->pending->len >= PENDING_LIMIT) {
        replay_everything(replay);
        return;
    }
    if (!pending) {
        pending = g_new(Pending, 1);
        *pending = (Pending){node_hold(folder), g_strdup(name), 0};
        g_ptr_array_add(replay->pending, pending);
        g_hash_table_add(replay->pending_by_name, pending);
    }
    pending->change |= change;
    advance_soon(replay);
}

void replay_note(Node *folder, const char *name, HostChange change)
{
    char path[PATH_MAX];
    if (node_path(folder, name, path) != 0 ||
        share_path_is_private(share_rules_classify(folder->export->rules, path)))
        return;
    Node *node = node_find_child(folder, name);
    if (node && change != HOST_ATTRIBUTES)
        node->pages_are_current = false;
    add_pending(folder, name, change);
}

static void add_step(Replay *replay, ReplayStep step, const Export *export, const char *path)
{
    g_string_append_c(replay->output, (char)step);
    if (export)
        g_string_append_printf(replay->output, "%s%s%s", export->name, *path ? "/" : "", path);
    g_string_append_c(replay->output, '\0');
}

/* What happened in between no longer matters; the steps lead to what is there now. */
static void add_change(Replay *replay, Node *folder, const char *name, HostChange change)
{
    PLACE(place);
    if (place_of_name(&place, folder, name) != 0)
        return;
    if (!place.exists || (change & HOST_REMOVED))
        add_step(replay, REPLAY_REMOVE, place.export, place.path);
    if (!place.exists)
        return;

    mode_t mode = place.status.stx_mode;
    if (change & (HOST_CREATED | HOST_REMOVED))
        add_step(replay,
                 S_ISDIR(mode)   ? REPLAY_CREATE_FOLDER
                 : S_ISLNK(mode) ? REPLAY_CREATE_LINK
                                 : REPLAY_CREATE_FILE,
                 place.export, place.path);
    if (S_ISREG(mode) && (change & HOST_MODIFIED))
        add_step(replay, REPLAY_MODIFY, place.export, place.path);
    else if (change & (HOST_MODIFIED | HOST_ATTRIBUTES))
        add_step(replay, REPLAY_ATTRIBUTES, place.export, place.path);
}

static void add_refresh(Replay *replay, const Node *node)
{
    char path[PATH_MAX];
    if (node_path(node, NULL, path) == 0)
        add_step(replay, REPLAY_REFRESH, node->export, path);
}

static void add_pending_changes(Replay *replay)
{
    g_autoptr(GHashTable) folders = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < replay->pending->len; i++) {
        const Pending *pending = replay->pending->pdata[i];
        add_change(replay, pending->folder, pending->name, pending->change);
        if (pending->change & (HOST_CREATED | HOST_REMOVED))
            g_hash_table_add(folders, pending->folder);
    }
    g_autoptr(GList) changed = g_hash_table_get_keys(folders);
    for (GList *next = changed; next; next = next->next)
        add_refresh(replay, next->data);
}

static void add_differences(Replay *replay)
{
    g_autoptr(GList) nodes = g_hash_table_get_values(replay->tree->nodes);
    for (GList *next = nodes; next && replay->output->len < COMPARISON_LIMIT; next = next->next) {
        Node *node = next->data;
        PLACE(place);
        if (place_of_node(&place, node) != 0) {
            if (node->parent)
                add_change(replay, node->parent, node->name, HOST_REMOVED | HOST_MODIFIED);
        } else if (status_stamp(&place.status) != node->stamp) {
            node->pages_are_current = false;
            add_step(replay, S_ISREG(node->identity.type) ? REPLAY_MODIFY : REPLAY_ATTRIBUTES,
                     node->export, place.path);
        } else if (S_ISDIR(node->identity.type)) {
            add_refresh(replay, node);
        }
    }
}

static gboolean on_writable(int socket, GIOCondition condition, gpointer data)
{
    Replay *replay = data;
    ssize_t count =
        send(socket, replay->output->str, replay->output->len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0)
        g_string_erase(replay->output, 0, count);
    if (replay->output->len > 0 && (count >= 0 || errno == EAGAIN))
        return G_SOURCE_CONTINUE;
    replay->writer = 0;
    return G_SOURCE_REMOVE;
}

static void send_batch(Replay *replay)
{
    if (replay->resync == RESYNC_FORGET) {
        add_step(replay, REPLAY_FORGET_ALL, NULL, NULL);
        replay->resync = RESYNC_COMPARE;
    } else {
        add_pending_changes(replay);
        g_hash_table_remove_all(replay->pending_by_name);
        g_ptr_array_set_size(replay->pending, 0);
        if (replay->resync == RESYNC_COMPARE)
            add_differences(replay);
        replay->resync = RESYNC_NONE;
        replay->sync_in_flight = replay->sync_waiting;
        replay->sync_waiting = 0;
    }
    add_step(replay, REPLAY_END, NULL, NULL);
    replay->is_in_flight = TRUE;
    replay->writer = g_unix_fd_add(replay->socket, G_IO_OUT, on_writable, replay);
}

static void report_synced(Replay *replay, gint64 *id)
{
    if (*id)
        replay->tree->on_event(json_pack("{ss sI}", "event", "synced", "id", (json_int_t)*id),
                               replay->tree->data);
    *id = 0;
}

static void advance(Replay *replay)
{
    if (replay->is_in_flight)
        return;
    if (replay->pending->len == 0 && replay->resync == RESYNC_NONE) {
        report_synced(replay, &replay->sync_waiting);
    } else if (replay->socket >= 0) {
        send_batch(replay);
    } else if (!replay->has_asked_for_socket) {
        replay->has_asked_for_socket = TRUE;
        replay->tree->on_event(json_pack("{ss}", "event", "needs-replay"), replay->tree->data);
    }
}

static gboolean on_answer(int socket, GIOCondition condition, gpointer data)
{
    Replay *replay = data;
    char answer;
    ssize_t count = recv(socket, &answer, 1, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN)
        return G_SOURCE_CONTINUE;
    if (count == 1 && replay->is_in_flight && replay->output->len == 0) {
        replay->is_in_flight = FALSE;
        report_synced(replay, &replay->sync_in_flight);
    } else {
        detach(replay);
    }
    if (replay->sync_waiting)
        advance(replay);
    else
        advance_soon(replay);
    return G_SOURCE_CONTINUE;
}

void replay_attach(Replay *replay, int socket)
{
    detach(replay);
    replay->socket = socket;
    replay->has_asked_for_socket = FALSE;
    replay->reader = g_unix_fd_add_full(GUEST_PRIORITY, socket, G_IO_IN, on_answer, replay, NULL);
    advance(replay);
}

void replay_sync(Replay *replay, gint64 id)
{
    watcher_drain(replay->tree->watcher, NULL, 0);
    replay->sync_waiting = id;
    advance(replay);
}
