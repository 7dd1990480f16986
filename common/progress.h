/* How long work tells a front end where it stands. A NULL Progress is told nothing. */
#pragma once

#include <glib.h>

typedef struct Progress Progress;

struct Progress {
    /* @fraction runs from 0 to 1, or is negative if unknown. A NULL @step ends the work. */
    void (*report)(Progress *progress, const char *step, double fraction);
    void *data;
};

void progress_report(Progress *progress, const char *step, double fraction);
void progress_end(Progress *progress);
