/* FUSE requests, as in <linux/fuse.h>.
 *
 * request_answer() checks a request's shape against a table and hands it to an operation, which
 * returns 0 or an errno. Nothing depends on FUSE_INIT, so a guest that mounted the file system
 * from another server process can be served. */
#pragma once

#include "share/server/place.h"
#include "share/server/watcher.h"

#include <linux/fuse.h>

#define REQUEST_DATA_LIMIT ((gsize)1 << 20)

typedef struct {
    Tree *tree;
    const struct fuse_in_header *header;
    Node *node;            /* NULL for the top of the file system, which lists the shares */
    const void *arguments; /* as long as the operation's structure */
    const char *name;      /* one valid component, if the operation takes a name */
    const char *data;      /* whatever follows */
    gsize data_length;

    char *reply; /* has space for REQUEST_DATA_LIMIT, however little room the guest gave */
    gsize reply_length;
    gsize reply_room;

    OwnChange own[2];
    guint own_count;
} Request;

/* A VirtqueueFunc whose data is the Tree. */
gsize request_answer(const char *bytes, gsize length, char *reply, gsize reply_room, void *tree);

/* Appends @length zeroed bytes to the reply, for the caller to fill. */
void *request_reply(Request *request, gsize length);

/* The string at the start of the data, which it consumes; NULL if there is none. */
const char *request_take_string(Request *request);

/* The same, but NULL too unless it is a valid name. */
const char *request_take_name(Request *request);

/* The handle @id if it belongs to the request's node, else NULL. */
Handle *request_handle(const Request *request, guint64 id);

/* Records that the request changes @place: for review, and so that the change does not echo. */
void request_changes(Request *request, const Place *place);

/* attributes.c: what the guest is told of a file. */
guint64 attributes_inode(const Tree *tree, guint64 device, guint64 inode);
void attributes_reply(Request *request, Node *node, const struct statx *status);

/* Fills @entry and counts a lookup of @node. */
void attributes_fill_entry(struct fuse_entry_out *entry, Node *node, const struct statx *status);

/* The same for what exists at @place, which gets a node. Returns NULL if there are too many. */
Node *attributes_enter(struct fuse_entry_out *entry, Place *place);

/* A status for a node whose file is gone. */
struct statx attributes_of_ghost(const Node *node);

/* Where a node's attributes are read and set: by its place or, if it has lost that, a handle. */
int attributes_find(Node *node, Place *place, Handle **handle);

int op_lookup(Request *request);
int op_getattr(Request *request);
int op_setattr(Request *request);
int op_readlink(Request *request);
int op_statfs(Request *request);

/* names.c */
int op_mknod(Request *request);
int op_mkdir(Request *request);
int op_symlink(Request *request);
int op_link(Request *request);
int op_remove(Request *request);
int op_rename(Request *request);

/* Checks that @place is free and that the guest may put an entry of @type there. */
int names_allow_create(Request *request, Place *place, mode_t type);

/* Replies with the entry that the guest has just made. @node may be NULL. */
int names_end_create(Request *request, Place *place, Node **node);

/* content.c */
int op_open(Request *request);
int op_create(Request *request);
int op_read(Request *request);
int op_write(Request *request);
int op_fallocate(Request *request);
int op_lseek(Request *request);
int op_flush(Request *request);
int op_fsync(Request *request);
int op_fsyncdir(Request *request);
int op_release(Request *request);

/* Sets the size through @handle, under the guard. */
int content_truncate(Request *request, Handle *handle, guint64 size);

/* Opens the file at @place for @node, under the guard. NULL with errno on failure. */
Handle *content_open(Node *node, const Place *place, int access);

/* listing.c */
int op_readdir(Request *request);

/* pretend.c: requests of the guest's share-replay applet (wire/share-replay.h). */
int op_pretend_lookup(Request *request);
int op_pretend_create(Request *request);
int op_pretend_remove(Request *request);
int op_pretend_open(Request *request);
