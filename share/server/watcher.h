/* Watches the host's folders that the guest knows, and passes what changes to replay.h.
 * The guest may cache what it learns of a watched folder for long, and of any other for a second.
 */
#pragma once

#include "share/server/tree.h"

/* A name that the guest's own request changed. */
typedef struct {
    Node *parent;
    char *name;
} OwnChange;

Watcher *watcher_new(Tree *tree, guint limit);
void watcher_free(Watcher *watcher);

/* @name in @parent_fd is the node's folder. Sets node->watch if a watch can be had. */
void watcher_add(Watcher *watcher, Node *node, int parent_fd, const char *name);
void watcher_remove(Watcher *watcher, Node *node);

/* Reads the events that are waiting. Those on the @count names in @own are not the host's doing,
 * and must not echo back. */
void watcher_drain(Watcher *watcher, const OwnChange *own, guint count);
