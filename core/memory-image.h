/* A paused machine in one file: the pages of its memory that hold anything, and QEMU's state of its
 * devices. Saving and loading cost what is in use, not the size of the memory. */
#pragma once

#include "common/error.h"

/* Guest memory: a memfd of a size that cannot be changed. */
int memory_new(guint64 size, GError **error);

/* Atomic and durable. Nothing may write to @memory meanwhile. */
gboolean memory_image_save(const char *path, int memory, GBytes *devices, GError **error);

/* The same in steps, so that a running guest need only pause for what it changed meanwhile. Each
 * may run in a thread of its own. Freeing an unfinished writer deletes what it wrote. */
typedef struct MemoryWriter MemoryWriter;
MemoryWriter *memory_writer_new(const char *path, int memory, GError **error);

/* Brings the file up to date with the memory. The last call is made with the guest stopped. */
gboolean memory_writer_copy(MemoryWriter *writer, GError **error);
gboolean memory_writer_finish(MemoryWriter *writer, GBytes *devices, gboolean is_durable,
                              GError **error);
void memory_writer_free(MemoryWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryWriter, memory_writer_free)

/* Bytes of the host's memory that @memory takes. */
guint64 memory_in_use(int memory);

/* Fills @memory, which must be new and of the saved size, and returns the devices' state. */
GBytes *memory_image_load(const char *path, int memory, GError **error);
