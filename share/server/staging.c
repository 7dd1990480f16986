#include "share/server/staging.h"

#include "share/beneath.h"
#include "share/server/guard.h"
#include "share/server/journal.h"
#include "share/server/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define STAGED_FILE_LIMIT 16
#define SHA1_DIGITS 40

/* The file as git hashes it: a header, and then the content. NULL if it cannot be read. */
static GString *read_blob(int fd)
{
    struct statx status;
    if (status_read(fd, "", &status) != 0 || status.stx_size > STAGING_SIZE_LIMIT)
        return NULL;
    g_autoptr(GString) blob = g_string_new(NULL);
    g_string_printf(blob, "blob %llu", status.stx_size);
    gsize start = blob->len + 1;
    g_string_set_size(blob, start + status.stx_size);
    if (pread(fd, blob->str + start, status.stx_size, 0) != (ssize_t)status.stx_size)
        return NULL;
    return g_steal_pointer(&blob);
}

static gboolean is_approved(const Place *place, int fd)
{
    const GPtrArray *ids = share_rules_approved(place->export->rules, place->path);
    g_autoptr(GString) blob = ids ? read_blob(fd) : NULL;
    if (!blob)
        return FALSE;
    GChecksumType type = strlen(ids->pdata[0]) == SHA1_DIGITS ? G_CHECKSUM_SHA1 : G_CHECKSUM_SHA256;
    g_autofree char *id = g_compute_checksum_for_data(type, (const guchar *)blob->str, blob->len);
    return g_ptr_array_find_with_equal_func((GPtrArray *)ids, id, g_str_equal, NULL);
}

gboolean staging_holds_approved(const Place *place)
{
    auto_fd file = place_open(place, O_RDONLY);
    return file >= 0 && is_approved(place, file);
}

gboolean staging_applies(const Place *place)
{
    return place->class == SHARE_PATH_PROTECTED && !place->export->read_only &&
           share_rules_approved(place->export->rules, place->path);
}

Handle *staging_begin(const Place *place, mode_t mode)
{
    Tree *tree = place->export->tree;
    auto_fd file = memfd_create("staged", MFD_CLOEXEC);
    struct statx status;
    if (file < 0 || fchmod(file, mode) < 0 || status_read(file, "", &status) != 0)
        return NULL;
    Node *node = tree->staged_count < STAGED_FILE_LIMIT
                     ? node_new(place->export, status_identity(&status))
                     : NULL;
    if (!node) {
        errno = ENFILE;
        return NULL;
    }
    Handle *handle = handle_new(node, g_steal_fd(&file), TRUE);
    handle->staged_parent = node_hold(place->parent);
    handle->staged_name = g_strdup(place->name);
    tree->staged_count++;
    return handle;
}

int staging_publish(Handle *handle)
{
    struct statx staged;
    PLACE(place);
    if (!handle->is_writable)
        return 0;
    int failure = status_read(handle->fd, "", &staged);
    if (!failure)
        failure = place_of_name(&place, handle->staged_parent, handle->staged_name);
    if (failure)
        return failure;
    if (!staging_applies(&place) || !is_approved(&place, handle->fd)) {
        /* A shell closes one copy of the descriptor before the command has written anything. */
        return staged.stx_size == 0
                   ? 0
                   : guard_refuse(place.export, place.path, "create", "protected", EPERM);
    }

    auto_fd file = beneath_open(place.folder, place.name, O_WRONLY | O_CREAT | O_EXCL,
                                staged.stx_mode & ACCESSPERMS);
    if (file < 0)
        return errno;
    if (beneath_copy(handle->fd, 0, file, (gint64)staged.stx_size) < 0) {
        failure = errno;
        unlinkat(place.folder, place.name, 0);
        return failure;
    }
    handle->is_writable = FALSE;
    if (place_refresh(&place) == 0)
        keeper_mark(place.export->keeper, &place.status);
    journal_note(&place);
    return 0;
}
