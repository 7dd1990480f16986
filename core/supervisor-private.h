/* What the supervisor's own files share. Parts use supervisor.h. */
#pragma once

#include "common/link.h"
#include "core/bounded-log.h"
#include "core/machine.h"
#include "core/parts.h"
#include "core/vm-control.h"

typedef enum {
    SUPERVISOR_RUNNING,
    SUPERVISOR_PAUSED,
    SUPERVISOR_DRAINING,      /* waiting for commands, then for the parts */
    SUPERVISOR_SHUTTING_DOWN, /* waiting for the guest */
    SUPERVISOR_ENDED,
} SupervisorState;

struct Supervisor {
    Vm *vm;
    Settings *settings;
    BootSet *boot_set;
    MachineConfig config;
    Machine *machine;
    gsize started_parts;

    SupervisorState state;
    char *pause_reason;
    char *crash_reason; /* NULL if the end is a clean one */
    gint64 started;
    char *manager;

    GMainLoop *loop;
    int lock, control_listener, session_listener;
    Link *launcher;
    GPtrArray *stop_calls;

    guint holds, hold_timer;
    GQueue after_holds;
};

#define FOR_EACH_PART(part, hook)                                                                  \
    for (const SupervisorPart *const *each = supervisor_parts, *(part); ((part) = *each); each++)  \
        if ((part)->hook)

/* supervisor.c */
typedef void (*SupervisorTask)(Supervisor *supervisor, void *data);
void supervisor_after_holds(Supervisor *supervisor, SupervisorTask task, void *data);

/* supervisor-start.c: returns with the guest set up. */
gboolean supervisor_start(Supervisor *supervisor, Progress *progress, GError **error);

/* supervisor-watch.c: notices the machine's end, and keeps its console. */
void supervisor_watch_machine(Supervisor *supervisor);

/* supervisor-stop.c */
void supervisor_begin_stop(Supervisor *supervisor);
void supervisor_end(Supervisor *supervisor, const char *crash_reason);
void supervisor_tear_down(Supervisor *supervisor);

/* supervisor-control.c. A call is made of a link, which it then owns. */
void supervisor_serve_control(Supervisor *supervisor);
json_t *supervisor_error_message(const GError *error);

/* supervisor-commands.c */
void supervisor_serve_sessions(Supervisor *supervisor);
void supervisor_route_frame(Supervisor *supervisor, const WireHeader *header, const char *payload);
void supervisor_refresh_environment(Supervisor *supervisor);
gboolean supervisor_signal_command(Supervisor *supervisor, guint32 id, int signal_number);
void supervisor_abandon_commands(Supervisor *supervisor, const char *message);
void supervisor_adopt_session(Supervisor *supervisor, int fd);

/* Fills in the machine's config and the boot set from the VM and its settings. */
gboolean supervisor_configure(Supervisor *supervisor, GError **error);
