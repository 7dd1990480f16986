#include "core/memory-image.h"

#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "vmctlmem"
#define FORMAT 1
#define PAGE 4096
#define CHUNK (1 << 20)

/* The file is the header, padded to a page; the extents' bytes; the extents; the devices' state. */
typedef struct {
    char magic[8];
    guint64 format, memory_size, data_size, extent_count, devices_size;
} Header;

typedef struct {
    guint64 offset, length;
} Extent;

int memory_new(guint64 size, GError **error)
{
    auto_fd fd = memfd_create("guest-memory", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return g_steal_fd(&fd);
    error_errno(error, "cannot make the guest's memory");
    return -1;
}

static guint64 size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? (guint64)status.st_size : 0;
}

/* Moves the pages of @chunk that are not all zeros to its front, and returns their size. */
static gsize pack_chunk(char *chunk, gsize length, guint64 offset, GArray *extents)
{
    static const char zeros[PAGE];
    gsize packed = 0;
    for (gsize at = 0; at < length; at += PAGE) {
        if (memcmp(chunk + at, zeros, PAGE) == 0)
            continue;
        if (packed != at)
            memcpy(chunk + packed, chunk + at, PAGE);
        packed += PAGE;
        Extent *last = extents->len ? &g_array_index(extents, Extent, extents->len - 1) : NULL;
        if (last && last->offset + last->length == offset + at)
            last->length += PAGE;
        else
            g_array_append_vals(extents, &(Extent){offset + at, PAGE}, 1);
    }
    return packed;
}

static gboolean write_pages(int file, int memory, GArray *extents, guint64 *total)
{
    g_autofree char *chunk = g_malloc(CHUNK);
    for (off_t at = 0; (at = lseek(memory, at, SEEK_DATA)) >= 0;) {
        for (off_t end = lseek(memory, at, SEEK_HOLE); at < end;) {
            gsize length = (gsize)MIN(end - at, CHUNK);
            if (pread(memory, chunk, length, at) != (ssize_t)length)
                return FALSE;
            gsize packed = pack_chunk(chunk, length, (guint64)at, extents);
            if (!fd_write_all(file, chunk, packed))
                return FALSE;
            *total += packed;
            at += (off_t)length;
        }
    }
    return errno == ENXIO;
}

static gboolean write_image(int file, int memory, GBytes *devices)
{
    Header header = {.format = FORMAT,
                     .memory_size = size_of(memory),
                     .devices_size = g_bytes_get_size(devices)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    g_autoptr(GArray) extents = g_array_new(FALSE, FALSE, sizeof(Extent));
    if (lseek(file, PAGE, SEEK_SET) < 0 || !write_pages(file, memory, extents, &header.data_size))
        return FALSE;
    header.extent_count = extents->len;
    return fd_write_all(file, extents->data, extents->len * sizeof(Extent)) &&
           fd_write_all(file, g_bytes_get_data(devices, NULL), header.devices_size) &&
           pwrite(file, &header, sizeof header, 0) == sizeof header && fsync(file) == 0;
}

gboolean memory_image_save(const char *path, int memory, GBytes *devices, GError **error)
{
    /* Writers of one path hold a lock, so one name will do, and a kill leaves at most one file. */
    g_autofree char *temporary = g_strconcat(path, ".tmp", NULL);
    auto_fd file = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file >= 0 && write_image(file, memory, devices) && rename(temporary, path) == 0)
        return TRUE;
    error_errno(error, "cannot save memory to %s", path);
    unlink(temporary);
    return FALSE;
}

static gboolean is_whole(const Header *header, guint64 file_size, guint64 memory_size)
{
    return memcmp(header->magic, MAGIC, sizeof header->magic) == 0 && header->format == FORMAT &&
           header->memory_size == memory_size && header->data_size < file_size &&
           header->extent_count < file_size && header->devices_size < file_size &&
           PAGE + header->data_size + header->extent_count * sizeof(Extent) +
                   header->devices_size ==
               file_size;
}

static gboolean read_pages(int file, int memory, const Extent *extents, guint64 count)
{
    off_t source = PAGE;
    for (const Extent *extent = extents; extent < extents + count; extent++) {
        if (lseek(memory, (off_t)extent->offset, SEEK_SET) < 0)
            return FALSE;
        for (off_t end = source + (off_t)extent->length; source < end;) {
            if (sendfile(memory, file, &source, (gsize)(end - source)) <= 0)
                return FALSE;
        }
    }
    return TRUE;
}

GBytes *memory_image_load(const char *path, int memory, GError **error)
{
    auto_fd file = open(path, O_RDONLY | O_CLOEXEC);
    Header header = {0};
    if (file < 0 || read(file, &header, sizeof header) < 0) {
        error_errno(error, "cannot read %s", path);
        return NULL;
    }
    if (!is_whole(&header, size_of(file), size_of(memory))) {
        error_set(error, VMCTL_ERROR_INVALID, "%s is damaged, or from a newer vmctl", path);
        return NULL;
    }

    gsize extents_size = header.extent_count * sizeof(Extent);
    gsize tail_size = extents_size + header.devices_size;
    g_autofree void *tail = g_malloc(tail_size);
    if (pread(file, tail, tail_size, (off_t)(PAGE + header.data_size)) != (ssize_t)tail_size ||
        !read_pages(file, memory, tail, header.extent_count)) {
        error_errno(error, "cannot load %s", path);
        return NULL;
    }
    return g_bytes_new((char *)tail + extents_size, header.devices_size);
}
