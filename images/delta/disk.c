#include "images/delta/disk.h"

#include "common/files.h"
#include "common/paths.h"
#include "images/delta/ext4.h"
#include "images/delta/qcow2.h"

#include <sys/stat.h>
#include <unistd.h>

#define NO_DATA_BYTES (256 << 10) /* the header and the three tables of an empty top */
#define BLANK_TOP_LIMIT (16 << 20)

gboolean disk_create(const char *top_path, const char *layer_id, GError **error)
{
    g_autofree char *blank_path = paths_data("layers", layer_id, "blank.qcow2", NULL);
    gsize length;
    g_autofree char *blank = file_read(blank_path, BLANK_TOP_LIMIT, &length, error);
    return blank && file_replace(top_path, blank, length, error);
}

/* What is left if the record was moved to another layer and the new top was not yet made. */
static gboolean is_blank_over_another(const char *path, const struct stat *top,
                                      const char *layer_id)
{
    g_autofree char *expected = qcow2_backing_name(layer_id);
    Qcow2Header header;
    return top->st_size <= NO_DATA_BYTES && qcow2_read_header(path, &header, NULL) &&
           !g_str_equal(header.backing, expected);
}

gboolean disk_is_blank(const char *top_path, const char *layer_id)
{
    g_autofree char *blank_path = paths_data("layers", layer_id, "blank.qcow2", NULL);
    gsize blank_length, top_length;
    g_autofree char *blank = file_read(blank_path, BLANK_TOP_LIMIT, &blank_length, NULL);
    g_autofree char *top = blank ? file_read(top_path, blank_length, &top_length, NULL) : NULL;
    return top && top_length == blank_length && memcmp(top, blank, top_length) == 0;
}

gboolean disk_recover(const char *top_path, const char *layer_id, GError **error)
{
    struct stat top;
    if (stat(top_path, &top) < 0)
        return error_errno(error, "cannot use the disk %s", top_path);
    if (top.st_mode & S_IWUSR)
        return !is_blank_over_another(top_path, &top, layer_id) ||
               disk_create(top_path, layer_id, error);

    /* Sealing made the top read-only. Whether its ID was then recorded tells which it is now. */
    g_autofree char *path = layer_path(layer_id);
    struct stat layer;
    if (stat(path, &layer) == 0 && layer.st_dev == top.st_dev && layer.st_ino == top.st_ino)
        return disk_create(top_path, layer_id, error);
    return chmod(top_path, 0600) == 0 || error_errno(error, "cannot use the disk %s", top_path);
}

char *blank_data_layer_ensure(guint64 bytes, GError **error)
{
    g_autofree char *id = g_strdup_printf("blank-%" G_GUINT64_FORMAT, bytes);
    g_autofree char *path = layer_path(id);
    if (access(path, F_OK) == 0)
        return g_steal_pointer(&id);
    g_autoptr(Workshop) workshop = workshop_new(error);
    if (!workshop || !ext4_format(workshop, bytes, error))
        return NULL;
    return layer_seal_raw(workshop, id, NULL, error);
}
