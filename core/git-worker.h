/* The blocking halves of the supervisor's git part. Each job runs in a thread of its own, which
 * touches nothing but the job, and then calls its @done from the main loop. */
#pragma once

#include "core/supervisor.h"
#include "share/git-layout.h"
#include "share/git-watch.h"

/* How many changes each side has announced. Work that began at one count covers all up to it. */
typedef struct {
    guint64 host, guest;
} GitClock;

typedef struct GitJob GitJob;

struct GitJob {
    Supervisor *supervisor;
    GitClock clock;
    GitLayout *layout; /* a reference of its own */
    GitWatch *watch;
    gboolean guest_changed;
    GSourceFunc done; /* NULL for a job that is joined instead */

    json_t *results; /* of an exchange: git_exchange()'s for each mirror */
    GError *error;

    int has_finished; /* atomic */
    GThread *thread;
    char *vm_id, *state_folder, *socket_path;
};

/* Finds the repositories in @job's layout, watches them, and works out their rules. */
GitJob *git_survey_begin(GitJob job);

GitJob *git_exchange_begin(GitJob job);

/* Waits for its thread. @done is not called after this. */
void git_job_join(GitJob *job);

/* Joins it first. */
void git_job_free(GitJob *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitJob, git_job_free)

/* Puts a surveyed layout's rules in force and shares its object folders, in place of those of
 * @previous, which may be NULL. From the main loop. */
gboolean git_shares_follow(Supervisor *supervisor, const GitLayout *layout,
                           const GitLayout *previous, GError **error);
