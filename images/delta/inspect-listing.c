#include "common/files.h"
#include "images/delta/inspect-private.h"

#define DOWNLOAD "download"
#define FILE_LIMIT (64 << 20)
#define NAMES_LIMIT (256 << 20)

typedef struct guestfs_statns_list StatusList;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StatusList, guestfs_free_statns_list)

gboolean guestfs_failure(guestfs_h *guest, const char *what, GError **error)
{
    const char *reason = guestfs_last_error(guest);
    return error_set(error, VMCTL_ERROR_FAILED, "%s: %.*s", what,
                     reason ? (int)strcspn(reason, "\n") : 0, reason ? reason : "");
}

char *guest_file_read(guestfs_h *guest, const char *mount_point, const char *path)
{
    g_autofree char *whole = g_strconcat(mount_point, path, NULL);
    g_autoptr(Status) status = guestfs_lstatns(guest, whole);
    if (!status || !S_ISREG(status->st_mode) || status->st_size > FILE_LIMIT ||
        guestfs_download(guest, whole, DOWNLOAD) < 0)
        return NULL;
    return file_read(DOWNLOAD, FILE_LIMIT, NULL, NULL);
}

int path_compare(const char *one, const char *other)
{
    for (; *one && *one == *other; one++)
        other++;
    int first = *one == '/' ? 1 : (guchar)*one * 2;
    int second = *other == '/' ? 1 : (guchar)*other * 2;
    return first - second;
}

static int compare_entries(const void *one, const void *other)
{
    return path_compare(((const Entry *)one)->path, ((const Entry *)other)->path);
}

static void entry_clear(gpointer entry)
{
    g_free(((Entry *)entry)->path);
}

void entry_describe(Entry *entry, const Status *status)
{
    *entry = (Entry){.path = entry->path,
                     .mode = (mode_t)status->st_mode,
                     .inode = status->st_ino,
                     .size = status->st_size,
                     .uid = status->st_uid,
                     .gid = status->st_gid,
                     .modified = status->st_mtime_sec,
                     .modified_ns = status->st_mtime_nsec,
                     .changed = status->st_ctime_sec,
                     .changed_ns = status->st_ctime_nsec};
}

static int compare_by_folder(const void *one, const void *other)
{
    const char *first = ((const Entry *)one)->path;
    const char *second = ((const Entry *)other)->path;
    gsize first_length = (gsize)(strrchr(first, '/') - first);
    gsize second_length = (gsize)(strrchr(second, '/') - second);
    if (first_length != second_length)
        return first_length < second_length ? -1 : 1;
    return memcmp(first, second, first_length);
}

/* Describes @count entries that lie in one folder, which is how libguestfs takes them. */
static gboolean describe_siblings(guestfs_h *guest, const char *top, Entry *entries, guint count,
                                  GError **error)
{
    int length = (int)(strrchr(entries->path, '/') - entries->path);
    g_autofree char *folder = g_strdup_printf("%s%.*s", top, length, entries->path);
    g_autofree char **names = g_new0(char *, count + 1);
    for (guint i = 0; i < count; i++)
        names[i] = entries[i].path + length + 1;
    g_autoptr(StatusList) statuses = guestfs_lstatnslist(guest, folder, names);
    if (!statuses || statuses->len != count)
        return guestfs_failure(guest, "cannot examine the disk's files", error);
    for (guint i = 0; i < count; i++)
        entry_describe(&entries[i], &statuses->val[i]);
    return TRUE;
}

GArray *listing_read(guestfs_h *guest, const char *folder, GError **error)
{
    if (guestfs_find0(guest, folder, DOWNLOAD) < 0) {
        guestfs_failure(guest, "cannot list the disk's files", error);
        return NULL;
    }
    gsize length;
    g_autofree char *found = file_read(DOWNLOAD, NAMES_LIMIT, &length, error);
    if (!found)
        return NULL;
    g_autoptr(GArray) listing = g_array_new(FALSE, FALSE, sizeof(Entry));
    g_array_set_clear_func(listing, entry_clear);
    for (const char *name = found; name < found + length; name += strlen(name) + 1) {
        if (name[*name == '/'])
            g_array_append_val(listing,
                               (Entry){.path = g_strconcat("/", name + (*name == '/'), NULL)});
    }

    g_array_sort(listing, compare_by_folder);
    Entry *entries = (Entry *)listing->data;
    for (guint start = 0, end = 0; start < listing->len; start = end) {
        while (end < listing->len && compare_by_folder(&entries[start], &entries[end]) == 0)
            end++;
        if (!describe_siblings(guest, folder, entries + start, end - start, error))
            return NULL;
    }
    g_array_sort(listing, compare_entries);
    return g_steal_pointer(&listing);
}
