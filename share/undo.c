/* The guest may be running, and may have put links anywhere, so every path is opened through
 * beneath.h. */
#include "share/undo.h"

#include "common/text.h"
#include "share/beneath.h"
#include "share/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define REPLACED_SUFFIX "-replaced"
#define PATHS_SHOWN 5

typedef struct {
    UndoRecord record;
    char *path;
    off_t body; /* its offset in the batch */
} Entry;

typedef struct {
    int fd;
    off_t size;
    GArray *entries;
} Batch;

typedef struct {
    int top;
    int undo_folder;
    int batch;
    int replaced_batch; /* -1 until it is needed */
    json_t *replaced;
} Restore;

static void clear_entry(gpointer entry)
{
    g_free(((Entry *)entry)->path);
}

static void batch_free(Batch *batch)
{
    fd_clear(&batch->fd);
    g_array_unref(batch->entries);
    g_free(batch);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batch, batch_free)

static char *read_text(int fd, off_t offset, gint64 length)
{
    g_autofree char *text = length > 0 && length < PATH_MAX ? g_malloc0(length + 1) : NULL;
    return text && pread(fd, text, length, offset) == length ? g_steal_pointer(&text) : NULL;
}

static void read_entries(Batch *batch)
{
    Entry entry;
    for (off_t at = sizeof STORE_UNDO_HEADER;
         pread(batch->fd, &entry.record, sizeof entry.record, at) == sizeof entry.record;
         at = entry.body + entry.record.body_length) {
        at += sizeof entry.record;
        entry.body = at + entry.record.path_length;
        if (entry.record.body_length < 0 || entry.record.body_length > batch->size - entry.body)
            return;
        entry.path = read_text(batch->fd, at, entry.record.path_length);
        if (!entry.path)
            return;
        g_array_append_val(batch->entries, entry);
    }
}

static char *batch_path(const UndoShare *share, const char *id)
{
    g_autofree char *folder = store_path(share->state_dir, share->name, STORE_UNDO);
    return g_build_filename(folder, id, NULL);
}

static Batch *batch_open(const UndoShare *share, const char *id, gboolean lock, GError **error)
{
    g_autofree char *path = batch_path(share, id);
    g_autoptr(Batch) batch = g_new(Batch, 1);
    *batch = (Batch){open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), 0,
                     g_array_new(FALSE, FALSE, sizeof(Entry))};
    g_array_set_clear_func(batch->entries, clear_entry);
    struct stat status;
    if (batch->fd < 0 || (lock && flock(batch->fd, LOCK_EX) < 0) || fstat(batch->fd, &status) < 0) {
        error_errno(error, "cannot read %s", path);
        return NULL;
    }
    batch->size = status.st_nlink > 0 && (status.st_mode & S_IWUSR) ? status.st_size : 0;
    g_autofree char *header = read_text(batch->fd, 0, sizeof STORE_UNDO_HEADER);
    if (header && !g_str_equal(header, STORE_UNDO_HEADER)) {
        error_set(error, VMCTL_ERROR_INVALID, "%s has an unknown format; use a newer vmctl", path);
        return NULL;
    }
    read_entries(batch);
    return g_steal_pointer(&batch);
}

static json_t *describe(const Batch *batch, const char *id)
{
    json_t *paths = json_array();
    for (guint i = 0; i < MIN(batch->entries->len, PATHS_SHOWN); i++)
        json_array_append_new(paths, json_bytes(g_array_index(batch->entries, Entry, i).path));
    return json_pack("{ss sI sI si so sb}", "id", id, "time",
                     (json_int_t)(g_ascii_strtoll(id, NULL, 10) / G_USEC_PER_SEC), "size",
                     (json_int_t)batch->size, "count", batch->entries->len, "paths", paths,
                     "replaced", g_str_has_suffix(id, REPLACED_SUFFIX));
}

json_t *share_undo_list(const UndoShare *share, GError **error)
{
    g_autofree char *folder = store_path(share->state_dir, share->name, STORE_UNDO);
    g_auto(GStrv) ids = folder_list(folder);
    json_auto_t *list = json_array();
    auto_fd undo_folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (GStrv id = ids; *id; id++) {
        if (store_batch_is_spent(undo_folder, *id))
            continue;
        g_autoptr(Batch) batch = batch_open(share, *id, FALSE, error);
        if (!batch)
            return NULL;
        if (batch->entries->len > 0)
            json_array_append_new(list, describe(batch, *id));
    }
    return g_steal_pointer(&list);
}

static char *spare_name(const char *purpose)
{
    g_autofree char *digits = text_random_hex(4);
    return g_strdup_printf("vmctl-%s-%s", purpose, digits);
}

/* The functions from here on return 0 or an errno. */
static int clear_the_way(Restore *restore, int folder, const char *path)
{
    const char *name = beneath_name(path);
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : errno;
    if (S_ISDIR(status.st_mode)) {
        g_autofree char *aside = spare_name("replaced");
        return unlinkat(folder, name, AT_REMOVEDIR) == 0 ||
                       renameat2(folder, name, folder, aside, RENAME_NOREPLACE) == 0
                   ? 0
                   : errno;
    }

    if (restore->replaced_batch < 0) {
        g_autofree char *id =
            g_strdup_printf("%" G_GINT64_FORMAT REPLACED_SUFFIX, g_get_real_time());
        restore->replaced_batch = store_create_batch(restore->undo_folder, id);
    }
    int failure = restore->replaced_batch < 0
                      ? errno
                      : store_append_content(restore->replaced_batch, folder, name, path);
    if (failure)
        return failure;
    json_array_append_new(restore->replaced, json_bytes(path));
    return unlinkat(folder, name, 0) < 0 ? errno : 0;
}

