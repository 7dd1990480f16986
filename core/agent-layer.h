/* An agent is installed once, by a builder that sees nothing of the user's, into a folder on the
 * host. Each VM that runs it sees that folder read-only. Unlike a layer under the system disk, this
 * can be added to a VM that exists and is running, and no project can change it for another. */
#pragma once

#include "core/agent-file.h"
#include "core/user.h"

/* The variable that tells an agent's scripts where it is installed. */
#define AGENT_PREFIX_VARIABLE "VMCTL_AGENT"

/* The member of a VM's record that names the agents that it sees. */
#define AGENTS_MEMBER "agents"

/* The folder that holds the agent's installations, on the host and in a guest. */
char *agent_host_folder(const char *name);
char *agent_guest_folder(const char *name);

/* The guest path of the installation, or NULL if there is none of the agent as now described. */
char *agent_layer_find(const Agent *agent);

/* The same, installing the agent if need be, or in any case if @update. */
char *agent_layer_ensure(const Agent *agent, gboolean update, User *user, GError **error);
