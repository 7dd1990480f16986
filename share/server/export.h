/* Adding, changing and removing shares. */
#pragma once

#include "share/server/tree.h"

/* Takes ownership of @host_fd, and replaces a share of the same name. The share's own files go in
 * a folder of that name in @store_fd. Nothing is served until export_configure(). */
Export *export_add(Tree *tree, const char *name, int host_fd, int store_fd, gboolean read_only,
                   GError **error);

/* Takes ownership of @rules, which hold even if the .git files cannot be written. */
gboolean export_configure(Export *export, ShareRules *rules, guint64 undo_budget, GError **error);

/* Removes the empty mount points of guest-only folders. The guest makes those that its data disk,
 * which may have been rewound, calls for. */
void export_drop_mount_points(Export *export);

/* Closes every descriptor into the share, the guest's open files included. */
void export_remove(Export *export);

void export_release(Export *export);