static int restore_folder(Restore *restore, int folder, const Entry *entry)
{
    const char *name = beneath_name(entry->path);
    auto_fd present = beneath_open(folder, name, O_PATH | O_DIRECTORY, 0);
    if (present >= 0)
        return 0;
    int failure = clear_the_way(restore, folder, entry->path);
    if (!failure && mkdirat(folder, name, (entry->record.mode & ACCESSPERMS) | S_IRWXU) < 0)
        return errno;
    return failure;
}

static int write_file(Restore *restore, int folder, const Entry *entry)
{
    const UndoRecord *record = &entry->record;
    auto_fd file =
        beneath_open(folder, beneath_name(entry->path), O_WRONLY | O_CREAT | O_EXCL, 0600);
    struct timespec times[] = {{0, UTIME_OMIT}, {record->mtime_seconds, record->mtime_nanoseconds}};
    if (file < 0 || beneath_copy(restore->batch, entry->body, file, record->body_length) < 0 ||
        fchmod(file, record->mode & ACCESSPERMS) < 0 || futimens(file, times) < 0)
        return errno;
    return 0;
}

static int write_link(Restore *restore, int folder, const Entry *entry)
{
    g_autofree char *target = read_text(restore->batch, entry->body, entry->record.body_length);
    if (!target)
        return EINVAL;
    return symlinkat(target, folder, beneath_name(entry->path)) < 0 ? errno : 0;
}

static int move_back(Restore *restore, int folder, const Entry *entry)
{
    g_autofree char *moved = read_text(restore->batch, entry->body, entry->record.body_length);
    if (!moved)
        return EINVAL;
    auto_fd source = beneath_open_parent(restore->top, moved, 0);
    struct stat status;
    if (source < 0 || fstatat(source, beneath_name(moved), &status, AT_SYMLINK_NOFOLLOW) < 0) {
        /* The rename failed, or was undone by other means. */
        return fstatat(folder, beneath_name(entry->path), &status, AT_SYMLINK_NOFOLLOW) < 0 ? errno
                                                                                            : 0;
    }
    int failure = clear_the_way(restore, folder, entry->path);
    if (!failure && renameat(source, beneath_name(moved), folder, beneath_name(entry->path)) < 0)
        return errno;
    return failure;
}

static int restore_entry(Restore *restore, const Entry *entry)
{
    auto_fd folder = beneath_open_parent(restore->top, entry->path, ACCESSPERMS);
    if (folder < 0)
        return errno;
    /* The guest could make the other parts of a repository while this one was gone. */
    if (beneath_is_git_folder(folder, beneath_name(entry->path)))
        return EPERM;
    if (entry->record.kind == UNDO_RECORD_MOVE)
        return move_back(restore, folder, entry);
    if (S_ISDIR(entry->record.mode))
        return restore_folder(restore, folder, entry);
    int failure = clear_the_way(restore, folder, entry->path);
    if (failure)
        return failure;
    return S_ISLNK(entry->record.mode) ? write_link(restore, folder, entry)
                                       : write_file(restore, folder, entry);
}

json_t *share_undo_restore(const UndoShare *share, const char *id, GError **error)
{
    g_autoptr(Batch) batch = batch_open(share, id, TRUE, error);
    if (!batch)
        return NULL;
    g_autofree char *undo_path = store_path(share->state_dir, share->name, STORE_UNDO);
    auto_fd undo_folder = open(undo_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd root = open("/", O_PATH | O_CLOEXEC);
    auto_fd top = beneath_open(root, g_path_skip_root(share->host_path), O_PATH | O_DIRECTORY, 0);
    if (top < 0) {
        error_errno(error, "cannot open %s", share->host_path);
        return NULL;
    }

    json_t *restored = json_array();
    json_t *failed = json_array();
    Restore restore = {top, undo_folder, batch->fd, -1, json_array()};
    json_auto_t *result = json_pack("{so so so}", "restored", restored, "replaced",
                                    restore.replaced, "failed", failed);
    for (guint i = batch->entries->len; i-- > 0;) {
        const Entry *entry = &g_array_index(batch->entries, Entry, i);
        int failure = restore_entry(&restore, entry);
        if (failure)
            json_array_append_new(failed, json_pack("{so ss}", "path", json_bytes(entry->path),
                                                    "reason", g_strerror(failure)));
        else
            json_array_append_new(restored, json_bytes(entry->path));
    }
    fd_clear(&restore.replaced_batch);

    if (json_array_size(failed) == 0 && fchmod(batch->fd, S_IRUSR) < 0) {
        error_errno(error, "cannot write in %s", undo_path);
        return NULL;
    }
    return g_steal_pointer(&result);
}

gboolean share_undo_forget(const UndoShare *share, const char *id, GError **error)
{
    g_autofree char *path = batch_path(share, id);
    return unlink(path) == 0 || errno == ENOENT || error_errno(error, "cannot delete %s", path);
}
