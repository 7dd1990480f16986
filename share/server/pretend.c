/* Answers for the guest's share-replay applet, which repeats what the host has already done so
 * that the guest's kernel hears of it (wire/share-replay.h). Nothing here changes a host's file. */
#include "share/server/request.h"

#include "share/beneath.h"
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

/* Files in it would be hidden by a mount. They get there if the guest's init misses the mkdir. */
static gboolean can_be_mount_point(const Place *place)
{
    if (place->class != SHARE_PATH_GUEST_ONLY || place->parent->is_private)
        return FALSE;
    if (!place->exists)
        return TRUE;
    g_autoptr(DIR) listing = beneath_open_listing(place->folder, place->name);
    return listing && !beneath_next_entry(listing);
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
    if (request->header->gid == SHARE_GID_MOUNT_POINT && can_be_mount_point(&place))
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
    if (request->header->gid == SHARE_GID_MOUNT_POINT) {
        if (type != S_IFDIR || !can_be_mount_point(&place))
            return EOPNOTSUPP;
        if (!place.exists)
            return op_mkdir(request);
    }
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
