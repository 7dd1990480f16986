/* Pauses a guest whose disks are about to fill the host's. Nothing is lost, and it can go on once
 * there is room. */
#include "core/parts.h"

#include "common/text.h"

#include <sys/statvfs.h>

/* More than a guest writes between two ticks, unless the file system is a small one. */
#define RESERVE_BYTES ((guint64)2 << 30)
#define RESERVE_DIVISOR 20

gboolean part_disk_space_check(const Vm *vm, GError **error)
{
    struct statvfs disk;
    if (statvfs(vm->state_dir, &disk) < 0)
        return TRUE;
    guint64 reserve = MIN(RESERVE_BYTES, disk.f_blocks * disk.f_frsize / RESERVE_DIVISOR);
    if (disk.f_bavail * disk.f_frsize >= reserve)
        return TRUE;
    g_autofree char *size = text_format_size(reserve);
    return error_set(error, VMCTL_ERROR_FAILED,
                     "the host's disk under %s has less than %s free; make room, for example with "
                     "'vmctl prune', then 'vmctl resume'",
                     vm->state_dir, size);
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    return part_disk_space_check(supervisor_vm(supervisor), error);
}

static void tick(Supervisor *supervisor)
{
    g_autoptr(GError) error = NULL;
    if (!part_disk_space_check(supervisor_vm(supervisor), &error))
        supervisor_pause(supervisor, error->message, NULL);
}

const SupervisorPart part_disk_space = {.start = start, .tick = tick};
