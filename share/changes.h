/* The log of the host's paths that a guest has changed, which the file server keeps. */
#pragma once

#include "common/error.h"

typedef struct {
    /* Sorted, relative to the share, each once. A folder stands for all beneath it, which may have
     * been renamed into place. A path may be gone again, or be as it was. */
    GPtrArray *paths;
    gboolean is_incomplete; /* the log was full, so any path may have changed */
    gsize length;           /* of the log, when it was read */
} ShareChanges;

/* What changed in the share @name since share_changes_clear(). Works while the VM is stopped. */
ShareChanges *share_changes_load(const char *state_dir, const char *name, GError **error);
void share_changes_free(ShareChanges *changes);

/* Takes @seen out of the log, and leaves what was logged after it was loaded. */
gboolean share_changes_clear(const char *state_dir, const char *name, const ShareChanges *seen,
                             GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ShareChanges, share_changes_free)
