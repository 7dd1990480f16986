/* From nothing to a guest that takes commands. The template's memory, the parts and QEMU all come
 * up at the same time. */
#include "core/supervisor-private.h"

#include "common/files.h"
#include "common/process.h"
#include "core/accelerator.h"
#include "core/host-memory.h"
#include "core/saved.h"
#include "core/template.h"
#include "core/vm-disks.h"

#define SETUP_TIMEOUT_MS 120000
#define MEMORY_UNIT ((guint64)2 << 20)

/* Returns FALSE. */
static gboolean mark_stale(GError **error)
{
    (*error)->domain = VMCTL_ERROR;
    (*error)->code = VMCTL_ERROR_STALE;
    return FALSE;
}

static gboolean open_saved(Supervisor *supervisor, const char *name, GError **error)
{
    supervisor->is_kept = TRUE;
    supervisor->woken_from = saved_folder(supervisor->vm, name);
    supervisor->saved_machine = saved_load_machine(supervisor->woken_from, error);
    return supervisor->saved_machine || mark_stale(error);
}

gboolean supervisor_configure(Supervisor *supervisor, GError **error)
{
    const Vm *vm = supervisor->vm;
    MachineConfig *config = &supervisor->config;
    config->qemu = program_find_host("qemu-system-x86_64", "qemu-system-x86", error);
    for (int disk = 0; config->qemu && disk < MACHINE_DISKS; disk++) {
        if (!(config->chains[disk] = vm_disk_chain(vm, machine_disk_names[disk], error)))
            return FALSE;
    }
    if (!config->qemu)
        return FALSE;
    /* Saved memory pins the machine that it ran on; new settings wait for a stop. */
    json_t *saved = supervisor->saved_machine;
    supervisor->boot_set =
        saved ? boot_set_open(json_member_string(saved, "boot_set"), error)
              : boot_set_for_kernel(json_member_string(vm->record, "kernel"), error);
    if (!supervisor->boot_set)
        return saved && mark_stale(error);
    config->kernel = supervisor->boot_set->kernel;
    config->initrd = supervisor->boot_set->initrd;
    config->has_kvm = accelerator_has_kvm();
    config->cpus = supervisor_cpu_count(supervisor->settings);
    config->memory =
        (guint64)settings_number(supervisor->settings, "vm.memory") / MEMORY_UNIT * MEMORY_UNIT;
    config->data_disk_size = (guint64)json_member_int(vm->record, "data_disk_size");
    config->is_throwaway = vm_is_throwaway(vm);
    if (!saved)
        return TRUE;

    config->cpus = (guint)json_member_int(saved, "cpus");
    config->memory = (guint64)json_member_int(saved, "memory");
    g_autofree char *key = machine_saved_state_key(config, supervisor->boot_set->id);
    return g_strcmp0(key, json_member_string(saved, "key")) == 0 ||
           error_set(error, VMCTL_ERROR_STALE, "QEMU, vmctl or the processor has changed since");
}

static gboolean start_parts(Supervisor *supervisor, GError **error)
{
    for (const SupervisorPart *part; (part = supervisor_parts[supervisor->started_parts]);) {
        supervisor->started_parts++;
        if (part->start && !part->start(supervisor, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean await_parts(void *supervisor, GError **error)
{
    static gboolean are_ready;
    FOR_EACH_PART (part, await_ready) {
        if (!are_ready && !part->await_ready(supervisor, error))
            return FALSE;
    }
    are_ready = TRUE;
    /* Once the guest has run, its disks no longer match what it saved when it hibernated. */
    return saved_forget_hibernation(supervisor_vm(supervisor), error);
}

static gboolean set_up_guest(Supervisor *supervisor, GError **error)
{
    json_t *saved = supervisor->saved_machine;
    if (!saved)
        guest_port_request(supervisor->machine->port, "mount-disks", NULL, NULL, NULL);
    WireBuffer fields = {0};
    if (json_member_bool(supervisor->vm->record, "data_disk_grown"))
        wire_fields_add(&fields, "grow-data-to", "%" G_GUINT64_FORMAT,
                        supervisor->config.data_disk_size);
    FOR_EACH_PART (part, guest_setup)
        part->guest_setup(supervisor, &fields);
    supervisor_inherit_commands(supervisor, json_object_get(saved, "commands"),
                                (guint32)json_member_int(saved, "last_command"), &fields);
    supervisor_watch_machine(supervisor);
    guest_port_request(supervisor->machine->port, saved ? "wake" : "setup", &fields, NULL, NULL);
    wire_buffer_clear(&fields);
    return guest_port_await_replies(supervisor->machine->port, SETUP_TIMEOUT_MS, error) ||
           machine_explain(supervisor->machine, error);
}

gboolean supervisor_start(Supervisor *supervisor, const char *saved, Progress *progress,
                          GError **error)
{
    if ((saved && !open_saved(supervisor, saved, error)) ||
        !supervisor_configure(supervisor, error))
        return FALSE;
    g_autofree char *image =
        saved ? g_build_filename(supervisor->woken_from, SAVED_MEMORY, NULL) : NULL;
    if (!host_memory_admit(image ? path_disk_usage(image) : 0, error))
        return FALSE;
    g_autoptr(TemplateLoad) load =
        template_load_begin(&supervisor->config, supervisor->boot_set->id, image);
    g_autofree char *old_output = vm_path(supervisor->vm, VM_COMMAND_LOGS);
    if (!start_parts(supervisor, error) || (!saved && !folder_remove_tree(old_output, error)))
        return FALSE;

    TemplateNeeds needs = {part_network_tap(), supervisor->lock, part_shares_connect,
                           await_parts,        supervisor,       progress};
    supervisor->machine = template_load_finish(load, &needs, error);
    if (supervisor->machine && set_up_guest(supervisor, error)) {
        supervisor->is_kept = FALSE;
        return TRUE;
    }
    if (saved)
        return mark_stale(error);

    /* The guest died. No command has run, so it is safe to try once more, with a new template. */
    if (!supervisor->machine || !error_is(*error, VMCTL_ERROR_CLOSED))
        return FALSE;
    template_load_discard(load);
    supervisor->is_kept = TRUE;
    return mark_stale(error);
}
