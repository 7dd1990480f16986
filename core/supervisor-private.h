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
    char *woken_from;
    json_t *saved_machine; /* its SAVED_MACHINE */
    gboolean is_saving, has_hibernated;
    gboolean is_kept; /* it is about to be started again, even if it is a throwaway */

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

/* Runs the main loop until @is_done, and fails if the VM ends or @timeout_ms pass first. */
gboolean supervisor_wait(Supervisor *supervisor, const gboolean *is_done, int timeout_ms,
                         GError **error);

/* supervisor-start.c: returns with the guest set up. @saved, which may be NULL, names the saved
 * memory to carry on from; VMCTL_ERROR_STALE says that a start from the disks may still work. */
gboolean supervisor_start(Supervisor *supervisor, const char *saved, Progress *progress,
                          GError **error);

/* supervisor-save.c: seals the disks and, unless @saved is NULL, saves the memory under that name.
 * The VM runs on. Returns {disks, boot_set}. */
json_t *supervisor_capture(Supervisor *supervisor, const char *saved, gboolean is_durable,
                           GError **error);

/* supervisor-chain.c. Sealing needs the processors stopped, and the chains settled. */
gboolean supervisor_seal_disks(Supervisor *supervisor, GError **error);
void supervisor_shorten_chains(Supervisor *supervisor);
gboolean supervisor_settle_chains(Supervisor *supervisor, GError **error);
void supervisor_block_job_ended(Supervisor *supervisor, json_t *details);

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

/* The users' commands as JSON, and taking them over, detached, from an earlier supervisor. That
 * adds the "keep" fields of the guest's "wake" request. */
json_t *supervisor_describe_commands(Supervisor *supervisor);
guint32 supervisor_last_command_id(void);
void supervisor_inherit_commands(Supervisor *supervisor, json_t *commands, guint32 last,
                                 WireBuffer *fields);
