/* A paused machine in one file: the pages of its memory that hold anything, and QEMU's state of its
 * devices. Saving and loading cost what is in use, not the size of the memory. */
#pragma once

#include "common/error.h"

/* Guest memory: a memfd of a size that cannot be changed. */
int memory_new(guint64 size, GError **error);

/* Atomic and durable. Nothing may write to @memory meanwhile. */
gboolean memory_image_save(const char *path, int memory, GBytes *devices, GError **error);

/* Fills @memory, which must be new and of the saved size, and returns the devices' state. */
GBytes *memory_image_load(const char *path, int memory, GError **error);
