/* Single files in a guest, for programs. A relative path starts at the guest's home folder. */
#pragma once

#include "core/vm.h"

#define VM_FILE_LIMIT ((gsize)64 << 20)   /* for one read */
#define VM_LISTING_LIMIT ((gsize)4 << 20) /* of a folder's names */

typedef struct {
    const Vm *vm;
    const char *path;
    gboolean as_root;
    int cancel; /* as in WireCommand */
} GuestFile;

/* At most @length bytes from @offset. *@has_more is whether the file goes on after them. */
GBytes *guest_file_read(const GuestFile *file, guint64 offset, gsize length, gboolean *has_more,
                        GError **error);

/* Makes the folders above it. A negative @mode keeps an existing file's, and gives a new one 644.
 */
gboolean guest_file_write(const GuestFile *file, GBytes *content, gboolean append, int mode,
                          GError **error);

/* An array, by name, of {name, type, size}. The type is file, folder, link or other. */
json_t *guest_file_list(const GuestFile *folder, GError **error);
