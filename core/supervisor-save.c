/* Saving a running VM. The slow work is done while the guest runs: it flushes its disks, and its
 * memory is copied once. It is then stopped only for what has changed since. */
#include "core/supervisor-private.h"

#include "common/files.h"
#include "core/memory-image.h"
#include "core/saved.h"
#include "core/vm-disks.h"
#include "images/delta/layer.h"

#include <signal.h>

#define FLUSH_TIMEOUT_MS 60000

typedef struct {
    Supervisor *supervisor;
    char *folder; /* NULL if only the disks are saved */
    gboolean is_durable;
    gboolean was_paused, is_suspended, is_stopped;
    gint64 stop_time;
    MemoryWriter *writer;
    GBytes *devices;
    json_t *machine;
} Save;

typedef struct {
    gboolean (*run)(Save *save, GError **error);
    Save *save;
    GError *error;
    gint is_done;
} Job;

static gpointer run_job(gpointer data)
{
    Job *job = data;
    job->run(job->save, &job->error);
    g_atomic_int_set(&job->is_done, TRUE);
    g_main_context_wakeup(NULL);
    return NULL;
}

/* Commands' streams and the gateway's questions keep flowing meanwhile. */
static gboolean in_thread(gboolean (*run)(Save *, GError **), Save *save, GError **error)
{
    Job job = {run, save, NULL, FALSE};
    GThread *thread = g_thread_new("save", run_job, &job);
    while (!g_atomic_int_get(&job.is_done) && save->supervisor->state != SUPERVISOR_ENDED)
        g_main_context_iteration(NULL, TRUE);
    g_thread_join(thread);
    if (job.error) {
        g_propagate_error(error, job.error);
        return FALSE;
    }
    return save->supervisor->state < SUPERVISOR_DRAINING ||
           error_set(error, VMCTL_ERROR_FAILED, "the VM stopped meanwhile");
}

static gboolean copy_memory(Save *save, GError **error)
{
    return memory_writer_copy(save->writer, error);
}

static gboolean finish_files(Save *save, GError **error)
{
    g_autofree char *path = g_build_filename(save->folder, SAVED_MACHINE, NULL);
    if (!memory_writer_finish(save->writer, save->devices, FALSE, error) ||
        !json_file_save_volatile(path, save->machine, SAVED_FORMAT, error))
        return FALSE;
    return !save->is_durable || folder_sync_tree(save->folder, error);
}

/* A late reply may come after the wait has been given up, so the flag outlives it. */
static gboolean is_flushed, are_parts_idle;

static void on_flushed(const GError *error, void *unused)
{
    is_flushed = TRUE;
}

static void on_parts_idle(Supervisor *supervisor, void *unused)
{
    are_parts_idle = TRUE;
}

static gboolean prepare(Save *save, GError **error)
{
    Supervisor *supervisor = save->supervisor;
    guint64 size = save->folder ? supervisor_memory_in_use(supervisor) : 0;
    if (!vm_check_room(supervisor->vm, size, error) || !supervisor_resume(supervisor, error))
        return FALSE;
    if (machine_health(supervisor->machine) != MACHINE_WELL)
        return error_set(error, VMCTL_ERROR_FAILED,
                         "QEMU is frozen; end it with 'vmctl stop --force'");

    is_flushed = are_parts_idle = FALSE;
    supervisor_after_holds(supervisor, on_parts_idle, NULL);
    guest_port_request(supervisor->machine->port, "flush", NULL, on_flushed, NULL);
    if (!supervisor_wait(supervisor, &are_parts_idle, 2 * SUPERVISOR_HOLD_LIMIT_MS, error) ||
        !supervisor_settle_chains(supervisor, error) ||
        !supervisor_wait(supervisor, &is_flushed, FLUSH_TIMEOUT_MS, error))
        return FALSE;
    if (!save->folder)
        return TRUE;
    g_autofree char *path = g_build_filename(save->folder, SAVED_MEMORY, NULL);
    return folder_make(save->folder, error) &&
           (save->writer = memory_writer_new(path, supervisor->machine->memory, error)) &&
           in_thread(copy_memory, save, error) && supervisor_resume(supervisor, error);
}

static gboolean stop_guest(Save *save, GError **error)
{
    Machine *machine = save->supervisor->machine;
    save->stop_time = g_get_monotonic_time();
    save->is_suspended = save->folder != NULL;
    save->is_stopped = TRUE;
    return save->folder ? machine_suspend(machine, error)
                        : qmp_client_do(machine->qmp, "stop", NULL, error);
}

