/* The one layout of every ext4 that vmctl makes. */
#pragma once

#include "images/workshop.h"

#define SYSTEM_DISK_BYTES (G_GUINT64_CONSTANT(32) << 30)

/* Adds the command that, run in @workshop, makes "disk.raw" an empty ext4 of @bytes. */
gboolean ext4_add_format_command(GStrvBuilder *argv, Workshop *workshop, guint64 bytes,
                                 GError **error);

/* Runs that command. */
gboolean ext4_format(Workshop *workshop, guint64 bytes, GError **error);
