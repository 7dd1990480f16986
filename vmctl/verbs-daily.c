#include "common/text.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "vmctl/verb.h"

#include <unistd.h>

static gboolean run_up(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    return vm && vm_start(vm, invocation->user, error);
}

static gboolean parse_timeout(const char *text, gint64 *milliseconds, GError **error)
{
    char *end;
    double number = g_ascii_strtod(text, &end);
    gint64 seconds = 0;
    if (g_ascii_isdigit(*text) && !*end && number < G_MAXINT) {
        *milliseconds = (gint64)(number * 1000 + 0.999);
        return TRUE;
    }
    if (!text_parse_duration(text, &seconds, error))
        return FALSE;
    *milliseconds = MIN(seconds, G_MAXINT) * 1000;
    return TRUE;
}

static gboolean describe_command(const Invocation *invocation, WireCommand *command, GError **error)
{
    static const char *const shell[] = {WIRE_GUEST_PROGRAM, "shell", NULL};
    *command = (WireCommand){
        .argv = invocation->operands[0] ? (const char *const *)invocation->operands : shell,
        .as_root = invocation_has(invocation, "root"),
        .is_detached = invocation_has(invocation, "detach"),
        .is_foreground = TRUE,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .error = STDERR_FILENO,
        .cancel = -1,
    };
    const char *timeout = invocation_option(invocation, "timeout");
    if (timeout && command->is_detached)
        return error_set(
            error, VMCTL_ERROR_INVALID,
            "--timeout cannot follow a detached command; put 'timeout' in the command");
    return !timeout || parse_timeout(timeout, &command->timeout_ms, error);
}

static gboolean run_exec(Invocation *invocation, GError **error)
{
    WireCommand command;
    g_autoptr(Vm) vm = describe_command(invocation, &command, error)
                           ? invocation_ensure_vm(invocation, error)
                           : NULL;
    if (!vm)
        return FALSE;
    g_autofree char *cwd = vm_guest_working_folder(vm, invocation->target.folder);
    command.cwd = cwd;
    invocation->status = vm_exec(vm, &command, invocation->user, error);
    return invocation->status >= 0;
}

static gboolean run_throwaway(Invocation *invocation, GError **error)
{
    WireCommand command;
    if (!describe_command(invocation, &command, error))
        return FALSE;
    invocation->status =
        vm_run_throwaway(&invocation->target, invocation_option(invocation, "image"), &command,
                         invocation->user, error);
    return invocation->status >= 0;
}

#define ROOT_OPTION                                                                                \
    {                                                                                              \
        "root", NULL, "Run as the guest's root"                                                    \
    }
#define TIMEOUT_OPTION                                                                             \
    {                                                                                              \
        "timeout", "S", "End the command after S seconds, with status 124"                         \
    }
#define YES_OPTION                                                                                 \
    {                                                                                              \
        "yes", NULL, "Share the folder even though it is no repository"                            \
    }

static const VerbOption up_options[] = {YES_OPTION, {0}};
static const VerbOption shell_options[] = {ROOT_OPTION, YES_OPTION, {0}};

static const VerbOption exec_options[] = {
    TIMEOUT_OPTION,
    ROOT_OPTION,
    {"detach", NULL, "Leave it running, and print its number for 'logs' and 'kill'"},
    YES_OPTION,
    {0},
};

static const VerbOption run_options[] = {
    {"image", "IMAGE", "Start from that image"}, TIMEOUT_OPTION, ROOT_OPTION, YES_OPTION, {0},
};

const Verb verbs_daily[] = {
    {"up", "", "Create, start or wake the VM", run_up, 0, 0, 0, up_options},
    {"shell", "", "Open a shell in the VM", run_exec, 0, 0, VERB_COMMAND | VERB_OWN_STATUS,
     shell_options},
    {"exec", "-- COMMAND...", "Run a command in the VM", run_exec, 1, ANY_NUMBER,
     VERB_COMMAND | VERB_OWN_STATUS, exec_options},
    {"run", "[-- COMMAND...]", "Run a command or a shell in a VM that keeps nothing", run_throwaway,
     0, ANY_NUMBER, VERB_COMMAND | VERB_OWN_STATUS, run_options},
    {0},
};
