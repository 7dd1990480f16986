/* Running a coding agent in a project's VM. */
#pragma once

#include "core/vm-find.h"
#include "wire/client.h"

typedef struct {
    const char *name;
    const char *branch; /* to work on, in a worktree of its own; may be NULL */
    gboolean is_forked; /* in a VM of its own, which is named after the branch */
} AgentRun;

/* Installs the agent if need be, gives the VM its key and lets it reach its hosts. Then runs it
 * with the streams of @command and, as its arguments, @command's argv. Returns its status, or -1.
 */
int agent_run(const VmTarget *target, const AgentRun *run, const WireCommand *command, User *user,
              GError **error);

/* Installs the newest release. */
gboolean agent_update(const char *name, User *user, GError **error);

/* An array of {name, summary, installed, secrets}. A file that cannot be read has its fault as its
 * summary. */
json_t *agent_list(void);
