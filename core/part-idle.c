/* A guest that has gone quiet gives memory back, and one that stays idle hibernates. */
#include "core/parts.h"

#include "common/files.h"

/* Averaged over a few seconds, a share of one processor. Timers and pings stay far below it. */
#define BUSY_SHARE 0.05
#define SAMPLE_SECONDS 4

#define GIVE_BACK_SECONDS 12
#define GIVE_BACK_GROWTH ((guint64)64 << 20)

static gint64 last_activity, last_work;
static gint64 sample_time, sample_used;
static guint64 settled_memory; /* in use after it last gave some back */

static void note_activity(Supervisor *supervisor)
{
    last_activity = last_work = g_get_monotonic_time();
}

static void note_command(Supervisor *supervisor, Command *command)
{
    note_activity(supervisor);
}

static gint64 seconds_since(gint64 time)
{
    return (g_get_monotonic_time() - time) / G_USEC_PER_SEC;
}

static void sample_processor(Supervisor *supervisor)
{
    gint64 now = g_get_monotonic_time();
    gint64 used = supervisor_processor_time(supervisor);
    if ((double)(used - sample_used) > BUSY_SHARE * (double)(now - sample_time))
        note_activity(supervisor);
    sample_time = now;
    sample_used = used;
}

/* A detached command counts only by what it does, so that an idle server can sleep. */
static gboolean is_in_use(Supervisor *supervisor)
{
    if (supervisor_has_attached_commands(supervisor))
        return TRUE;
    for (const SupervisorPart *const *part = supervisor_parts; *part; part++) {
        if ((*part)->is_busy && (*part)->is_busy(supervisor))
            return TRUE;
    }
    return FALSE;
}

static void give_back_memory(Supervisor *supervisor)
{
    guint64 in_use = supervisor_memory_in_use(supervisor);
    settled_memory = MIN(settled_memory, in_use);
    if (seconds_since(last_work) < GIVE_BACK_SECONDS || in_use < settled_memory + GIVE_BACK_GROWTH)
        return;
    settled_memory = in_use;
    guest_port_request(supervisor_guest_port(supervisor), "give-back-memory", NULL, NULL, NULL);
}

static void hibernate(Supervisor *supervisor)
{
    g_autofree char *path = vm_path(supervisor_vm(supervisor), VM_OPERATION_LOCK);
    g_autoptr(GError) error = NULL;
    auto_fd lock = file_lock(path, FALSE, NULL);
    if (lock >= 0 && !supervisor_hibernate(supervisor, &error))
        g_message("idle, but not hibernating: %s", error->message);
    note_activity(supervisor);
}

static void tick(Supervisor *supervisor)
{
    if (seconds_since(sample_time) >= SAMPLE_SECONDS)
        sample_processor(supervisor);
    if (is_in_use(supervisor))
        last_activity = g_get_monotonic_time();
    give_back_memory(supervisor);

    /* Only a sample that has just been taken shows that the guest is not at work. */
    gint64 limit = settings_number(supervisor_settings(supervisor), "vm.idle");
    if (limit > 0 && seconds_since(sample_time) == 0 && seconds_since(last_activity) >= limit &&
        !vm_is_throwaway(supervisor_vm(supervisor)))
        hibernate(supervisor);
}

static void guest_ready(Supervisor *supervisor)
{
    note_activity(supervisor);
    sample_processor(supervisor);
    settled_memory = supervisor_woken_from(supervisor) ? 0 : supervisor_memory_in_use(supervisor);
}

const SupervisorPart part_idle = {
    .guest_ready = guest_ready,
    .command_started = note_command,
    .command_ended = note_command,
    .tick = tick,
};
