/* A clean stop goes through three waits, each with a limit: for users' commands, for the parts,
 * and for the guest. Every end, clean or not, then leaves the main loop and tears down. */
#include "core/supervisor-private.h"

#include "common/files.h"
#include "core/vm-status.h"

#define DRAIN_LIMIT_MS 10000
#define DRAIN_POLL_MS 20
#define SHUTDOWN_LIMIT_MS 30000

static gint64 drain_deadline;

void supervisor_end(Supervisor *supervisor, const char *crash_reason)
{
    if (supervisor->state == SUPERVISOR_ENDED)
        return;
    supervisor->state = SUPERVISOR_ENDED;
    if (!supervisor->crash_reason)
        supervisor->crash_reason = g_strdup(crash_reason);
    g_main_loop_quit(supervisor->loop);
}

static gboolean on_shutdown_overdue(gpointer supervisor)
{
    supervisor_end(supervisor, "the guest did not shut down in time, so its power was cut");
    return G_SOURCE_REMOVE;
}

static void shut_guest_down(Supervisor *supervisor, void *unused)
{
    if (supervisor->state >= SUPERVISOR_SHUTTING_DOWN)
        return;
    supervisor->state = SUPERVISOR_SHUTTING_DOWN;
    guest_port_request(supervisor->machine->port, "shut-down", NULL, NULL, NULL);
    g_timeout_add(SHUTDOWN_LIMIT_MS, on_shutdown_overdue, supervisor);
}

static gboolean continue_draining(gpointer data)
{
    Supervisor *supervisor = data;
    if (supervisor->state != SUPERVISOR_DRAINING)
        return G_SOURCE_REMOVE;
    if (supervisor_has_attached_commands(supervisor) && g_get_monotonic_time() < drain_deadline)
        return G_SOURCE_CONTINUE;
    FOR_EACH_PART (part, drain)
        part->drain(supervisor);
    supervisor_after_holds(supervisor, shut_guest_down, NULL);
    return G_SOURCE_REMOVE;
}

/* A paused guest must run to shut down, even if the disk is nearly full. */
static void wake_to_stop(Supervisor *supervisor)
{
    if (supervisor->state == SUPERVISOR_PAUSED &&
        machine_health(supervisor->machine) == MACHINE_WELL)
        qmp_client_do(supervisor->machine->qmp, "cont", NULL, NULL);
}

void supervisor_begin_stop(Supervisor *supervisor)
{
    if (supervisor->state >= SUPERVISOR_DRAINING)
        return;
    wake_to_stop(supervisor);
    supervisor->state = SUPERVISOR_DRAINING;
    drain_deadline = deadline_after(DRAIN_LIMIT_MS);
    if (continue_draining(supervisor))
        g_timeout_add(DRAIN_POLL_MS, continue_draining, supervisor);
}

void supervisor_fail(Supervisor *supervisor, const char *reason)
{
    if (!supervisor->crash_reason)
        supervisor->crash_reason = g_strdup(reason);
    if (!supervisor->machine) {
        supervisor_end(supervisor, reason);
        return;
    }
    wake_to_stop(supervisor);
    shut_guest_down(supervisor, NULL);
}

static void record_end(Supervisor *supervisor)
{
    const char *reason = supervisor->crash_reason;
    if (reason)
        g_message("crashed: %s", reason);
    if (vm_is_throwaway(supervisor->vm) && !supervisor->is_kept)
        vm_delete_folder(supervisor->vm, NULL);
    else
        vm_note_state(supervisor->vm, reason ? "crashed" : "stopped", reason);
}

void supervisor_tear_down(Supervisor *supervisor)
{
    supervisor->state = SUPERVISOR_ENDED;
    fd_clear(&supervisor->session_listener);
    fd_clear(&supervisor->control_listener);
    g_clear_pointer(&supervisor->machine, machine_free);
    if (supervisor->vm) {
        const char *reason = supervisor->crash_reason;
        g_autofree char *message =
            reason ? g_strdup_printf("the VM crashed: %s; see 'vmctl logs'", reason)
            : supervisor->has_hibernated
                ? g_strdup("the VM hibernated; the command goes on, detached, when it wakes")
                : g_strdup("the VM was stopped before the command ended");
        supervisor_abandon_commands(supervisor, message);
        for (gsize i = supervisor->started_parts; i-- > 0;) {
            if (supervisor_parts[i]->stop)
                supervisor_parts[i]->stop(supervisor);
        }
        record_end(supervisor);
    }

    fd_clear(&supervisor->lock);
    for (guint i = 0; i < supervisor->stop_calls->len; i++)
        supervisor_call_finish(supervisor->stop_calls->pdata[i],
                               json_pack("{so}", "crash", json_bytes(supervisor->crash_reason)));
}
