/* The shares, and the files in them that the guest knows (nodes) or has open (handles).
 *
 * A node holds no descriptor. It is a host inode together with the folder and name where it was
 * last seen, and every request finds it again from the top of its share (place.h). If the host has
 * put something else there the answer is ESTALE, on which the guest's kernel repeats its lookup. */
#pragma once

#include "share/rules.h"

#include <stdbool.h>
#include <sys/stat.h>

#define TREE_NODE_LIMIT 1000000

typedef struct Tree Tree;
typedef struct Node Node;
typedef struct Keeper Keeper;
typedef struct Journal Journal;
typedef struct Watcher Watcher;
typedef struct Replay Replay;
typedef struct Listing Listing;

/* A share as the server holds it. It lives until it is removed and its last node is gone. */
typedef struct {
    Tree *tree;
    char *name;
    Node *top; /* NULL once the share is removed */
    int host_fd;
    int private_fd;
    gboolean read_only;
    gboolean was_used;
    guint view; /* how often new rules have changed what the guest sees */
    ShareRules *rules;
    Keeper *keeper;   /* NULL if read-only */
    Journal *journal; /* likewise */
} Export;

/* File systems reuse inode numbers at once, so the time of birth is part of it. */
typedef struct {
    guint64 device;
    guint64 inode;
    gint64 birth;
    mode_t type;
} Identity;

struct Node {
    guint64 id;
    Export *export;
    Identity identity;
    Node *parent; /* with name, NULL for the top of a share and for a file that lost its name */
    char *name;
    guint64 lookups;    /* the guest's references */
    guint holds;        /* the server's: children, handles, and changes not yet replayed */
    guint64 stamp;      /* status_stamp() as the guest last heard it */
    gint64 last_lookup; /* monotonic */
    GSList *handles;
    int watch; /* an inotify watch on this folder, or 0 */
    bool is_private;
    bool pages_are_current;
    bool was_unlinked_by_guest;
};

typedef struct {
    guint64 id;
    Node *node;
    int fd;
    gboolean is_writable;
    gboolean has_written;
    Node *staged_parent; /* these two: where the content is meant to go; see staging.h */
    char *staged_name;
} Handle;

/* See retry.h. */
typedef struct {
    guint32 thread;
    guint64 handle;
} Retry;

typedef void (*TreeEventFunc)(json_t *event, void *data); /* steals @event */

struct Tree {
    GHashTable *exports; /* by name */
    GHashTable *nodes;   /* by ID */
    GHashTable *nodes_by_identity;
    GHashTable *nodes_by_name;
    GHashTable *handles;
    GHashTable *saved; /* share name -> GBytes; see saved.h */
    guint64 last_id;
    guint64 first_device;
    guint handle_limit;
    guint staged_count;
    uid_t uid;
    gid_t gid;
    Watcher *watcher;
    Replay *replay;
    GQueue listings;
    Retry retries[16];
    struct {
        gint64 second;
        guint count;
    } refusals;
    TreeEventFunc on_event;
    void *data;
};

Tree *tree_new(guint watch_limit, guint handle_limit, TreeEventFunc on_event, void *data);
void tree_free(Tree *tree);

/* NULL for an ID that is unknown. */
Node *tree_node(Tree *tree, guint64 id);
Handle *tree_handle(Tree *tree, guint64 id);

/* lstat() with the time of birth; "" is @folder itself. Returns 0 or an errno. */
int status_read(int folder, const char *name, struct statx *status);
Identity status_identity(const struct statx *status);

/* Differs after any change to the file. */
guint64 status_stamp(const struct statx *status);

/* A node with no name, which lookups do not find. NULL if there are too many. */
Node *node_new(Export *export, Identity identity);

/* The node for the file that is now @name in @parent: the known one, moved there, or a new one. */
Node *node_enter(Node *parent, const char *name, const struct statx *status);

Node *node_find(Export *export, const struct statx *status);
Node *node_find_child(Node *parent, const char *name);
gboolean node_is(const Node *node, const struct statx *status);

/* Gives the node a new name, or none if @parent is NULL. The node that had the name loses it. */
void node_move(Node *node, Node *parent, const char *name);

/* From now on lookups find the node as @identity, or never if that is NULL. */
void node_identify(Node *node, const Identity *identity);

/* A node is freed when neither the guest nor the server refers to it. */
Node *node_hold(Node *node);
void node_release(Node *node);
void node_forget(Node *node, guint64 lookups);

/* Writes the path of @name in @node, or of @node if @name is NULL, to the PATH_MAX bytes at @path.
 * Returns 0 or an errno. */
int node_path(const Node *node, const char *name, char *path);

/* Takes ownership of @fd. */
Handle *handle_new(Node *node, int fd, gboolean is_writable);
void handle_free(Handle *handle);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Node, node_release)
