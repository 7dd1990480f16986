#include "common/progress.h"

void progress_report(Progress *progress, const char *step, double fraction)
{
    if (progress)
        progress->report(progress, step, fraction);
}

void progress_end(Progress *progress)
{
    progress_report(progress, NULL, 1);
}
