#include "share/changes.h"

#include "common/files.h"
#include "common/text.h"
#include "share/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define LOG_LIMIT ((gsize)32 << 20)

void share_changes_free(ShareChanges *changes)
{
    g_ptr_array_unref(changes->paths);
    g_free(changes);
}

ShareChanges *share_changes_load(const char *state_dir, const char *name, GError **error)
{
    g_autoptr(ShareChanges) changes = g_new0(ShareChanges, 1);
    changes->paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *path = store_path(state_dir, name, STORE_CHANGES);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&changes);
    gsize length;
    g_autofree char *log = file_read(path, LOG_LIMIT, &length, error);
    if (!log)
        return NULL;
    if (length > 0 && !g_str_equal(log, STORE_CHANGES_HEADER)) {
        error_set(error, VMCTL_ERROR_INVALID, "%s has an unknown format; use a newer vmctl", path);
        return NULL;
    }

    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (gsize at = sizeof STORE_CHANGES_HEADER; at < length && at + strlen(log + at) < length;) {
        char *changed = log + at;
        if (!*changed)
            changes->is_incomplete = TRUE;
        else if (g_hash_table_add(seen, changed))
            g_ptr_array_add(changes->paths, g_strdup(changed));
        changes->length = at += strlen(changed) + 1;
    }
    g_ptr_array_sort(changes->paths, text_compare);
    return g_steal_pointer(&changes);
}

/* The server holds the log open, so it is rewritten in place. A crash leaves more in it, not less.
 */
gboolean share_changes_clear(const char *state_dir, const char *name, const ShareChanges *seen,
                             GError **error)
{
    if (seen->length == 0)
        return TRUE;
    g_autofree char *path = store_path(state_dir, name, STORE_CHANGES);
    auto_fd fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return error_errno(error, "cannot open %s", path);
    gsize length;
    g_autofree char *log = file_read(path, LOG_LIMIT, &length, error);
    if (!log || length < seen->length)
        return log != NULL;

    gsize rest = length - seen->length;
    if (lseek(fd, sizeof STORE_CHANGES_HEADER, SEEK_SET) < 0 ||
        !fd_write_all(fd, log + seen->length, rest) ||
        ftruncate(fd, (off_t)(sizeof STORE_CHANGES_HEADER + rest)) < 0)
        return error_errno(error, "cannot write %s", path);
    return TRUE;
}
