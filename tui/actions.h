/* What keys do to a VM. The table drives dispatch, the hints and the help. */
#pragma once

#include "tui/job.h"

typedef struct {
    int key;
    const char *label;
    WorkFunc run;
    const char *states; /* those in which it is offered; NULL for any, "" if it needs no VM */
    const char *item;   /* the kind that must be under the cursor, or NULL */
    const char *prompt; /* what to ask for first, or NULL */
    const char *tab;    /* where its result shows, or NULL */
} Action;

/* Ends with a key of 0. */
extern const Action actions[];

/* For the selected VM and the item under the cursor. */
gboolean action_applies(const Action *action);
void action_begin(const Action *action);
