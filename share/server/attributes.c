/* Looking files up, and reading and setting their attributes. */
#include "share/server/request.h"

#include "common/files.h"
#include "share/server/guard.h"
#include "share/server/keeper.h"
#include "share/server/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* How long the guest may cache an answer, in seconds. */
#define VALID_WATCHED 86400
#define VALID_UNWATCHED 1

guint64 attributes_inode(const Tree *tree, guint64 device, guint64 inode)
{
    /* The guest sees one device. git compares only the low 32 bits, and JavaScript keeps 53. */
    return device == tree->first_device ? inode : inode ^ (device % 4093 + 1) << 40;
}

static guint64 validity_in(const Node *folder)
{
    return folder->watch || folder->is_private ? VALID_WATCHED : VALID_UNWATCHED;
}

static guint64 attribute_validity(const Node *node)
{
    if (node == node->export->top)
        return validity_in(node);
    if (!node->parent)
        return 0;
    guint64 validity = validity_in(node->parent);
    return S_ISDIR(node->identity.type) ? MIN(validity, validity_in(node)) : validity;
}

static struct fuse_attr describe(Node *node, const struct statx *status)
{
    const Tree *tree = node->export->tree;
    guint64 stamp = status_stamp(status);
    if (node->stamp != stamp)
        node->pages_are_current = false;
    node->stamp = stamp;

    /* The guest keeps a folder's listing until its time changes, as it must when the rules do. */
    guint32 nudge = S_ISDIR(status->stx_mode) ? node->export->view : 0;
    return (struct fuse_attr){
        .ino = attributes_inode(tree, status_identity(status).device, status->stx_ino),
        .size = status->stx_size,
        .blocks = status->stx_blocks,
        .atime = (guint64)status->stx_atime.tv_sec,
        .mtime = (guint64)status->stx_mtime.tv_sec,
        .ctime = (guint64)status->stx_ctime.tv_sec,
        .atimensec = status->stx_atime.tv_nsec,
        .mtimensec = (status->stx_mtime.tv_nsec + nudge) % 1000000000,
        .ctimensec = status->stx_ctime.tv_nsec,
        .mode = status->stx_mode & ~(S_ISDIR(status->stx_mode) ? 0 : S_ISUID | S_ISGID),
        .nlink = status->stx_nlink,
        .uid = tree->uid,
        .gid = tree->gid,
        .blksize = 1 << 16};
}

void attributes_reply(Request *request, Node *node, const struct statx *status)
{
    struct fuse_attr_out *answer = request_reply(request, sizeof *answer);
    answer->attr_valid = attribute_validity(node);
    answer->attr = describe(node, status);
}

void attributes_fill_entry(struct fuse_entry_out *entry, Node *node, const struct statx *status)
{
    node->lookups++;
    node->last_lookup = g_get_monotonic_time();
    *entry = (struct fuse_entry_out){.nodeid = node->id,
                                     .entry_valid = node->parent ? validity_in(node->parent) : 0,
                                     .attr_valid = attribute_validity(node),
                                     .attr = describe(node, status)};
}

/* The status is read again, so that no change falls between it and the watch. */
static void watch_folder(Node *node, Place *place)
{
    struct statx status;
    if (!S_ISDIR(node->identity.type) || node->is_private || node->watch)
        return;
    watcher_add(node->export->tree->watcher, node, place->folder, place->name);
    if (status_read(place->folder, place->name, &status) == 0 && node_is(node, &status))
        place->status = status;
    else
        watcher_remove(node->export->tree->watcher, node);
}

Node *attributes_enter(struct fuse_entry_out *entry, Place *place)
{
    Node *node = node_enter(place->parent, place->name, &place->status);
    if (node) {
        node->is_private = place_is_private(place);
        watch_folder(node, place);
        attributes_fill_entry(entry, node, &place->status);
    }
    return node;
}

struct statx attributes_of_ghost(const Node *node)
{
    return (struct statx){.stx_mode = (guint16)(node->identity.type | S_IRWXU),
                          .stx_ino = node->identity.inode};
}

