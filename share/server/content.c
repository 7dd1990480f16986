/* Opening, reading and writing files. */
#include "share/server/request.h"

#include "share/beneath.h"
#include "share/server/guard.h"
#include "share/server/keeper.h"
#include "share/server/retry.h"
#include "share/server/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

static gboolean has_handles_left(const Tree *tree)
{
    return g_hash_table_size(tree->handles) < tree->handle_limit;
}

Handle *content_open(Node *node, const Place *place, int access)
{
    errno = access == O_RDONLY ? 0 : guard_change_in_place(place);
    if (!errno && !S_ISREG(place->status.stx_mode))
        errno = EINVAL;
    if (!errno && !has_handles_left(node->export->tree))
        errno = ENFILE;
    int fd = errno ? -1 : place_open(place, access);
    return fd < 0 ? NULL : handle_new(node, fd, access != O_RDONLY);
}

static void reply_with_handle(Request *request, const Handle *handle)
{
    struct fuse_open_out *answer = request_reply(request, sizeof *answer);
    answer->fh = handle->id;
    answer->open_flags = (handle->node->pages_are_current ? FOPEN_KEEP_CACHE : 0) |
                         (handle->staged_name ? 0 : FOPEN_NOFLUSH);
    handle->node->pages_are_current = true;
}

typedef struct {
    guint64 offset; /* G_MAXUINT64 to append */
    guint64 growth; /* the most that the disk may have to give */
} Extent;

/* Judges a change to an open file by where that file is now. Sets @is_guests if afterwards the
 * file will hold nothing of the host's that is not kept. */
static int begin_change(Request *request, Handle *handle, Extent extent, gboolean *is_guests)
{
    Node *node = handle->node;
    *is_guests = FALSE;
    if (!handle->is_writable)
        return EBADF;
    PLACE(place);
    Handle *nameless;
    int failure = attributes_find(node, &place, &nameless);
    if (failure)
        return failure;
    guint64 size = place.status.stx_size;
    if (handle->staged_name) {
        guint64 start = extent.offset == G_MAXUINT64 ? size : extent.offset;
        return start > STAGING_SIZE_LIMIT || extent.growth > STAGING_SIZE_LIMIT - start ? EFBIG : 0;
    }
    /* The host may have renamed it to a protected path. */
    if (nameless && place.status.stx_nlink > 0 && !node->was_unlinked_by_guest)
        return ESTALE;
    if (!nameless)
        failure = guard_change_in_place(&place);
    if (!failure && extent.growth > 0)
        failure = guard_space(node->export, nameless ? "" : place.path, handle->fd, extent.growth);
    if (failure || nameless)
        return failure;

    /* A log that both sides append to is kept once, not at every line. */
    gboolean destroys = !handle->has_written || extent.offset < size;
    failure = destroys ? keeper_keep(&place) : 0;
    if (failure)
        return failure;
    *is_guests =
        !node->is_private && (destroys || keeper_is_guests(node->export->keeper, &place.status));
    handle->has_written = TRUE;
    request_changes(request, &place);
    return 0;
}

/* Returns the errno that goes with @result, the outcome of the change. */
static int end_change(Handle *handle, gboolean is_guests, ssize_t result)
{
    int failure = result < 0 ? errno : 0;
    struct statx status;
    if (status_read(handle->fd, "", &status) == 0) {
        handle->node->stamp = status_stamp(&status);
        if (is_guests)
            keeper_mark(handle->node->export->keeper, &status);
    }
    return failure;
}

int content_truncate(Request *request, Handle *handle, guint64 size)
{
    gboolean is_guests;
    int failure =
        size > G_MAXINT64 ? EFBIG : begin_change(request, handle, (Extent){size, 0}, &is_guests);
    return failure ? failure : end_change(handle, is_guests, ftruncate(handle->fd, (off_t)size));
}

/* The host has changed the file and the news has not reached the guest, whose cached size is
 * wrong. ESTALE makes its kernel look the file up and open it again. It does that only once, so
 * an open that closely follows a lookup goes through. */
static gboolean should_bounce(Node *node, const struct statx *status)
{
    if (node->stamp == status_stamp(status))
        return FALSE;
    node->pages_are_current = false;
    gint64 now = g_get_monotonic_time();
    if (now - node->last_lookup < G_USEC_PER_SEC)
        return FALSE;
    node->last_lookup = now;
    return TRUE;
}

static int access_of(guint32 flags)
{
    int access = (int)flags & O_ACCMODE;
    return access == O_ACCMODE || (access == O_RDONLY && (flags & O_TRUNC)) ? O_RDWR : access;
}

int op_open(Request *request)
{
    guint32 flags = ((const struct fuse_open_in *)request->arguments)->flags;
    Handle *handle = retry_finish(request->header->pid, request->node);
    if (handle && access_of(flags) == O_RDONLY && has_handles_left(request->tree)) {
        request->node->pages_are_current = false;
        reply_with_handle(request, handle);
        return 0;
    }
    g_clear_pointer(&handle, handle_free);

    PLACE(place);
    int failure = place_of_node(&place, request->node);
    if (failure)
        return failure;
    if (should_bounce(request->node, &place.status))
        return ESTALE;
    handle = content_open(request->node, &place, access_of(flags));
    if (!handle)
        return errno;
    failure = flags & O_TRUNC ? content_truncate(request, handle, 0) : 0;
    if (failure)
        handle_free(handle);
    else
        reply_with_handle(request, handle);
    return failure;
}

