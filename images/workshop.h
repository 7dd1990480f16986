/* A folder in which something is made before one rename publishes it. One that a killed process
 * left behind is removed when the next is made. */
#pragma once

#include "common/jail.h"
#include "common/progress.h"

#define WORKSHOP_IN_JAIL "/work"

typedef struct {
    char *path;
    int lock;
    GPtrArray *paths;
} Workshop;

Workshop *workshop_new(GError **error);

/* Removes whatever has not been published. */
void workshop_free(Workshop *workshop);

/* The path of @name in the workshop, which owns the string. */
const char *workshop_path(Workshop *workshop, const char *name);

gboolean workshop_write(Workshop *workshop, const char *name, const char *text, GError **error);

/* A file that a jailed program wrote. It may not be a link, which would lead out of the jail. */
char *workshop_read(Workshop *workshop, const char *name, gsize limit, GError **error);

/* Moves the folder @name to @destination. If that exists, somebody else made the same first. */
gboolean workshop_publish(Workshop *workshop, const char *name, const char *destination,
                          GError **error);

/* Deletes a published @folder, never leaving half of it, and adds its size to @freed. */
gboolean workshop_discard(const char *folder, guint64 *freed, GError **error);

typedef struct {
    Progress *progress;
    const char *step;
    guint expected_lines; /* about how many the program prints; 0 if unknown */
} WorkshopMeter;

/* Reads a program's @output to its end, and returns the last of it, sanitized. */
char *workshop_follow(int output, const WorkshopMeter *meter);

/* Both ends are close-on-exec. */
gboolean make_pipe(int *read_end, int *write_end, GError **error);

/* Runs @argv in the workshop. A failure's message ends with its last lines. @environment is as
 * for g_spawn_async(). */
gboolean workshop_run(Workshop *workshop, const char *const *argv, char **environment,
                      const WorkshopMeter *meter, GError **error);

/* The same in @jail, where the workshop is WORKSHOP_IN_JAIL and all that can be written. */
gboolean workshop_run_jailed(Workshop *workshop, Jail *jail, const char *const *argv,
                             const WorkshopMeter *meter, GError **error);

/* Removes abandoned workshops, and returns the bytes that this freed. */
guint64 workshops_sweep(void);

/* Makes @folder and takes flock()'s @operation on it, until the returned descriptor is closed. */
int folder_lock(const char *folder, int operation, GError **error);

/* Takes an exclusive lock, telling @progress if it has to wait for one. */
int folder_lock_patiently(const char *folder, Progress *progress, GError **error);

/* The file's SHA-256 in hex. The caller owns it. */
char *file_sha256(const char *path, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workshop, workshop_free)
