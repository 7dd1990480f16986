/* Reads a VM's disks through libguestfs, whether or not the VM can boot, and never writes them.
 * The host's kernel parses none of it, and the program that does is in a jail. */
#pragma once

#include "common/json.h"
#include "common/progress.h"

typedef struct {
    const char *top;
    const char *layer; /* the one under the top */
} InspectedDisk;

typedef struct {
    InspectedDisk system, data;
    const char *user, *home; /* the guest user's */
    gboolean kvm;
    Progress *progress;
} Inspection;

/* The topmost layer of @layer's chain that an image or a recipe made. The caller owns the ID. */
char *inspect_origin(const char *layer, GError **error);

/* What differs from that layer, and what is in the home folder unless @system_only:
 *
 *   "changes": [{"path", "change": added|changed|deleted, "type", "risk"?, "package"?, "files"?}]
 *   "packages": the Debian packages that have been asked for since
 *
 * Changes with a "risk" come first. A folder that is wholly new or gone stands for its "files",
 * but for those with a risk. Every string in the result is the guest's. */
json_t *inspect_diff(const Inspection *inspection, gboolean system_only, GError **error);

/* Writes the guest's absolute @path to @out_fd in the format of wire/archive.h. */
gboolean inspect_pack(const Inspection *inspection, const char *path, int out_fd, GError **error);
