#include "images/delta/inspect.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "images/base/archive.h"
#include "images/base/kernel.h"
#include "images/delta/layer.h"
#include "wire/protocol.h"

#define REPORT_LIMIT (256 << 20)
#define STEP "Reading the disks"

/* The jail holds the chains where their relative backing names lead, and no other file that a
 * forged qcow2 header could name. */
#define STATE_IN_JAIL "/state"
#define SYSTEM_IN_JAIL (STATE_IN_JAIL "/vms/vm/system")
#define DATA_IN_JAIL (STATE_IN_JAIL "/vms/vm/data")

char *inspect_origin(const char *layer, GError **error)
{
    g_auto(GStrv) lineage = layer_lineage(layer, error);
    for (char **id = lineage; id && *id; id++) {
        json_auto_t *record = layer_load(*id, NULL);
        if (json_object_get(record, "details") || !id[1])
            return g_strdup(*id);
    }
    return NULL;
}

static char *layer_in_jail(const char *id)
{
    return g_strdup_printf(STATE_IN_JAIL "/layers/%s/layer.qcow2", id);
}

static gboolean bind_disk(Jail *jail, const InspectedDisk *disk, const char *at, GError **error)
{
    g_auto(GStrv) lineage = layer_lineage(disk->layer, error);
    jail_bind(jail, disk->top, at, 0);
    for (char **id = lineage; id && *id; id++) {
        g_autofree char *path = layer_path(*id);
        g_autofree char *inside = layer_in_jail(*id);
        jail_bind(jail, path, inside, 0);
    }
    return lineage != NULL;
}

static gboolean make_appliance(Workshop *workshop, Progress *progress, GError **error)
{
    g_autofree char *script = program_find("images/delta/vmctl-make-appliance", error);
    g_autofree char *kernel_id = script ? kernel_ensure(progress, error) : NULL;
    if (!kernel_id ||
        !host_programs_require((HostProgram[]){{"supermin", "libguestfs0"}, {0}}, error))
        return FALSE;
    g_autofree char *kernel = paths_data("kernels", kernel_id, NULL);
    /* As root there, tar would try to keep owners that the namespace does not have. */
    const char *argv[] = {"/usr/bin/env",
                          "TAR_OPTIONS=--no-same-owner",
                          "unshare",
                          "--map-root-user",
                          "--mount",
                          "--pid",
                          "--kill-child",
                          "--mount-proc",
                          script,
                          kernel,
                          NULL};
    g_auto(GStrv) environment = debian_archive_environment();
    return workshop_run(workshop, argv, environment, &(WorkshopMeter){progress, STEP, 0}, error);
}

static gboolean run(const Inspection *inspection, Workshop *workshop, Jail *jail,
                    const char *const *argv, GError **error)
{
    jail_setenv(jail, "PATH", "/usr/bin:/bin");
    jail_setenv(jail, "LIBGUESTFS_PATH", WORKSHOP_IN_JAIL "/appliance");
    jail_setenv(jail, "LIBGUESTFS_BACKEND", "direct");
    jail_setenv(jail, "LIBGUESTFS_BACKEND_SETTINGS", inspection->kvm ? "" : "force_tcg");
    jail_setenv(jail, "LIBGUESTFS_CACHEDIR", WORKSHOP_IN_JAIL);
    jail_setenv(jail, "XDG_RUNTIME_DIR", WORKSHOP_IN_JAIL);
    jail_bind(jail, "/etc/alternatives", "/etc/alternatives", JAIL_OPTIONAL);
    if (inspection->kvm)
        jail_bind(jail, "/dev/kvm", "/dev/kvm", JAIL_WRITABLE);
    jail_mount_proc(jail);

    WorkshopMeter meter = {inspection->progress, STEP, 0};
    gboolean done = make_appliance(workshop, inspection->progress, error) &&
                    workshop_run_jailed(workshop, jail, argv, &meter, error);
    progress_end(inspection->progress);
    return done;
}

json_t *inspect_diff(const Inspection *inspection, gboolean system_only, GError **error)
{
    g_autofree char *program = program_find("images/delta/vmctl-inspect", error);
    g_autofree char *origin = program ? inspect_origin(inspection->system.layer, error) : NULL;
    g_autoptr(Workshop) workshop = origin ? workshop_new(error) : NULL;
    if (!workshop)
        return NULL;
    g_autoptr(Jail) jail = jail_new();
    g_autofree char *base = layer_in_jail(origin);
    const char *argv[] = {program,
                          "diff",
                          inspection->user,
                          inspection->home,
                          base,
                          SYSTEM_IN_JAIL,
                          system_only ? NULL : DATA_IN_JAIL,
                          NULL};
    if (!bind_disk(jail, &inspection->system, SYSTEM_IN_JAIL, error) ||
        (!system_only && !bind_disk(jail, &inspection->data, DATA_IN_JAIL, error)) ||
        !run(inspection, workshop, jail, argv, error))
        return NULL;

    g_autofree char *text = workshop_read(workshop, "report.json", REPORT_LIMIT, error);
    json_t *report = text ? json_loads(text, 0, NULL) : NULL;
    if (text && !report)
        error_set(error, VMCTL_ERROR_FAILED, "the report on the disks is damaged");
    return report;
}

gboolean inspect_pack(const Inspection *inspection, const char *path, int out_fd, GError **error)
{
    g_autofree char *program = program_find("images/delta/vmctl-inspect", error);
    g_autoptr(Workshop) workshop = program ? workshop_new(error) : NULL;
    if (!workshop)
        return FALSE;

    /* Only the disk that holds the path is opened, so the other may be wrecked. */
    g_autofree char *clean = g_canonicalize_filename(path, "/");
    gboolean in_home = path_is_within(clean, inspection->home);
    gboolean on_data = in_home || path_is_within(clean, WIRE_GUEST_DATA);
    g_autofree char *on_disk =
        in_home   ? g_strconcat("/home", clean + strlen(inspection->home), NULL)
        : on_data ? g_build_filename("/", clean + strlen(WIRE_GUEST_DATA), NULL)
                  : g_strdup(clean);
    const char *disk = on_data ? DATA_IN_JAIL : SYSTEM_IN_JAIL;

    g_autoptr(Jail) jail = jail_new();
    jail_pass_fd(jail, out_fd);
    const char *argv[] = {program, "pack", disk, on_disk, clean, NULL};
    return bind_disk(jail, on_data ? &inspection->data : &inspection->system, disk, error) &&
           run(inspection, workshop, jail, argv, error);
}
