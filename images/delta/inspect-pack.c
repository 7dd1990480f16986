/* Writes wire/archive.h's stream from a disk that libguestfs has mounted, so that a rescue is
 * unpacked by the same wary code as any copy out of a guest. */
#include "common/files.h"
#include "images/delta/inspect-private.h"
#include "wire/archive-private.h"

#include <errno.h>

typedef struct {
    guestfs_h *guest;
    const char *top;
    int out_fd;
    GError **error;
} Packer;

static gboolean put(const Packer *packer, const void *bytes, gsize length)
{
    return fd_write_all(packer->out_fd, bytes, length) ||
           error_errno(packer->error, "cannot pass the files on");
}

static gboolean put_chunk(const Packer *packer, const char *bytes, gsize length)
{
    return put(packer, &(guint32){(guint32)length}, sizeof(guint32)) && put(packer, bytes, length);
}

static gboolean put_header(const Packer *packer, guint8 type, const Entry *entry)
{
    const char *name = *entry->path ? strrchr(entry->path, '/') + 1 : "";
    ArchiveHeader header = {.type = type,
                            .name_length = (guint8)strlen(name),
                            .mode = entry->mode & 0777,
                            .nanoseconds = (guint32)entry->modified_ns,
                            .seconds = entry->modified};
    return put(packer, &header, sizeof header) && put(packer, name, header.name_length);
}

static gboolean put_content(const Packer *packer, const char *path, gint64 size)
{
    size_t length = 1;
    for (gint64 offset = 0; offset < size && length > 0; offset += (gint64)length) {
        g_autofree char *bytes =
            guestfs_pread(packer->guest, path, (int)ARCHIVE_BUFFER_SIZE, offset, &length);
        if (!bytes)
            return guestfs_failure(packer->guest, "cannot read a file", packer->error);
        if (length > 0 && !put_chunk(packer, bytes, length))
            return FALSE;
    }
    return put_chunk(packer, "", 0);
}

/* Of a folder, only the opening. Special files are left out. */
static gboolean put_entry(const Packer *packer, const Entry *entry)
{
    g_autofree char *path = g_strconcat(packer->top, entry->path, NULL);
    if (S_ISDIR(entry->mode))
        return put_header(packer, ARCHIVE_FOLDER, entry);
    if (S_ISREG(entry->mode))
        return put_header(packer, ARCHIVE_FILE, entry) && put_content(packer, path, entry->size);
    if (!S_ISLNK(entry->mode))
        return TRUE;
    g_autofree char *target = guestfs_readlink(packer->guest, path);
    if (!target)
        return guestfs_failure(packer->guest, "cannot read a link", packer->error);
    return put_header(packer, ARCHIVE_LINK, entry) && put_chunk(packer, target, strlen(target));
}

static gboolean close_folders(const Packer *packer, int *open_folders, int remaining)
{
    for (; *open_folders > remaining; --*open_folders) {
        if (!put(packer, &(ArchiveHeader){.type = ARCHIVE_END}, sizeof(ArchiveHeader)))
            return FALSE;
    }
    return TRUE;
}

static gboolean put_children(const Packer *packer)
{
    g_autoptr(GArray) entries = listing_read(packer->guest, packer->top, packer->error);
    int open_folders = 1;
    for (guint i = 0; entries && i < entries->len; i++) {
        const Entry *entry = &g_array_index(entries, Entry, i);
        int depth = 0;
        for (const char *at = entry->path; *at; at++)
            depth += *at == '/';
        if (!close_folders(packer, &open_folders, depth) || !put_entry(packer, entry))
            return FALSE;
        open_folders += S_ISDIR(entry->mode);
    }
    return entries && close_folders(packer, &open_folders, 0);
}

gboolean pack_path(guestfs_h *guest, const char *path, const char *shown, int out_fd,
                   GError **error)
{
    /* A link that the user names is followed, within the disk. */
    g_autofree char *top = guestfs_realpath(guest, path);
    g_autoptr(Status) status = top ? guestfs_lstatns(guest, top) : NULL;
    if (!status && guestfs_last_errno(guest) == ENOENT)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "%s is not on the VM's disks; 'vmctl delta diff' lists what is", shown);
    if (!status)
        return guestfs_failure(guest, shown, error);
    Entry entry = {.path = ""};
    entry_describe(&entry, status);
    if (!S_ISDIR(entry.mode) && !S_ISREG(entry.mode))
        return error_set(error, VMCTL_ERROR_INVALID, "%s is no file or folder", shown);

    Packer packer = {guest, top, out_fd, error};
    return put(&packer, ARCHIVE_MAGIC, ARCHIVE_MAGIC_SIZE) && put_entry(&packer, &entry) &&
           (!S_ISDIR(entry.mode) || put_children(&packer));
}
