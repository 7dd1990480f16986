/* Brings back what a guest deleted, overwrote or renamed in a share. The file server keeps it in
 * batches, one for each command or burst of activity. This works whether or not the VM runs. */
#pragma once

#include "common/json.h"

typedef struct {
    const char *state_dir;
    const char *name;      /* of the share */
    const char *host_path; /* canonical */
} UndoShare;

/* Oldest first, each {id, time, size, count, paths, replaced}. "paths" holds the first few, and
 * "replaced" marks what an undo set aside. Batches that hold nothing are left out. */
json_t *share_undo_list(const UndoShare *share, GError **error);

/* Undoes the batch, latest record first. What stands in the way goes into a new batch, or is
 * renamed if it is a folder. Returns {restored, replaced, failed}: two lists of paths, and one of
 * {path, reason}. The batch is used up unless something failed. */
json_t *share_undo_restore(const UndoShare *share, const char *id, GError **error);

gboolean share_undo_forget(const UndoShare *share, const char *id, GError **error);
