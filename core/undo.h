/* `vmctl undo`, over all the shares of a VM. share/undo.h says what a batch is. */
#pragma once

#include "core/vm.h"

typedef struct {
    const char *id; /* one batch; if NULL, the newest that a guest caused */
    gboolean all;   /* every one that a guest caused; when forgetting, every one */
} UndoChoice;

/* Newest first, as share_undo_list() but with each batch's "share", a host path, and "name". */
json_t *undo_list(const Vm *vm, GError **error);

/* Returns {restored, replaced, failed, remaining}: as share_undo_restore() but with whole paths,
 * and the number of the guest's batches that are left. */
json_t *undo_restore(const Vm *vm, UndoChoice choice, GError **error);

/* Adds a line if removing @vm would lose anything that can be undone. */
void undo_add_losses(const Vm *vm, GStrvBuilder *losses);

gboolean undo_forget(const Vm *vm, UndoChoice choice, GError **error);
