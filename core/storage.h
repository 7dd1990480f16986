/* What images, recipes and kernels take up, and deleting those that nothing needs.
 *
 * A layer, kernel or boot set is in use if its ID is a string anywhere in a VM's record. */
#pragma once

#include "common/json.h"

/* An array of {kind, name, id, created, size, vms}, with "source" and perhaps "digest" for an
 * image. The kind is "image", "recipe" or "kernel"; one that no new VM would get is marked
 * "outdated". */
json_t *storage_list(void);

typedef enum {
    STORAGE_TIDY,  /* keeps the recipes of current images, and gives way to a build */
    STORAGE_PRUNE, /* keeps only what is named or in use, and waits for builds */
} StorageCollection;

/* Adds the bytes that it frees to @freed. */
gboolean storage_collect(StorageCollection how, guint64 *freed, GError **error);

/* STORAGE_TIDY after a change. What cannot go now is left to prune, so this returns TRUE. */
gboolean storage_tidy(void);
