/* What the running machine says and does: its console, its frames, its pulse and its end. */
#include "core/supervisor-private.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"

#include <glib-unix.h>
#include <unistd.h>

#define TICKS_PER_PING 2
#define EVENT_NAME_LIMIT 64
#define OUT_OF_MEMORY_QUIET_MS 10000
#define PANIC_MARK "Kernel panic"
#define OUT_OF_MEMORY_MARK "Out of memory: Killed"

static BoundedLog *console_log;
static gboolean has_panicked;
static char *shutdown_cause; /* as QEMU gave it */

static void report_out_of_memory(Supervisor *supervisor)
{
    static gint64 quiet_until;
    if (g_get_monotonic_time() < quiet_until)
        return;
    quiet_until = deadline_after(OUT_OF_MEMORY_QUIET_MS);
    g_autofree char *has = text_format_size(supervisor->config.memory);
    g_autofree char *more = text_format_size(2 * supervisor->config.memory);
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = 0; i < commands->len; i++)
        command_notice(commands->pdata[i],
                       "the guest used up its %s of memory and killed a process; give it more with "
                       "'vmctl config set vm.memory %s', then 'vmctl stop'",
                       has, more);
}

static gboolean read_console(Supervisor *supervisor)
{
    /* The serial line gives a few bytes at a time, so the end of each read is kept for the next. */
    enum { KEPT = sizeof OUT_OF_MEMORY_MARK - 2 };
    static char text[KEPT + 65536];
    ssize_t count = read(supervisor->machine->console, text + KEPT, sizeof text - KEPT);
    if (count <= 0)
        return FALSE;
    gsize length = KEPT + (gsize)count;
    bounded_log_write(console_log, text + KEPT, (gsize)count);
    has_panicked = has_panicked || memmem(text, length, PANIC_MARK, strlen(PANIC_MARK));
    if (memmem(text, length, OUT_OF_MEMORY_MARK, strlen(OUT_OF_MEMORY_MARK)))
        report_out_of_memory(supervisor);
    memmove(text, text + count, KEPT);
    return TRUE;
}

static gboolean on_console(int fd, GIOCondition condition, gpointer supervisor)
{
    return read_console(supervisor) || !(condition & G_IO_HUP);
}

static void on_machine_gone(Supervisor *supervisor)
{
    int status = process_reap(supervisor->machine->pid, 5000);
    supervisor->machine->pid = 0;
    while (read_console(supervisor))
        continue;

    g_autofree char *end = process_describe_end(status);
    g_autofree char *qemu_died = g_strconcat("QEMU ", end, NULL);
    if (g_strcmp0(shutdown_cause, "guest-reset") == 0)
        supervisor_end(supervisor, has_panicked ? "the guest's kernel panicked" : NULL);
    else if (g_strcmp0(shutdown_cause, "guest-shutdown") == 0)
        supervisor_end(supervisor, NULL);
    else
        supervisor_end(supervisor, shutdown_cause ? "QEMU was told to quit" : qemu_died);
}

static void on_qemu_event(json_t *event, void *data)
{
    Supervisor *supervisor = data;
    const char *name = json_member_string(event, "event");
    json_t *details = json_object_get(event, "data");
    if (!event)
        on_machine_gone(supervisor);
    else if (g_str_equal(name, "SHUTDOWN") && !shutdown_cause)
        shutdown_cause = g_strdup(json_member_string(details, "reason"));
    else if (g_str_equal(name, "BLOCK_JOB_COMPLETED"))
        supervisor_block_job_ended(supervisor, details);
    else if (g_str_equal(name, "BLOCK_IO_ERROR") && json_member_bool(details, "nospace"))
        supervisor_pause(supervisor, "the host's disk is full; make room, then 'vmctl resume'",
                         NULL);
}

static gboolean on_port_lost(gpointer supervisor)
{
    supervisor_end(supervisor, "the guest broke the protocol");
    return G_SOURCE_REMOVE;
}

static void on_guest_frame(const WireHeader *header, const char *payload, void *data)
{
    Supervisor *supervisor = data;
    if (!header) {
        /* If QEMU is ending, it will say why in a moment. */
        g_timeout_add(1000, on_port_lost, supervisor);
    } else if (header->type == WIRE_EVENT) {
        g_autofree char *name = g_strndup(payload, MIN(header->length, EVENT_NAME_LIMIT));
        FOR_EACH_PART (part, guest_event)
            part->guest_event(supervisor, name);
    } else {
        supervisor_route_frame(supervisor, header, payload);
    }
}

static gboolean on_tick(gpointer data)
{
    static guint ticks;
    Supervisor *supervisor = data;
    if (supervisor->state != SUPERVISOR_RUNNING || supervisor->is_saving)
        return G_SOURCE_CONTINUE;
    /* A ping shows whether the guest lives, and sets its clock after the host has slept. */
    if (++ticks % TICKS_PER_PING == 0 && !guest_port_silence_ms(supervisor->machine->port))
        guest_port_request(supervisor->machine->port, "ping", NULL, NULL, NULL);
    FOR_EACH_PART (part, tick)
        part->tick(supervisor);
    return G_SOURCE_CONTINUE;
}

void supervisor_watch_machine(Supervisor *supervisor)
{
    g_autofree char *path = vm_path(supervisor->vm, VM_CONSOLE_LOG);
    console_log = bounded_log_open(path);
    g_unix_fd_add(supervisor->machine->console, G_IO_IN | G_IO_HUP, on_console, supervisor);
    qmp_client_watch(supervisor->machine->qmp, on_qemu_event, supervisor);
    guest_port_watch(supervisor->machine->port, on_guest_frame, supervisor);
    g_timeout_add_seconds(1, on_tick, supervisor);
}
