/* Answers for the guest's share-replay applet, which repeats what the host has already done so
 * that the guest's kernel hears of it (wire/share-replay.h). Nothing here changes a file. */
#include "share/server/request.h"

#include "wire/share-replay.h"

#include <errno.h>

/* Whether the guest has looked up what is at @place now. */
static gboolean is_known(const Place *place)
{
    Node *node = node_find_child(place->parent, place->name);
    return place->exists && node && node->lookups > 0 && node_is(node, &place->status);
}

/* Something must be there for the guest's kernel to remove. */
static int reply_with_ghost(Request *request)
{
    Node *node = node_find_child(request->node, request->name);
    if (!node)
        node = node_new(request->node->export, (Identity){.inode = 1, .type = S_IFREG});
    if (!node)
        return ENFILE;
    struct statx status = attributes_of_ghost(node);
    status.stx_nlink = 1;
    struct fuse_entry_out *entry = request_reply(request, sizeof *entry);
    attributes_fill_entry(entry, node, &status);
    entry->entry_valid = entry->attr_valid = 0;
    return 0;
}

int op_pretend_lookup(Request *request)
{
    PLACE(place);
    int failure = place_of_name(&place, request->node, request->name);
    if (failure)
        return failure;
    if (request->header->gid == REPLAY_GID_REMOVE && !place.exists)
        return reply_with_ghost(request);
    if (request->header->gid == REPLAY_GID_REMOVE && !is_known(&place))
        return ENOENT;
    /* Denying a folder that is in use would unmount what is mounted beneath it. */
    if (request->header->gid == REPLAY_GID_CREATE &&
        !(is_known(&place) && S_ISDIR(place.status.stx_mode)))
        return ENOENT;
    return op_lookup(request);
}

int op_pretend_create(Request *request)
{
    guint32 opcode = request->header->opcode;
    mode_t type = opcode == FUSE_MKDIR ? S_IFDIR : opcode == FUSE_SYMLINK ? S_IFLNK : S_IFREG;
    PLACE(place);
    int failure = place_of_name(&place, request->node, request->name);
    if (failure)
        return failure;
    if (!place.exists || (place.status.stx_mode & S_IFMT) != type)
        return ENOENT;
    return attributes_enter(request_reply(request, sizeof(struct fuse_entry_out)), &place) ? 0
                                                                                           : ENFILE;
}

int op_pretend_remove(Request *request)
{
    PLACE(place);
    int failure = place_of_name(&place, request->node, request->name);
    if (failure || is_known(&place))
        return failure ? failure : EEXIST;
    /* The guest's kernel marks its inode as dead, so the file needs a new one if it was moved. */
    Node *node = node_find_child(request->node, request->name);
    if (node) {
        node_identify(node, NULL);
        node_move(node, NULL, NULL);
    }
    return 0;
}

/* Without FOPEN_KEEP_CACHE the guest drops the file's pages. No handle has the ID 0. */
int op_pretend_open(Request *request)
{
    struct fuse_open_out *answer = request_reply(request, sizeof *answer);
    answer->open_flags = FOPEN_NOFLUSH;
    return 0;
}
