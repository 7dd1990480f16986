/* Work that may take long. Each job has a thread, so that keys never wait for one. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

typedef struct {
    Vm *vm;       /* NULL if the job has none */
    char *text;   /* what the user typed */
    json_t *item; /* the value under the cursor */
    User *user;   /* whose questions become dialogs */
    char *show;   /* the work may set this to the ID of a VM to select */
} Work;

typedef gboolean (*WorkFunc)(Work *work, GError **error);

/* Copies its arguments, of which @id, @text and @item may be NULL. */
void job_start(const char *label, WorkFunc run, const char *id, const char *text, json_t *item);

/* Of the VM @id, or of all if that is NULL. */
guint job_count(const char *id);

/* The line that shows progress, or else the last outcome. */
void job_draw_status(int y);
