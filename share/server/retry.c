#include "share/server/retry.h"

#include "share/beneath.h"

#include <fcntl.h>

static Retry *slot_of(Tree *tree, guint32 thread)
{
    return &tree->retries[thread % G_N_ELEMENTS(tree->retries)];
}

static void drop_handle(Tree *tree, Retry *retry)
{
    Handle *handle = tree_handle(tree, retry->handle);
    if (handle)
        handle_free(handle);
    retry->handle = 0;
}

void retry_expect(Tree *tree, guint32 thread)
{
    slot_of(tree, thread)->thread = thread;
}

int retry_open(guint32 thread, Place *place)
{
    if (thread == 0 || slot_of(place->export->tree, thread)->thread != thread ||
        !S_ISREG(place->status.stx_mode))
        return -1;
    auto_fd fd = beneath_open(place->folder, place->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct statx status;
    if (fd < 0 || status_read(fd, "", &status) != 0 || !S_ISREG(status.stx_mode))
        return -1;
    place->status = status;
    return g_steal_fd(&fd);
}

void retry_hold(guint32 thread, Node *node, int fd)
{
    Retry *retry = slot_of(node->export->tree, thread);
    drop_handle(node->export->tree, retry);
    retry->handle = handle_new(node, fd, FALSE)->id;
}

Handle *retry_finish(guint32 thread, Node *node)
{
    Tree *tree = node->export->tree;
    Retry *retry = slot_of(tree, thread);
    if (retry->thread != thread)
        return NULL;
    Handle *handle = tree_handle(tree, retry->handle);
    if (handle && handle->node != node) {
        drop_handle(tree, retry);
        handle = NULL;
    }
    *retry = (Retry){0};
    return handle;
}
