/* Making, removing and renaming the entries of folders. */
#include "share/server/request.h"

#include "share/beneath.h"
#include "share/server/guard.h"
#include "share/server/keeper.h"
#include "share/server/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* A file that is renamed to a private path is copied there, while the guest waits. */
#define PRIVATE_COPY_LIMIT ((guint64)16 << 20)

int names_allow_create(Request *request, Place *place, mode_t type)
{
    int failure = place->exists ? EEXIST : guard_create(place, type, "create");
    if (!failure)
        failure = place_prepare(place);
    if (!failure)
        failure = guard_space(place->export, place->path, place->folder, 0);
    if (!failure)
        request_changes(request, place);
    return failure;
}

static int begin_create(Request *request, Place *place, mode_t type)
{
    int failure = place_of_name(place, request->node, request->name);
    return failure ? failure : names_allow_create(request, place, type);
}

int names_end_create(Request *request, Place *place, Node **node)
{
    int failure = place_refresh(place);
    if (failure)
        return failure;
    if (!place_is_private(place))
        keeper_mark(place->export->keeper, &place->status);
    Node *entered = attributes_enter(request_reply(request, sizeof(struct fuse_entry_out)), place);
    if (node)
        *node = entered;
    return entered ? 0 : ENFILE;
}

int op_mknod(Request *request)
{
    mode_t mode = ((const struct fuse_mknod_in *)request->arguments)->mode & (S_IFMT | ACCESSPERMS);
    PLACE(place);
    int failure = begin_create(request, &place, mode);
    if (failure)
        return failure;
    /* A FIFO would hang any program of the host's that opens it. */
    if (!S_ISREG(mode) && !S_ISSOCK(mode))
        return guard_refuse(place.export, place.path, "create", "special", EPERM);
    if (mknodat(place.folder, place.name, place_mode(&place, mode), 0) < 0)
        return errno;
    return names_end_create(request, &place, NULL);
}

int op_mkdir(Request *request)
{
    const struct fuse_mkdir_in *arguments = request->arguments;
    PLACE(place);
    int failure = begin_create(request, &place, S_IFDIR);
    if (failure)
        return failure;
    mode_t mode = place_mode(&place, S_IFDIR | (arguments->mode & (ACCESSPERMS | S_ISVTX)));
    if (mkdirat(place.folder, place.name, mode & ~S_IFMT) < 0)
        return errno;
    return names_end_create(request, &place, NULL);
}

int op_symlink(Request *request)
{
    const char *target = request_take_string(request);
    PLACE(place);
    int failure = target ? begin_create(request, &place, S_IFLNK) : EINVAL;
    if (failure)
        return failure;
    if (symlinkat(target, place.folder, place.name) < 0)
        return errno;
    return names_end_create(request, &place, NULL);
}

int op_link(Request *request)
{
    const struct fuse_link_in *arguments = request->arguments;
    Node *node = tree_node(request->tree, arguments->oldnodeid);
    if (!node || node->export != request->node->export)
        return node ? EXDEV : ESTALE;
    PLACE(from);
    PLACE(to);
    int failure = place_of_node(&from, node);
    if (!failure)
        failure = guard_change(&from, "link");
    if (!failure)
        failure = begin_create(request, &to, from.status.stx_mode);
    if (failure)
        return failure;
    if (place_is_private(&from) != place_is_private(&to))
        return EXDEV;

    /* What is written through the new name is kept under that name, so the old one is kept now. */
    failure = keeper_keep(&from);
    if (!failure && linkat(from.folder, from.name, to.folder, to.name, 0) < 0) {
        failure = errno;
        keeper_retract(from.export->keeper);
    }
    if (failure)
        return failure;
    keeper_count_names(from.export->keeper, &from.status, 1);
    return names_end_create(request, &to, NULL);
}

/* The file at @place has lost that name. */
static void note_unlinked(const Place *place)
{
    Node *node = node_find(place->export, &place->status);
    gboolean was_last = S_ISDIR(place->status.stx_mode) || place->status.stx_nlink <= 1;
    if (was_last && !place_is_private(place))
        keeper_unmark(place->export->keeper, &place->status);
    keeper_count_names(place->export->keeper, &place->status, -1);
    if (node && was_last)
        node_identify(node, NULL);
    if (node && (was_last || node == node_find_child(place->parent, place->name))) {
        node_move(node, NULL, NULL);
        node->was_unlinked_by_guest = true;
    }
}

static int check_no_private_entries(const Place *place)
{
    return S_ISDIR(place->status.stx_mode) && listing_has_private_entries(place) ? ENOTEMPTY : 0;
}

