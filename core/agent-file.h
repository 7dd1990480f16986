/* The file that describes a coding agent; docs/agents.md has its keys. vmctl ships some, and the
 * user's own take their place. None is ever read from a project. */
#pragma once

#include "common/json.h"

typedef struct {
    char *name;
    char *path;
    char *summary;
    char *install, *run; /* scripts for the guest's shell */
    GStrv hosts;
    json_t *secrets; /* from each variable that can hold its key to an array of hosts, in order */
    GStrv environment;
} Agent;

Agent *agent_load(const char *name, GError **error);
void agent_free(Agent *agent);

/* Sorted. */
GStrv agent_names(void);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Agent, agent_free)
