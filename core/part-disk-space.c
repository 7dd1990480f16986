/* Pauses a guest whose disks are about to fill the host's. Nothing is lost, and it can go on once
 * there is room. */
#include "core/parts.h"

#include "core/vm-disks.h"

static gboolean start(Supervisor *supervisor, GError **error)
{
    return vm_check_room(supervisor_vm(supervisor), 0, error);
}

static void tick(Supervisor *supervisor)
{
    g_autoptr(GError) error = NULL;
    if (!vm_check_room(supervisor_vm(supervisor), 0, &error)) {
        g_autofree char *reason = g_strconcat(error->message, ", then 'vmctl resume'", NULL);
        supervisor_pause(supervisor, reason, NULL);
    }
}

const SupervisorPart part_disk_space = {.start = start, .tick = tick};