static int create_staged(Request *request, const Place *place, mode_t mode)
{
    struct statx status;
    Handle *handle = staging_begin(place, mode);
    if (!handle || status_read(handle->fd, "", &status) != 0)
        return errno;
    attributes_fill_entry(request_reply(request, sizeof(struct fuse_entry_out)), handle->node,
                          &status);
    reply_with_handle(request, handle);
    return 0;
}

int op_create(Request *request)
{
    const struct fuse_create_in *arguments = request->arguments;
    mode_t mode = arguments->mode & ACCESSPERMS;
    if (!has_handles_left(request->tree))
        return ENFILE;
    PLACE(place);
    int failure = place_of_name(&place, request->node, request->name);
    if (!failure && !place.exists && staging_applies(&place))
        return create_staged(request, &place, mode);
    if (!failure)
        failure = names_allow_create(request, &place, S_IFREG);

    int access = access_of(arguments->flags);
    auto_fd fd = failure ? -1
                         : beneath_open(place.folder, place.name, access | O_CREAT | O_EXCL,
                                        place_mode(&place, mode));
    if (!failure && fd < 0)
        failure = errno;
    /* The host has just made the file; the guest must look it up and open that. */
    if (failure == EEXIST && !(arguments->flags & O_EXCL))
        return ESTALE;
    Node *node;
    if (!failure)
        failure = names_end_create(request, &place, &node);
    if (!failure)
        reply_with_handle(request, handle_new(node, g_steal_fd(&fd), access != O_RDONLY));
    return failure;
}

int op_read(Request *request)
{
    const struct fuse_read_in *arguments = request->arguments;
    Handle *handle = request_handle(request, arguments->fh);
    if (!handle)
        return EBADF;
    ssize_t count = pread(handle->fd, request->reply, MIN(arguments->size, request->reply_room),
                          (off_t)arguments->offset);
    if (count < 0)
        return errno;
    request->reply_length = (gsize)count;
    return 0;
}

int op_write(Request *request)
{
    const struct fuse_write_in *arguments = request->arguments;
    Handle *handle = request_handle(request, arguments->fh);
    if (!handle || arguments->size > request->data_length || arguments->offset > G_MAXINT64)
        return handle ? EINVAL : EBADF;

    /* The guest's idea of the end is out of date if the host appends too. */
    gboolean appends =
        (arguments->flags & O_APPEND) && !(arguments->write_flags & FUSE_WRITE_CACHE);
    Extent extent = {appends ? G_MAXUINT64 : arguments->offset, arguments->size};
    gboolean is_guests;
    int failure = begin_change(request, handle, extent, &is_guests);
    if (failure)
        return failure;
    struct iovec bytes = {(char *)request->data, arguments->size};
    ssize_t count =
        pwritev2(handle->fd, &bytes, 1, (off_t)arguments->offset, appends ? RWF_APPEND : 0);
    struct fuse_write_out *answer = request_reply(request, sizeof *answer);
    answer->size = (guint32)count;
    return end_change(handle, is_guests, count);
}

int op_fallocate(Request *request)
{
    const struct fuse_fallocate_in *arguments = request->arguments;
    Handle *handle = request_handle(request, arguments->fh);
    if (!handle || arguments->offset > G_MAXINT64)
        return handle ? EINVAL : EBADF;
    if (arguments->mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        return EOPNOTSUPP;
    Extent extent = {arguments->offset,
                     arguments->mode & FALLOC_FL_PUNCH_HOLE ? 0 : arguments->length};
    gboolean is_guests;
    int failure = begin_change(request, handle, extent, &is_guests);
    if (failure)
        return failure;
    return end_change(handle, is_guests,
                      fallocate(handle->fd, (int)arguments->mode, (off_t)arguments->offset,
                                (off_t)arguments->length));
}

int op_lseek(Request *request)
{
    const struct fuse_lseek_in *arguments = request->arguments;
    Handle *handle = request_handle(request, arguments->fh);
    if (!handle)
        return EBADF;
    off_t offset = lseek(handle->fd, (off_t)arguments->offset, (int)arguments->whence);
    if (offset < 0)
        return errno;
    struct fuse_lseek_out *answer = request_reply(request, sizeof *answer);
    answer->offset = (guint64)offset;
    return 0;
}

int op_flush(Request *request)
{
    Handle *handle =
        request_handle(request, ((const struct fuse_flush_in *)request->arguments)->fh);
    return handle && handle->staged_name ? staging_publish(handle) : 0;
}

int op_fsync(Request *request)
{
    const struct fuse_fsync_in *arguments = request->arguments;
    Handle *handle = request_handle(request, arguments->fh);
    if (!handle)
        return EBADF;
    gboolean data_only = arguments->fsync_flags & FUSE_FSYNC_FDATASYNC;
    return (data_only ? fdatasync(handle->fd) : fsync(handle->fd)) < 0 ? errno : 0;
}

int op_fsyncdir(Request *request)
{
    PLACE(place);
    int failure = place_of_node(&place, request->node);
    if (failure)
        return failure;
    auto_fd folder = place_open(&place, O_RDONLY);
    return folder < 0 || fsync(folder) < 0 ? errno : 0;
}

int op_release(Request *request)
{
    Handle *handle =
        request_handle(request, ((const struct fuse_release_in *)request->arguments)->fh);
    if (handle)
        handle_free(handle);
    return 0;
}