int op_remove(Request *request)
{
    PLACE(place);
    int failure = place_of_name(&place, request->node, request->name);
    if (!failure)
        failure = place.exists ? guard_remove(&place) : ENOENT;
    if (!failure)
        failure = check_no_private_entries(&place);
    if (!failure)
        failure = keeper_keep_deleted(&place);
    if (failure)
        return failure;

    request_changes(request, &place);
    /* Losing one of several names changes the file's times, but not whose it is. */
    Keeper *keeper = place.export->keeper;
    gboolean stays_guests = !S_ISDIR(place.status.stx_mode) && place.status.stx_nlink > 1 &&
                            keeper_is_guests(keeper, &place.status);
    auto_fd survivor =
        stays_guests ? beneath_open(place.folder, place.name, O_PATH | O_NOFOLLOW, 0) : -1;
    int flags = request->header->opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;
    if (unlinkat(place.folder, place.name, flags) < 0) {
        failure = errno;
        keeper_retract(keeper);
        return failure;
    }
    note_unlinked(&place);
    if (survivor >= 0 && status_read(survivor, "", &place.status) == 0)
        keeper_mark(keeper, &place.status);
    return 0;
}

/* Programs save a file by renaming a temporary one onto it, and few can cope with EXDEV. */
static int move_to_private(const Place *from, const Place *to)
{
    guint64 size = from->status.stx_size;
    /* In the guest, the file's other names would follow it to the copy. */
    if (place_is_private(from) || !S_ISREG(from->status.stx_mode) || size > PRIVATE_COPY_LIMIT ||
        from->status.stx_nlink > 1)
        return EXDEV;
    int failure = guard_space(to->export, to->path, to->folder, size);
    if (!failure)
        failure = keeper_keep(from);
    if (failure)
        return failure;

    int top = to->export->private_fd;
    const char *temporary = ".vmctl-incoming";
    unlinkat(top, temporary, 0);
    auto_fd source = place_open(from, O_RDONLY);
    auto_fd copy = beneath_open(top, temporary, O_WRONLY | O_CREAT | O_EXCL,
                                place_mode(to, from->status.stx_mode & ACCESSPERMS));
    if (source < 0 || copy < 0 || beneath_copy(source, 0, copy, (gint64)size) < 0 ||
        renameat(top, temporary, to->folder, to->name) < 0 ||
        unlinkat(from->folder, from->name, 0) < 0)
        return errno;
    return 0;
}

/* The guest's private files beneath a folder go where the folder goes. */
static void move_private_twin(const Place *from, const Place *to)
{
    int top = from->export->private_fd;
    auto_fd old_folder = beneath_open_parent(top, from->path, 0);
    struct statx twin;
    if (old_folder < 0 || status_read(old_folder, from->name, &twin) != 0)
        return;
    auto_fd new_folder = beneath_open_parent(top, to->path, 0700);
    renameat(old_folder, from->name, new_folder, to->name);
}

static int move(const Place *from, const Place *to, guint flags)
{
    if (place_is_private(from) != place_is_private(to))
        return move_to_private(from, to);
    int failure = keeper_keep(to);
    if (!failure)
        failure = keeper_keep_move(from, to);
    if (failure)
        return failure;
    if (renameat2(from->folder, from->name, to->folder, to->name, flags) < 0) {
        failure = errno;
        keeper_retract(from->export->keeper);
        return failure;
    }
    if (S_ISDIR(from->status.stx_mode) && !place_is_private(from))
        move_private_twin(from, to);
    return 0;
}

static void note_moved(const Place *from, Place *to, gboolean was_guests)
{
    Node *node = node_find(from->export, &from->status);
    if (to->exists)
        note_unlinked(to);
    if (place_refresh(to) != 0)
        return;
    if (was_guests && !place_is_private(to))
        keeper_mark(to->export->keeper, &to->status);
    if (node) {
        Identity identity = status_identity(&to->status);
        node_identify(node, &identity);
        node_move(node, to->parent, to->name);
        node->is_private = place_is_private(to);
        node->stamp = status_stamp(&to->status);
    }
}

int op_rename(Request *request)
{
    const struct fuse_rename2_in *arguments = request->arguments;
    guint flags = request->header->opcode == FUSE_RENAME2 ? arguments->flags : 0;
    Node *folder = tree_node(request->tree, *(const guint64 *)request->arguments);
    const char *new_name = request_take_name(request);
    if (!new_name || (flags & ~RENAME_NOREPLACE))
        return EINVAL;
    if (!folder || folder->export != request->node->export)
        return folder ? EXDEV : ESTALE;

    PLACE(from);
    PLACE(to);
    int failure = place_of_name(&from, request->node, request->name);
    if (!failure)
        failure = from.exists ? place_of_name(&to, folder, new_name) : ENOENT;
    if (!failure && to.exists)
        failure = flags ? EEXIST : check_no_private_entries(&to);
    if (!failure)
        failure = guard_move(&from, &to);
    if (!failure)
        failure = place_prepare(&to);
    if (failure)
        return failure;

    request_changes(request, &from);
    request_changes(request, &to);
    gboolean was_guests = keeper_is_guests(from.export->keeper, &from.status);
    failure = move(&from, &to, flags);
    if (!failure)
        note_moved(&from, &to, was_guests);
    return failure;
}
