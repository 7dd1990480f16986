/* The little that vmctl itself does with qcow2 files. */
#pragma once

#include "common/error.h"

typedef struct {
    guint64 virtual_size;
    char backing[128]; /* "" if there is none; cut short if it is longer than any of ours */
} Qcow2Header;

/* QEMU writes a top's header, so believe no more of it than QEMU deserves. */
gboolean qcow2_read_header(const char *path, Qcow2Header *header, GError **error);

/* What a file over the layer @id names as its backing file. The caller owns it. */
char *qcow2_backing_name(const char *id);

gboolean qcow2_create_overlay(const char *path, const char *layer_id, guint64 virtual_size,
                              GError **error);
gboolean qcow2_from_raw(const char *raw_path, const char *path, GError **error);
