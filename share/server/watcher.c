#include "share/server/watcher.h"

#include "share/beneath.h"
#include "share/server/replay.h"
#include "share/server/vhost-user.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>

#define EVENT_MASK                                                                                 \
    (IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB | IN_EXCL_UNLINK | IN_ONLYDIR)

/* Enough for the kernel's default queue, and an end even if the host never stops writing. */
#define READS_PER_DRAIN 64

struct Watcher {
    Tree *tree;
    int fd;
    guint source;
    guint limit;
    GHashTable *nodes; /* watch -> GPtrArray of nodes; shares may overlap */
};

static gboolean on_readable(int fd, GIOCondition condition, gpointer watcher)
{
    watcher_drain(watcher, NULL, 0);
    return G_SOURCE_CONTINUE;
}

Watcher *watcher_new(Tree *tree, guint limit)
{
    Watcher *watcher = g_new(Watcher, 1);
    *watcher =
        (Watcher){tree, inotify_init1(IN_NONBLOCK | IN_CLOEXEC), 0, limit,
                  g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref)};
    if (watcher->fd >= 0)
        watcher->source =
            g_unix_fd_add_full(GUEST_PRIORITY, watcher->fd, G_IO_IN, on_readable, watcher, NULL);
    return watcher;
}

void watcher_free(Watcher *watcher)
{
    g_clear_handle_id(&watcher->source, g_source_remove);
    fd_clear(&watcher->fd);
    g_hash_table_unref(watcher->nodes);
    g_free(watcher);
}

/* inotify does not hear what other machines do. */
static gboolean is_local(int folder)
{
    static const guint32 remote[] = {NFS_SUPER_MAGIC,  FUSE_SUPER_MAGIC, V9FS_MAGIC,
                                     CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC,
                                     AFS_FS_MAGIC};
    struct statfs system;
    if (fstatfs(folder, &system) < 0)
        return FALSE;
    for (gsize i = 0; i < G_N_ELEMENTS(remote); i++) {
        if ((guint32)system.f_type == remote[i])
            return FALSE;
    }
    return TRUE;
}

void watcher_add(Watcher *watcher, Node *node, int parent_fd, const char *name)
{
    if (node->watch || g_hash_table_size(watcher->nodes) >= watcher->limit)
        return;
    /* inotify takes only a path, and a detached mount has none but the working folder. */
    auto_fd folder = beneath_open(parent_fd, name, O_PATH | O_DIRECTORY, 0);
    if (folder < 0 || !is_local(folder) || fchdir(folder) < 0)
        return;
    int watch = inotify_add_watch(watcher->fd, ".", EVENT_MASK);
    if (watch < 0)
        return;

    GPtrArray *nodes = g_hash_table_lookup(watcher->nodes, GINT_TO_POINTER(watch));
    if (!nodes) {
        nodes = g_ptr_array_new();
        g_hash_table_insert(watcher->nodes, GINT_TO_POINTER(watch), nodes);
    }
    g_ptr_array_add(nodes, node);
    node->watch = watch;
}

void watcher_remove(Watcher *watcher, Node *node)
{
    GPtrArray *nodes = g_hash_table_lookup(watcher->nodes, GINT_TO_POINTER(node->watch));
    if (nodes && g_ptr_array_remove_fast(nodes, node) && nodes->len == 0) {
        inotify_rm_watch(watcher->fd, node->watch);
        g_hash_table_remove(watcher->nodes, GINT_TO_POINTER(node->watch));
    }
    node->watch = 0;
}

static gboolean is_own(const Node *folder, const char *name, const OwnChange *own, guint count)
{
    for (guint i = 0; i < count; i++) {
        if (own[i].parent == folder && g_str_equal(own[i].name, name))
            return TRUE;
    }
    return FALSE;
}

static HostChange change_of(guint32 mask)
{
    if (mask & IN_MOVED_TO)
        return HOST_REMOVED | HOST_CREATED | HOST_MODIFIED;
    if (mask & IN_CREATE)
        return HOST_CREATED;
    if (mask & (IN_DELETE | IN_MOVED_FROM))
        return HOST_REMOVED;
    return mask & IN_MODIFY ? HOST_MODIFIED : HOST_ATTRIBUTES;
}

static void handle_event(Watcher *watcher, const struct inotify_event *event, const OwnChange *own,
                         guint count)
{
    if (event->mask & IN_Q_OVERFLOW)
        replay_everything(watcher->tree->replay);
    GPtrArray *watching = g_hash_table_lookup(watcher->nodes, GINT_TO_POINTER(event->wd));
    if (!watching)
        return;
    g_autoptr(GPtrArray) nodes = g_ptr_array_copy(watching, NULL, NULL);

    for (guint i = 0; i < nodes->len; i++) {
        Node *folder = nodes->pdata[i];
        if (event->mask & IN_IGNORED)
            watcher_remove(watcher, folder);
        else if (event->len > 0 && !is_own(folder, event->name, own, count))
            replay_note(folder, event->name, change_of(event->mask));
    }
}

void watcher_drain(Watcher *watcher, const OwnChange *own, guint count)
{
    _Alignas(struct inotify_event) char events[32768];
    for (int reads = 0; reads < READS_PER_DRAIN; reads++) {
        ssize_t length = read(watcher->fd, events, sizeof events);
        for (ssize_t offset = 0; offset < length;) {
            const struct inotify_event *event = (const void *)(events + offset);
            handle_event(watcher, event, own, count);
            offset += (ssize_t)(sizeof *event + event->len);
        }
        if (length < (ssize_t)(sizeof events / 2))
            return;
    }
}
