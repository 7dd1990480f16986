/* The process that owns one VM: its QEMU, its file server, its gateway, and its two sockets.
 *
 * It runs one GLib main loop, which must not block once the guest is up. Each feature is a part,
 * a file part-NAME.c with a row in parts.c. There is one supervisor in a process, so a part keeps
 * its state in its own file. */
#pragma once

#include "core/guest-port.h"
#include "core/vm.h"
#include "images/base/boot-set.h"

#define SUPERVISOR_VERB "supervise"

typedef struct Supervisor Supervisor;

/* A call on the control socket. It may be finished at any later time, but must be, once. */
typedef struct SupervisorCall SupervisorCall;

/* A command that a user, or a program of theirs, runs in the guest. Parts only read it. */
typedef struct {
    guint32 id;
    GStrv argv;
    char *cwd; /* a guest path; may be NULL */
    gboolean as_root, is_detached;
    gint64 started; /* microseconds since the epoch */
    int status;     /* once it has ended; -1 if that was not heard from the guest */
} Command;

typedef struct {
    const char *name;
    void (*handle)(Supervisor *supervisor, SupervisorCall *call, json_t *params);
} SupervisorMethod;

/* Every member may be NULL. They are listed in the order in which they are first called. */
typedef struct {
    /* Before QEMU starts, on the path of every start: it begins things and does not wait. */
    gboolean (*start)(Supervisor *supervisor, GError **error);

    /* Waits for the part's share of the boundary. No guest runs unless all succeed. */
    gboolean (*await_ready)(Supervisor *supervisor, GError **error);

    /* Adds fields to the guest's "setup" request; see guest/setup.h. */
    void (*guest_setup)(Supervisor *supervisor, WireBuffer *fields);

    /* The guest takes commands. The user's wait for supervisor_hold() to be released. */
    void (*guest_ready)(Supervisor *supervisor);

    /* Adds "env" fields, NAME=VALUE, for every command. Asked again after each reload. */
    void (*environment)(Supervisor *supervisor, WireBuffer *fields);

    /* The record and settings have been read again. Whoever changed them waits for
     * supervisor_hold() to be released. */
    gboolean (*reload)(Supervisor *supervisor, GError **error);

    /* command_hold() delays the start, or the report of the end. */
    void (*command_started)(Supervisor *supervisor, Command *command);
    void (*command_ended)(Supervisor *supervisor, Command *command);

    /* The guest sent a WIRE_EVENT of that name. It may do so falsely, and very often. */
    void (*guest_event)(Supervisor *supervisor, const char *name);

    /* Something was passed to supervisor_audit(). */
    void (*audit)(Supervisor *supervisor, const char *kind, json_t *details);

    /* Adds to the VM's status. */
    void (*describe)(Supervisor *supervisor, json_t *status);

    /* About once a second while the guest runs. */
    void (*tick)(Supervisor *supervisor);

    /* Whether something is going on that hibernating would break, such as a connection. */
    gboolean (*is_busy)(Supervisor *supervisor);

    /* The guest is stopped, and its memory is being saved. Puts what must match that memory in
     * @folder, quickly; see supervisor_woken_from(). */
    gboolean (*save)(Supervisor *supervisor, const char *folder, GError **error);

    /* A clean stop has begun, and the guest still runs internal commands. It is shut down when
     * supervisor_hold() is released. Not called for a crash or a forced stop. */
    void (*drain)(Supervisor *supervisor);

    /* QEMU has gone. Called if start was, even if that failed. */
    void (*stop)(Supervisor *supervisor);

    /* Ends with a row whose name is NULL. */
    const SupervisorMethod *methods;
} SupervisorPart;

/* The hidden verb. Returns the exit status. */
int supervisor_main(const char *state_dir);

/* The processors that a VM with these settings gets. */
guint supervisor_cpu_count(const Settings *settings);

/* These are borrowed. The settings are replaced at each reload. The port is NULL until QEMU runs.
 */
Vm *supervisor_vm(Supervisor *supervisor);
const Settings *supervisor_settings(Supervisor *supervisor);
const BootSet *supervisor_boot_set(Supervisor *supervisor);
GuestPort *supervisor_guest_port(Supervisor *supervisor);

/* The folder that the parts saved to, if the guest carries on from saved memory; else NULL. Then
 * its disks and shares are mounted already, and every internal command has been hung up on. The
 * folder may be another VM's, and is there only until guest_ready. */
const char *supervisor_woken_from(Supervisor *supervisor);

/* Of the host, by QEMU: microseconds of processor time so far, and bytes of memory. */
gint64 supervisor_processor_time(Supervisor *supervisor);
guint64 supervisor_memory_in_use(Supervisor *supervisor);

/* Saves the VM and ends the supervisor. Runs the main loop meanwhile. After a failure the VM runs
 * on. The caller, or its client, holds VM_OPERATION_LOCK. */
gboolean supervisor_hibernate(Supervisor *supervisor, GError **error);

/* Reads the record and the settings again, and tells the parts. */
gboolean supervisor_reload(Supervisor *supervisor, GError **error);

/* Keeps users' new commands, the answer to a reload, and a shutdown waiting. A hold that is not
 * released within SUPERVISOR_HOLD_LIMIT_MS is passed over, since it may be waiting on the guest. */
#define SUPERVISOR_HOLD_LIMIT_MS 60000
void supervisor_hold(Supervisor *supervisor);
void supervisor_release(Supervisor *supervisor);

/* Steals @details, an object. Whatever came from the guest must already be bounded in size. */
void supervisor_audit(Supervisor *supervisor, const char *kind, json_t *details);

/* Stops the guest's processors, or lets them go on. @reason, which may be NULL, shows in status. */
gboolean supervisor_pause(Supervisor *supervisor, const char *reason, GError **error);
gboolean supervisor_resume(Supervisor *supervisor, GError **error);
gboolean supervisor_is_paused(const Supervisor *supervisor);

/* For a VM that cannot go on: shuts the guest down at once, and leaves it "crashed". */
void supervisor_fail(Supervisor *supervisor, const char *reason);

/* Both free the call. They steal @result, which may be NULL, and @error. */
void supervisor_call_finish(SupervisorCall *call, json_t *result);
void supervisor_call_fail(SupervisorCall *call, GError *error);

/* Runs an internal command, and returns a socket that is its standard input and output, or -1.
 * The socket ends when the command does. Its standard error is dropped. */
int supervisor_guest_stream(Supervisor *supervisor, const char *const *argv, gboolean as_root,
                            GError **error);

/* The users' commands that are running, oldest first. The caller frees the array only. */
GPtrArray *supervisor_commands(Supervisor *supervisor);

/* Whether any of them is not detached. */
gboolean supervisor_has_attached_commands(Supervisor *supervisor);

/* A held command stays valid, even if its client goes. */
void command_hold(Command *command);
void command_release(Command *command);

/* Shows a line on the user's standard error. */
void command_notice(Command *command, const char *format, ...) G_GNUC_PRINTF(2, 3);