static int look_up_share(Request *request)
{
    Export *export = g_hash_table_lookup(request->tree->exports, request->name);
    PLACE(place);
    if (!export || place_of_node(&place, export->top) != 0)
        return ENOENT;
    watch_folder(export->top, &place);
    struct fuse_entry_out *entry = request_reply(request, sizeof *entry);
    attributes_fill_entry(entry, export->top, &place.status);
    entry->entry_valid = VALID_WATCHED;
    return 0;
}

int op_lookup(Request *request)
{
    if (!request->node)
        return look_up_share(request);
    PLACE(place);
    int failure = place_of_name(&place, request->node, request->name);
    if (failure)
        return failure;
    struct fuse_entry_out *entry = request_reply(request, sizeof *entry);
    if (!place.exists) {
        guard_note_missing(&place);
        entry->entry_valid = validity_in(request->node);
        return 0;
    }
    auto_fd opened = retry_open(request->header->pid, &place);
    Node *node = attributes_enter(entry, &place);
    if (node && opened >= 0)
        retry_hold(request->header->pid, node, g_steal_fd(&opened));
    return node ? 0 : ENFILE;
}

int attributes_find(Node *node, Place *place, Handle **handle)
{
    int failure = place_of_node(place, node);
    *handle = failure && node->handles ? node->handles->data : NULL;
    return *handle ? status_read((*handle)->fd, "", &place->status) : failure;
}

/* The time always differs, so that the guest lists the shares anew whenever it asks. */
static int describe_top(Request *request)
{
    guint64 now = (guint64)g_get_real_time();
    struct fuse_attr_out *answer = request_reply(request, sizeof *answer);
    answer->attr_valid = VALID_WATCHED;
    answer->attr = (struct fuse_attr){.ino = FUSE_ROOT_ID,
                                      .mode = S_IFDIR | 0555,
                                      .nlink = 2,
                                      .mtime = now / G_USEC_PER_SEC,
                                      .mtimensec = now % G_USEC_PER_SEC * 1000};
    return 0;
}

int op_getattr(Request *request)
{
    Node *node = request->node;
    if (!node)
        return describe_top(request);
    PLACE(place);
    Handle *handle;
    int failure = attributes_find(node, &place, &handle);
    if (failure && !(S_ISDIR(node->identity.type) && node->was_unlinked_by_guest))
        return failure;
    if (failure)
        place.status = attributes_of_ghost(node);
    attributes_reply(request, node, &place.status);
    return 0;
}

static struct timespec time_to_set(guint32 valid, guint32 given, guint32 now, guint64 seconds,
                                   guint32 nanoseconds)
{
    if (valid & now)
        return (struct timespec){0, UTIME_NOW};
    return valid & given ? (struct timespec){(time_t)seconds, nanoseconds}
                         : (struct timespec){0, UTIME_OMIT};
}

/* @fd is the file itself, or -1. */
static int set_times(const struct fuse_setattr_in *wanted, const Place *place, int fd)
{
    struct timespec times[] = {
        time_to_set(wanted->valid, FATTR_ATIME, FATTR_ATIME_NOW, wanted->atime, wanted->atimensec),
        time_to_set(wanted->valid, FATTR_MTIME, FATTR_MTIME_NOW, wanted->mtime, wanted->mtimensec)};
    int result = fd >= 0 ? futimens(fd, times)
                         : utimensat(place->folder, place->name, times, AT_SYMLINK_NOFOLLOW);
    return result < 0 ? errno : 0;
}

