#include "core/template.h"

#include "common/files.h"
#include "common/paths.h"
#include "core/accelerator.h"
#include "core/memory-image.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define EMULATED_BOOT_TIMEOUT_MS 180000
#define KVM_BOOT_TIMEOUT_MS 30000
#define UNUSED_SECONDS ((gint64)14 * 24 * 3600)

struct TemplateLoad {
    MachineConfig *config;
    char *boot_set_id;
    char *path;
    int memory;
    gboolean is_vms_own; /* memory that a VM saved, which no boot can make anew */
    GThread *loader;
    GBytes *devices; /* NULL unless memory holds a template */
};

static char *template_path(const TemplateLoad *load)
{
    g_autofree char *key = machine_saved_state_key(load->config, load->boot_set_id);
    return paths_cache("templates", key, NULL);
}

static gpointer load_stored(gpointer data)
{
    TemplateLoad *load = data;
    load->devices = memory_image_load(load->path, load->memory, NULL);
    utimensat(AT_FDCWD, load->path, NULL, 0);
    return NULL;
}

static void await_loader(TemplateLoad *load)
{
    g_clear_pointer(&load->loader, g_thread_join);
}

static gboolean renew_memory(TemplateLoad *load, GError **error)
{
    await_loader(load);
    g_clear_pointer(&load->devices, g_bytes_unref);
    fd_clear(&load->memory);
    load->memory = memory_new(load->config->memory, error);
    return load->memory >= 0;
}

TemplateLoad *template_load_begin(MachineConfig *config, const char *boot_set_id, const char *saved)
{
    TemplateLoad *load = g_new0(TemplateLoad, 1);
    *load = (TemplateLoad){.config = config, .boot_set_id = g_strdup(boot_set_id), .memory = -1};
    load->is_vms_own = saved != NULL;
    load->path = saved ? g_strdup(saved) : template_path(load);
    if ((saved || access(load->path, R_OK) == 0) && renew_memory(load, NULL))
        load->loader = g_thread_new("template", load_stored, load);
    return load;
}

void template_load_free(TemplateLoad *load)
{
    await_loader(load);
    g_clear_pointer(&load->devices, g_bytes_unref);
    fd_clear(&load->memory);
    g_free(load->boot_set_id);
    g_free(load->path);
    g_free(load);
}

void template_load_discard(const TemplateLoad *load)
{
    unlink(load->path);
}

static Machine *start(const TemplateLoad *load, const MachineConfig *config,
                      const TemplateNeeds *needs, GError **error)
{
    auto_fd share = needs->connect_share(error);
    if (share < 0)
        return NULL;
    return machine_start(config, &(MachineFds){load->memory, needs->tap, share, needs->lock},
                         error);
}

static Machine *restore(TemplateLoad *load, const TemplateNeeds *needs, GError **error)
{
    g_autoptr(Machine) machine = start(load, load->config, needs, error);
    await_loader(load);
    if (!machine || !needs->await_boundary(needs->data, error))
        return NULL;
    if (!load->devices)
        error_set(error, VMCTL_ERROR_INVALID, "the saved memory is missing or damaged");
    else if (machine_restore(machine, load->devices, error))
        return g_steal_pointer(&machine);
    machine_explain(machine, error);
    return NULL;
}

static gboolean boot_cold(TemplateLoad *load, const TemplateNeeds *needs, GError **error)
{
    MachineConfig cold = *load->config;
    cold.chains[MACHINE_SYSTEM_DISK] = cold.chains[MACHINE_DATA_DISK] = NULL;
    cold.tsc_khz = cold.has_kvm ? 0 : accelerator_measure_tsc_khz();
    g_autoptr(Machine) machine =
        renew_memory(load, error) ? start(load, &cold, needs, error) : NULL;
    if (!machine)
        return FALSE;
    int timeout_ms = cold.has_kvm ? KVM_BOOT_TIMEOUT_MS : EMULATED_BOOT_TIMEOUT_MS;
    if (qmp_client_do(machine->qmp, "cont", NULL, error) &&
        guest_port_await_hello(machine->port, timeout_ms, error) && machine_suspend(machine, error))
        load->devices = machine_save(machine, error);
    return load->devices || machine_explain(machine, error);
}

/* Leaves a template in memory: another's, if that was finished while we waited, or a new one. */
static gboolean obtain(TemplateLoad *load, const TemplateNeeds *needs, GError **error)
{
    g_autofree char *folder = paths_cache("templates", NULL);
    g_autofree char *lock_path = g_build_filename(folder, ".lock", NULL);
    auto_fd lock = folder_make(folder, NULL) ? file_lock(lock_path, TRUE, NULL) : -1;
    if (!renew_memory(load, error))
        return FALSE;
    load_stored(load);
    if (load->devices)
        return TRUE;

    progress_report(needs->progress, "Booting once, for quick starts from now on", -1);
    gboolean has_booted =
        needs->await_boundary(needs->data, error) && boot_cold(load, needs, error);
    g_autoptr(GError) unsaved = NULL;
    if (has_booted && lock >= 0 &&
        !memory_image_save(load->path, load->memory, load->devices, &unsaved))
        g_message("%s", unsaved->message);
    templates_collect(UNUSED_SECONDS);
    progress_end(needs->progress);
    return has_booted;
}

Machine *template_load_finish(TemplateLoad *load, const TemplateNeeds *needs, GError **error)
{
    if (load->is_vms_own)
        return restore(load, needs, error);
    g_autoptr(GError) failure = NULL;
    if (load->loader) {
        Machine *machine = restore(load, needs, &failure);
        if (machine)
            return machine;
        g_message("making the template anew: %s", failure->message);
        g_clear_error(&failure);
        unlink(load->path);
    }

    if (obtain(load, needs, &failure))
        return restore(load, needs, error);
    if (!load->config->has_kvm) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }

    g_message("trying emulation, since the guest did not boot under KVM: %s", failure->message);
    load->config->has_kvm = FALSE;
    g_free(load->path);
    load->path = template_path(load);
    if (!obtain(load, needs, error))
        return NULL;
    accelerator_give_up_kvm();
    return restore(load, needs, error);
}

guint64 templates_collect(gint64 seconds)
{
    guint64 freed = 0;
    g_autofree char *folder = paths_cache("templates", NULL);
    g_auto(GStrv) names = folder_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        struct stat status;
        if (**name != '.' && stat(path, &status) == 0 && status.st_mtime + seconds < time(NULL) &&
            unlink(path) == 0)
            freed += (guint64)status.st_blocks * 512;
    }
    return freed;
}
