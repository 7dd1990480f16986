#include "core/delta.h"

#include "common/files.h"
#include "core/accelerator.h"
#include "core/vm-disks.h"
#include "core/vm-exec.h"
#include "images/delta/inspect.h"
#include "images/delta/layer.h"

#include <fnmatch.h>

#define SYNC_TIMEOUT_MS 10000

static const char *const routine_patterns[] = {
    "/var/cache/*",     "/var/log/*",          "/var/lib/apt/*",
    "/var/lib/dpkg/*",  "/var/lib/ucf*",       "/var/lib/systemd/*",
    "/etc/ld.so.cache", "/etc/alternatives/*", "/etc/.pwd.lock",
    "/etc/*-",          "*/__pycache__*",      "/usr/lib/modules*",
    "/lib/modules*",    "/root/.cache*",       "/root/.npm"};

static gboolean is_routine(json_t *change)
{
    g_autofree char *path = json_member_dup_bytes(change, "path");
    if (!path || json_object_get(change, "risk"))
        return FALSE;
    /* Such as the places where shares are mounted. */
    if (g_strcmp0(json_member_string(change, "type"), "folder") == 0 &&
        g_strcmp0(json_member_string(change, "change"), "added") == 0 &&
        json_member_int(change, "files") == 0)
        return TRUE;
    for (gsize i = 0; i < G_N_ELEMENTS(routine_patterns); i++) {
        if (fnmatch(routine_patterns[i], path, 0) == 0)
            return TRUE;
    }
    return FALSE;
}

typedef struct {
    Inspection inspection;
    char *system, *data;
    int hold;
} Visit;

static void visit_clear(Visit *visit)
{
    g_free(visit->system);
    g_free(visit->data);
    fd_clear(&visit->hold);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Visit, visit_clear)

static gboolean visit_begin(Visit *visit, const Vm *vm, Progress *progress, GError **error)
{
    if (!vm_has_disks(vm))
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "'%s' has never started, so it has no disks to look into", vm_name(vm));
    /* What a running guest has not flushed is not on its disks. */
    WireCommand sync = WIRE_COMMAND_INIT;
    sync.argv = (const char *[]){"sync", NULL};
    sync.is_internal = TRUE;
    sync.timeout_ms = SYNC_TIMEOUT_MS;
    vm_exec_if_running(vm, &sync, NULL, NULL);

    json_t *disks = json_object_get(vm->record, "disks");
    visit->system = vm_disk_path(vm, "system");
    visit->data = vm_disk_path(vm, "data");
    visit->inspection = (Inspection){.system = {visit->system, json_member_string(disks, "system")},
                                     .data = {visit->data, json_member_string(disks, "data")},
                                     .user = g_get_user_name(),
                                     .home = g_get_home_dir(),
                                     .kvm = accelerator_has_kvm(),
                                     .progress = progress};
    return (visit->hold = layers_hold(error)) >= 0;
}

json_t *delta_diff(const Vm *vm, gboolean system_only, User *user, GError **error)
{
    g_auto(Visit) visit = {.hold = -1};
    json_t *report = visit_begin(&visit, vm, user_progress(user), error)
                         ? inspect_diff(&visit.inspection, system_only, error)
                         : NULL;
    gsize index;
    json_t *change;
    json_array_foreach (json_object_get(report, "changes"), index, change) {
        if (is_routine(change))
            json_object_set_new(change, "routine", json_true());
    }
    return report;
}

gboolean delta_pack(const Vm *vm, const char *path, int out_fd, Progress *progress, GError **error)
{
    if (!g_path_is_absolute(path))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "'%s' is a relative path; start it with '/' or '~'", path);
    g_auto(Visit) visit = {.hold = -1};
    return visit_begin(&visit, vm, progress, error) &&
           inspect_pack(&visit.inspection, path, out_fd, error);
}
