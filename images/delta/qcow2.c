#include "images/delta/qcow2.h"

#include "common/files.h"
#include "common/process.h"

#include <fcntl.h>
#include <unistd.h>

#define MAGIC 0x514649fb

/* Version 3, big-endian: docs/interop/qcow2 in QEMU's source. */
typedef struct __attribute__((packed)) {
    guint32 magic;
    guint32 version;
    guint64 backing_offset;
    guint32 backing_length;
    guint32 cluster_bits;
    guint64 virtual_size;
} StoredHeader;

gboolean qcow2_read_header(const char *path, Qcow2Header *header, GError **error)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot read %s", path);
    StoredHeader stored;
    if (pread(fd, &stored, sizeof stored, 0) != sizeof stored ||
        GUINT32_FROM_BE(stored.magic) != MAGIC || GUINT32_FROM_BE(stored.version) != 3)
        return error_set(error, VMCTL_ERROR_INVALID, "%s is damaged: it is no qcow2 file", path);

    *header = (Qcow2Header){.virtual_size = GUINT64_FROM_BE(stored.virtual_size)};
    gsize length = MIN(GUINT32_FROM_BE(stored.backing_length), sizeof header->backing - 1);
    off_t offset = (off_t)GUINT64_FROM_BE(stored.backing_offset);
    return offset == 0 || pread(fd, header->backing, length, offset) == (ssize_t)length ||
           error_set(error, VMCTL_ERROR_INVALID, "%s is damaged: its header is cut short", path);
}

char *qcow2_backing_name(const char *id)
{
    return g_strdup_printf("../../layers/%s/layer.qcow2", id);
}

gboolean qcow2_create_overlay(const char *path, const char *layer_id, guint64 virtual_size,
                              GError **error)
{
    g_autofree char *program = program_find_host("qemu-img", "qemu-utils", error);
    g_autofree char *backing = qcow2_backing_name(layer_id);
    g_autofree char *size = g_strdup_printf("%" G_GUINT64_FORMAT, virtual_size);
    const char *argv[] = {program, "create", "-q",    "-u", "-f", "qcow2", "-F",
                          "qcow2", "-b",     backing, path, size, NULL};
    return program && process_run(argv, NULL, NULL, error) && file_sync(path, error);
}

gboolean qcow2_from_raw(const char *raw_path, const char *path, GError **error)
{
    g_autofree char *program = program_find_host("qemu-img", "qemu-utils", error);
    const char *argv[] = {program, "convert", "-f", "raw", "-O", "qcow2", raw_path, path, NULL};
    return program && process_run(argv, NULL, NULL, error);
}
