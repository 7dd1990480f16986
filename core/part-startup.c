/* What happens between a boot and the user's first command: the dotfiles are copied in, systemd
 * finishes starting, and vm.start runs. A VM with none of these pays one access(). */
#include "core/parts.h"

#include "common/files.h"
#include "common/paths.h"
#include "core/vm-exec.h"
#include "wire/archive.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATIENCE_SECONDS 90
#define JOB_NAME "vm.start"

/* It is the thread's until the main loop hears that the thread has ended. */
typedef struct {
    Vm *vm;
    char *dotfiles; /* these two may be NULL */
    char *command;
    gboolean has_systemd;
    char *complaint;
} Startup;

static guint patience;     /* a timer; 0 unless commands are kept waiting */
static GPtrArray *waiting; /* of Command */
static char *complaint;    /* for the next command's user */

static gboolean is_start_job(const Command *command)
{
    return command->is_detached && g_strv_length(command->argv) == 4 &&
           g_str_equal(command->argv[3], JOB_NAME);
}

/* Steals @trouble, which may be NULL. */
static void let_commands_go(char *trouble)
{
    if (trouble) {
        g_message("%s", trouble);
        g_free(complaint);
        complaint = trouble;
    }
    g_clear_handle_id(&patience, g_source_remove);
    g_autoptr(GPtrArray) held = g_steal_pointer(&waiting);
    for (guint i = 0; held && i < held->len; i++) {
        if (complaint)
            command_notice(held->pdata[i], "%s", complaint);
        g_clear_pointer(&complaint, g_free);
        command_release(held->pdata[i]);
    }
}

static gboolean lose_patience(gpointer unused)
{
    patience = 0;
    let_commands_go(g_strdup("services or vm.start have not finished starting, and are no longer "
                             "waited for; end a command that keeps running with '&'"));
    return G_SOURCE_REMOVE;
}

static char *copy_dotfiles(const Startup *startup)
{
    auto_fd stream = memfd_create("dotfiles", MFD_CLOEXEC);
    g_autofree ArchiveJob *job = g_new0(ArchiveJob, 1);
    if (!archive_pack(job, startup->dotfiles, stream) || lseek(stream, 0, SEEK_SET) < 0)
        return g_strdup_printf("cannot copy the dotfiles: %s", job->message);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){WIRE_GUEST_PROGRAM, "unpack", g_get_home_dir(), ".", NULL};
    command.is_internal = TRUE;
    command.input = stream;
    return vm_exec_if_running(startup->vm, &command, NULL, NULL) == 0
               ? NULL
               : g_strdup("cannot copy the dotfiles; look for a folder in the way of one");
}

static char *await_systemd(const Startup *startup)
{
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){WIRE_GUEST_PROGRAM, "await-systemd", NULL};
    command.is_internal = command.as_root = TRUE;
    return vm_exec_if_running(startup->vm, &command, NULL, NULL) == 0
               ? NULL
               : g_strdup("a service did not start; see 'vmctl exec systemctl --failed'");
}

/* It is a command like any other: it has the same variables, 'ps' and 'logs' show it, and the other
 * parts get ready for it. */
static gboolean begin_start_job(const Startup *startup)
{
    g_autofree char *cwd = vm_guest_working_folder(startup->vm, NULL);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){"/bin/sh", "-c", startup->command, JOB_NAME, NULL};
    command.cwd = cwd;
    command.is_detached = TRUE;
    return vm_exec_if_running(startup->vm, &command, NULL, NULL) == 0;
}

static gboolean on_thread_end(gpointer data)
{
    Startup *startup = data;
    if (!startup->command)
        let_commands_go(startup->complaint);
    else if (!complaint)
        complaint = startup->complaint;
    else
        g_free(startup->complaint);
    vm_free(startup->vm);
    free(startup->dotfiles);
    g_free(startup->command);
    g_free(startup);
    return G_SOURCE_REMOVE;
}

static gpointer run_startup(gpointer data)
{
    Startup *startup = data;
    g_autofree char *of_dotfiles = startup->dotfiles ? copy_dotfiles(startup) : NULL;
    g_autofree char *of_systemd = startup->has_systemd ? await_systemd(startup) : NULL;
    startup->complaint = g_strdup(of_systemd ? of_systemd : of_dotfiles);
    if (startup->command && !begin_start_job(startup))
        g_clear_pointer(&startup->command, g_free);
    g_idle_add(on_thread_end, startup);
    return NULL;
}

static void guest_ready(Supervisor *supervisor)
{
    const Vm *vm = supervisor_vm(supervisor);
    const Settings *settings = supervisor_settings(supervisor);
    const char *command = settings_text(settings, "vm.start");
    gboolean has_systemd = g_str_equal(settings_text(settings, "vm.init"), "systemd");
    g_autofree char *folder = paths_config("dotfiles", NULL);
    gboolean has_dotfiles = !vm_is_sandbox(vm) && access(folder, F_OK) == 0;
    /* A guest that wakes from saved memory has done all this already. */
    if (supervisor_woken_from(supervisor) || !(*command || has_systemd || has_dotfiles))
        return;
    Vm *own = vm_open(vm->id, NULL);
    if (!own)
        return;

    Startup *startup = g_new(Startup, 1);
    *startup = (Startup){own, has_dotfiles ? realpath(folder, NULL) : NULL,
                         *command ? g_strdup(command) : NULL, has_systemd, NULL};
    waiting = g_ptr_array_new();
    patience = g_timeout_add_seconds(PATIENCE_SECONDS, lose_patience, NULL);
    g_thread_unref(g_thread_new("startup", run_startup, startup));
}

static void command_started(Supervisor *supervisor, Command *command)
{
    if (is_start_job(command))
        return;
    if (waiting) {
        command_hold(command);
        g_ptr_array_add(waiting, command);
    } else if (complaint) {
        command_notice(command, "%s", complaint);
        g_clear_pointer(&complaint, g_free);
    }
}

static void command_ended(Supervisor *supervisor, Command *command)
{
    if (is_start_job(command))
        let_commands_go(command->status == 0
                            ? NULL
                            : g_strdup_printf("vm.start exited with status %d; see 'vmctl logs %u'",
                                              command->status, command->id));
}

const SupervisorPart part_startup = {
    .guest_ready = guest_ready, .command_started = command_started, .command_ended = command_ended};
