/* Shows the guest the installed agents that its record names; see agent-layer.h. */
#include "core/parts.h"

#include "core/agent-layer.h"
#include "core/shares.h"

#include <stdlib.h>

static gboolean share_agents(Supervisor *supervisor, GError **error)
{
    const char *name;
    json_t *unused;
    json_object_foreach (json_object_get(supervisor_vm(supervisor)->record, AGENTS_MEMBER), name,
                         unused) {
        g_autofree char *folder = agent_host_folder(name);
        g_autofree char *real = realpath(folder, NULL);
        g_autofree char *guest_path = agent_guest_folder(name);
        g_autofree char *share_name = g_strconcat("agent-", name, NULL);
        Share share = {
            .name = share_name, .host_path = real, .guest_path = guest_path, .read_only = TRUE};
        if (real && !shares_add(supervisor, &share, error))
            return FALSE;
    }
    return TRUE;
}

const SupervisorPart part_agents = {.start = share_agents, .reload = share_agents};
