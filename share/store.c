#include "share/store.h"

#include "share/beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Many times what the kernel takes to write a file out. */
#define SPENT_BATCH_SECONDS 300

char *store_path(const char *state_dir, const char *name, const char *file)
{
    return g_build_filename(state_dir, STORE_FOLDER, name, file, NULL);
}

int store_create_batch(int undo_folder, const char *name)
{
    auto_fd batch = beneath_open(undo_folder, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (batch < 0 || !fd_write_all(batch, STORE_UNDO_HEADER, sizeof STORE_UNDO_HEADER))
        return -1;
    return g_steal_fd(&batch);
}

gboolean store_batch_is_spent(int undo_folder, const char *name)
{
    struct stat status;
    if (fstatat(undo_folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || (status.st_mode & S_IWUSR))
        return FALSE;
    if (g_get_real_time() / G_USEC_PER_SEC - status.st_ctime > SPENT_BATCH_SECONDS)
        unlinkat(undo_folder, name, 0);
    return TRUE;
}

/* The body is @text or, if that is NULL, the content of @file. */
static int append(int batch, UndoRecord record, const char *path, const char *text, int file)
{
    off_t start = lseek(batch, 0, SEEK_CUR);
    record.path_length = (guint32)strlen(path);
    if (text)
        record.body_length = (gint64)strlen(text);
    g_autoptr(GString) bytes = g_string_new_len((const char *)&record, sizeof record);
    g_string_append(bytes, path);
    g_string_append(bytes, text ? text : "");

    errno = EBUSY; /* stands if the file shrinks while it is copied */
    if (fd_write_all(batch, bytes->str, bytes->len) &&
        (text || beneath_copy(file, 0, batch, record.body_length) == record.body_length))
        return 0;
    int failure = errno;
    if (ftruncate(batch, start) < 0 || lseek(batch, start, SEEK_SET) < 0)
        return errno;
    return failure;
}

int store_append_content(int batch, int folder, const char *name, const char *path)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno;
    UndoRecord record = {.kind = UNDO_RECORD_CONTENT,
                         .mode = status.st_mode,
                         .mtime_seconds = status.st_mtim.tv_sec,
                         .mtime_nanoseconds = (guint32)status.st_mtim.tv_nsec,
                         .body_length = status.st_size};
    if (S_ISREG(status.st_mode)) {
        auto_fd file = beneath_open(folder, name, O_RDONLY | O_NONBLOCK, 0);
        return file < 0 ? errno : append(batch, record, path, NULL, file);
    }
    if (S_ISLNK(status.st_mode)) {
        char target[PATH_MAX] = {0};
        if (readlinkat(folder, name, target, sizeof target - 1) < 0)
            return errno;
        return append(batch, record, path, target, -1);
    }
    return S_ISDIR(status.st_mode) ? append(batch, record, path, "", -1) : 0;
}

int store_append_move(int batch, const char *from, const char *to)
{
    return append(batch, (UndoRecord){.kind = UNDO_RECORD_MOVE}, from, to, -1);
}