static gboolean save_stopped_guest(Save *save, GError **error)
{
    Supervisor *supervisor = save->supervisor;
    if (!save->folder)
        return TRUE;
    FOR_EACH_PART (part, save) {
        if (!part->save(supervisor, save->folder, error))
            return FALSE;
    }
    const MachineConfig *config = &supervisor->config;
    g_autofree char *key = machine_saved_state_key(config, supervisor->boot_set->id);
    save->machine =
        json_pack("{ss ss si sI so sI}", "key", key, "boot_set", supervisor->boot_set->id, "cpus",
                  config->cpus, "memory", (json_int_t)config->memory, "commands",
                  supervisor_describe_commands(supervisor), "last_command",
                  (json_int_t)supervisor_last_command_id());
    return (save->devices = machine_save(supervisor->machine, error)) && copy_memory(save, error);
}

static void continue_guest(Save *save)
{
    Supervisor *supervisor = save->supervisor;
    if (!save->is_stopped || supervisor->state == SUPERVISOR_ENDED)
        return;
    save->is_stopped = FALSE;
    g_autoptr(GError) error = NULL;
    auto_fd share = save->is_suspended ? part_shares_connect(&error) : -1;
    if (share >= 0)
        machine_continue(supervisor->machine, share, &error);
    else if (!error)
        qmp_client_do(supervisor->machine->qmp, "cont", NULL, &error);
    if (error)
        supervisor_end(supervisor, error->message);
    save->stop_time = g_get_monotonic_time() - save->stop_time;
}

static gboolean begin(Save *save, const char *name, GError **error)
{
    Supervisor *supervisor = save->supervisor;
    save->folder = name ? saved_folder(supervisor->vm, name) : NULL;
    save->was_paused = supervisor->state == SUPERVISOR_PAUSED;
    supervisor->is_saving = TRUE;
    return prepare(save, error);
}

static void end(Save *save, gboolean has_succeeded)
{
    Supervisor *supervisor = save->supervisor;
    continue_guest(save);
    if (save->was_paused)
        supervisor_pause(supervisor, NULL, NULL);
    supervisor->is_saving = FALSE;
    g_clear_pointer(&save->writer, memory_writer_free);
    g_clear_pointer(&save->devices, g_bytes_unref);
    json_decref(save->machine);
    if (save->folder && !has_succeeded)
        folder_remove_tree(save->folder, NULL);
    g_free(save->folder);
}

/* The caller's lock keeps others away, unless the caller was killed. */
static gboolean check_alone(Supervisor *supervisor, GError **error)
{
    return !supervisor->is_saving ||
           error_set(error, VMCTL_ERROR_BUSY,
                     "an earlier save is still under way; try again in a moment");
}

json_t *supervisor_capture(Supervisor *supervisor, const char *saved, gboolean is_durable,
                           GError **error)
{
    auto_fd hold = check_alone(supervisor, error) ? layers_hold(error) : -1;
    if (hold < 0)
        return NULL;
    Save save = {supervisor, .is_durable = is_durable};
    gboolean is_saved = begin(&save, saved, error) && stop_guest(&save, error) &&
                        supervisor_seal_disks(supervisor, error) &&
                        save_stopped_guest(&save, error);
    json_auto_t *disks = json_deep_copy(json_object_get(supervisor->vm->record, "disks"));
    continue_guest(&save);
    is_saved = is_saved && (!saved || in_thread(finish_files, &save, error));
    end(&save, is_saved);
    supervisor_shorten_chains(supervisor);
    return is_saved ? json_pack("{sO ss* sf}", "disks", disks, "boot_set",
                                saved ? supervisor->boot_set->id : NULL, "paused_seconds",
                                (double)save.stop_time / G_USEC_PER_SEC)
                    : NULL;
}

/* Its user asked for a running VM, and would lose the command's output. */
static gboolean check_no_command_since(Supervisor *supervisor, gint64 time, GError **error)
{
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = 0; i < commands->len; i++) {
        const Command *command = commands->pdata[i];
        if (command->started >= time && !command->is_detached)
            return error_set(error, VMCTL_ERROR_BUSY,
                             "a command started meanwhile; try again once it has ended");
    }
    return TRUE;
}

gboolean supervisor_hibernate(Supervisor *supervisor, GError **error)
{
    if (vm_is_throwaway(supervisor->vm))
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "a throwaway VM ends with its command, so it cannot hibernate");
    if (!check_alone(supervisor, error))
        return FALSE;
    Save save = {supervisor, .is_durable = TRUE};
    g_autofree char *name = saved_new_name();
    gint64 asked = g_get_real_time();
    gboolean is_saved =
        begin(&save, name, error) && check_no_command_since(supervisor, asked, error) &&
        stop_guest(&save, error) && save_stopped_guest(&save, error) &&
        finish_files(&save, error) &&
        saved_record_hibernation(supervisor->vm, name, supervisor->boot_set->id, error);
    if (is_saved) {
        /* Nothing may touch the disks from here on, and QEMU has flushed them. */
        kill(supervisor->machine->pid, SIGKILL);
        supervisor->has_hibernated = TRUE;
        supervisor_audit(supervisor, "snapshot", json_pack("{ss}", "action", "hibernate"));
        supervisor_end(supervisor, NULL);
    }
    end(&save, is_saved);
    return is_saved;
}
