/* Finding and running programs. No shell is ever involved. */
#pragma once

#include "common/error.h"

/* One of vmctl's own programs, named as in the build tree ("guest/vmctl-guest"), whether or not
 * vmctl is installed. The caller owns the path. */
char *program_find(const char *name, GError **error);

/* A program of the host's, from PATH or the sbin folders. The error names Debian's @package. */
char *program_find_host(const char *name, const char *package, GError **error);

/* The running program, by a path that can be executed. */
char *program_self(void);

/* Runs @argv to its end with no input. @environment and @output may be NULL. A failure's message
 * holds the end of the program's standard error. The program dies if the caller does. */
gboolean process_run(const char *const *argv, const char *const *environment, char **output,
                     GError **error);

/* A GSpawnChildSetupFunc that kills the child when the thread that started it ends. */
void process_die_with_parent(gpointer unused);

/* Waits for a child to end, kills it after @timeout_ms, and returns its wait status. */
int process_reap(GPid pid, int timeout_ms);

/* In microseconds, of all its threads; -1 if there is no such process. */
gint64 process_processor_time(GPid pid);

/* "exited with status 1", "was killed by SIGKILL". */
char *process_describe_end(int wait_status);