static int set_mode(mode_t mode, const Place *place, int fd)
{
    mode_t type = place->status.stx_mode;
    mode &= S_ISDIR(type) ? ACCESSPERMS | S_ISVTX | (type & S_ISGID) : ACCESSPERMS;
    if (S_ISLNK(type))
        return EOPNOTSUPP;
    if (fd < 0)
        mode = place_mode(place, (type & S_IFMT) | mode) & ~S_IFMT;
    /* The top's mode decides who on the host can enter the share, or replace its .git. Archivers
     * set it in passing, so this is no error. */
    if (!*place->path && fd < 0)
        return 0;
    auto_fd opened = fd >= 0 ? -1 : place_open(place, O_RDONLY);
    if (fd >= 0 || opened >= 0)
        return fchmod(MAX(fd, opened), mode) < 0 ? errno : 0;
    /* A socket, or a file without read permission, can only be reached by name. */
    if (errno != EACCES && errno != EINVAL)
        return errno;
    return fchmodat(place->folder, place->name, mode, 0) < 0 ? errno : 0;
}

static int set_size(Request *request, const struct fuse_setattr_in *wanted)
{
    if (wanted->valid & FATTR_FH) {
        Handle *handle = request_handle(request, wanted->fh);
        return handle ? content_truncate(request, handle, wanted->size) : EBADF;
    }
    PLACE(place);
    int failure = place_of_node(&place, request->node);
    if (failure)
        return failure;
    Handle *handle = content_open(request->node, &place, O_WRONLY);
    if (!handle)
        return errno;
    failure = content_truncate(request, handle, wanted->size);
    handle_free(handle);
    return failure;
}

static int set_mode_and_times(Request *request, const struct fuse_setattr_in *wanted)
{
    Node *node = request->node;
    PLACE(place);
    Handle *handle;
    int failure = attributes_find(node, &place, &handle);
    if (!failure && !handle)
        failure = wanted->valid & FATTR_MODE ? guard_mode(&place, wanted->mode)
                                             : guard_change(&place, "change");
    if (failure)
        return failure;
    /* The guard cannot judge a file that has a name which is not known. */
    if (handle && (place.status.stx_nlink > 0 || node->export->read_only))
        return ESTALE;
    if (!handle)
        request_changes(request, &place);

    Keeper *keeper = node->export->keeper;
    gboolean was_guests = keeper_is_guests(keeper, &place.status);
    int fd = handle ? handle->fd : -1;
    if (wanted->valid & FATTR_MODE)
        failure = set_mode(wanted->mode, &place, fd);
    if (!failure && (wanted->valid & (FATTR_ATIME | FATTR_MTIME)))
        failure = set_times(wanted, &place, fd);
    if (was_guests && !handle && place_refresh(&place) == 0)
        keeper_mark(keeper, &place.status);
    return failure;
}

/* Every file belongs to the host's user, so a change of owner succeeds and does nothing. */
int op_setattr(Request *request)
{
    const struct fuse_setattr_in *wanted = request->arguments;
    int failure = wanted->valid & FATTR_SIZE ? set_size(request, wanted) : 0;
    if (!failure && (wanted->valid & (FATTR_MODE | FATTR_ATIME | FATTR_MTIME)))
        failure = set_mode_and_times(request, wanted);
    return failure ? failure : op_getattr(request);
}

int op_readlink(Request *request)
{
    PLACE(place);
    int failure = place_of_node(&place, request->node);
    if (failure)
        return failure;
    ssize_t length = readlinkat(place.folder, place.name, request->reply, PATH_MAX - 1);
    if (length < 0)
        return errno;
    request->reply_length = (gsize)length;
    return 0;
}

int op_statfs(Request *request)
{
    struct statfs space = {.f_bsize = 4096, .f_frsize = 4096, .f_namelen = NAME_MAX};
    if (request->node && fstatfs(request->node->export->host_fd, &space) < 0)
        return errno;
    guard_subtract_reserve(&space);
    struct fuse_statfs_out *answer = request_reply(request, sizeof *answer);
    answer->st = (struct fuse_kstatfs){.blocks = space.f_blocks,
                                       .bfree = space.f_bfree,
                                       .bavail = space.f_bavail,
                                       .files = space.f_files,
                                       .ffree = space.f_ffree,
                                       .bsize = (guint32)space.f_bsize,
                                       .namelen = (guint32)space.f_namelen,
                                       .frsize = (guint32)space.f_frsize};
    return 0;
}
