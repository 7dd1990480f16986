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

/* The file is the header, padded to a page; the extents' bytes; the extents; the devices' state. */
typedef struct {
    char magic[8];
    guint64 format, memory_size, data_size, extent_count, devices_size;
} Header;

typedef struct {
    guint64 offset, file_offset, length;
} Extent;

struct MemoryWriter {
    char *path, *temporary;
    int file, memory;
    guint64 size;
    const char *pages;  /* the memory, mapped */
    const char *stored; /* the file, mapped as far as it could grow */
    guint32 *places;    /* for each page of memory, its page in the file; 0 for none */
    guint32 next_place;
    GArray *extents;
};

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

guint64 memory_in_use(int memory)
{
    struct stat status;
    return fstat(memory, &status) == 0 ? (guint64)status.st_blocks * 512 : 0;
}

static const char *map_to_read(int fd, guint64 size)
{
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

static gboolean fail_to_save(const MemoryWriter *writer, GError **error)
{
    return error_errno(error, "cannot save memory to %s", writer->path);
}

MemoryWriter *memory_writer_new(const char *path, int memory, GError **error)
{
    g_autoptr(MemoryWriter) writer = g_new0(MemoryWriter, 1);
    /* Writers of one path hold a lock, so one name will do, and a kill leaves at most one file. */
    *writer =
        (MemoryWriter){g_strdup(path), g_strconcat(path, ".tmp", NULL), -1, memory, size_of(memory),
                       .next_place = 1};
    writer->places = g_new0(guint32, writer->size / PAGE);
    writer->extents = g_array_new(FALSE, FALSE, sizeof(Extent));
    if ((writer->file = open(writer->temporary, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) >=
            0 &&
        (writer->pages = map_to_read(memory, writer->size)) &&
        (writer->stored = map_to_read(writer->file, PAGE + writer->size)))
        return g_steal_pointer(&writer);
    fail_to_save(writer, error);
    return NULL;
}

void memory_writer_free(MemoryWriter *writer)
{
    if (writer->pages)
        munmap((void *)writer->pages, writer->size);
    if (writer->stored)
        munmap((void *)writer->stored, PAGE + writer->size);
    fd_clear(&writer->file);
    unlink(writer->temporary);
    g_free(writer->path);
    g_free(writer->temporary);
    g_free(writer->places);
    g_array_unref(writer->extents);
    g_free(writer);
}

static gboolean extend(Extent *extent, guint64 offset, guint64 file_offset)
{
    gboolean follows = extent->length > 0 && extent->offset + extent->length == offset &&
                       extent->file_offset + extent->length == file_offset;
    extent->length += follows ? PAGE : 0;
    return follows;
}

static gboolean write_extent(const MemoryWriter *writer, const Extent *extent)
{
    return extent->length == 0 ||
           (lseek(writer->file, (off_t)extent->file_offset, SEEK_SET) >= 0 &&
            fd_write_all(writer->file, writer->pages + extent->offset, extent->length));
}

static gboolean copy_range(MemoryWriter *writer, guint64 offset, guint64 end)
{
    static const char zeros[PAGE];
    GArray *extents = writer->extents;
    Extent changed = {0};
    for (; offset < end; offset += PAGE) {
        const char *page = writer->pages + offset;
        if (memcmp(page, zeros, PAGE) == 0)
            continue;
        guint32 *place = &writer->places[offset / PAGE];
        gboolean is_stored =
            *place && memcmp(page, writer->stored + (gsize)*place * PAGE, PAGE) == 0;
        if (!*place)
            *place = writer->next_place++;
        Extent alone = {offset, (guint64)*place * PAGE, PAGE};
        if (!extents->len ||
            !extend(&g_array_index(extents, Extent, extents->len - 1), offset, alone.file_offset))
            g_array_append_val(extents, alone);
        if (is_stored || extend(&changed, offset, alone.file_offset))
            continue;
        if (!write_extent(writer, &changed))
            return FALSE;
        changed = alone;
    }
    return write_extent(writer, &changed);
}

gboolean memory_writer_copy(MemoryWriter *writer, GError **error)
{
    g_array_set_size(writer->extents, 0);
    for (off_t at = 0, end; (at = lseek(writer->memory, at, SEEK_DATA)) >= 0; at = end) {
        end = lseek(writer->memory, at, SEEK_HOLE);
        if (!copy_range(writer, (guint64)at, (guint64)end))
            return fail_to_save(writer, error);
    }
    /* Page faults are better taken now than in the next copy, while the guest is stopped. */
    madvise((void *)writer->stored, (gsize)writer->next_place * PAGE, MADV_POPULATE_READ);
    return TRUE;
}

gboolean memory_writer_finish(MemoryWriter *writer, GBytes *devices, gboolean is_durable,
                              GError **error)
{
    Header header = {{0},
                     FORMAT,
                     writer->size,
                     (guint64)(writer->next_place - 1) * PAGE,
                     writer->extents->len,
                     g_bytes_get_size(devices)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    int file = writer->file;
    return (lseek(file, (off_t)(PAGE + header.data_size), SEEK_SET) >= 0 &&
            fd_write_all(file, writer->extents->data, header.extent_count * sizeof(Extent)) &&
            fd_write_all(file, g_bytes_get_data(devices, NULL), header.devices_size) &&
            pwrite(file, &header, sizeof header, 0) == sizeof header &&
            (!is_durable || fsync(file) == 0) && rename(writer->temporary, writer->path) == 0) ||
           fail_to_save(writer, error);
}

gboolean memory_image_save(const char *path, int memory, GBytes *devices, GError **error)
{
    g_autoptr(MemoryWriter) writer = memory_writer_new(path, memory, error);
    return writer && memory_writer_copy(writer, error) &&
           memory_writer_finish(writer, devices, TRUE, error);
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
    for (const Extent *extent = extents; extent < extents + count; extent++) {
        off_t source = (off_t)extent->file_offset;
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
