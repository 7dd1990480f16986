#include "core/vm-exec.h"

#include "common/files.h"
#include "core/vm-life.h"

#include <signal.h>
#include <unistd.h>

#define START_ATTEMPTS 5

static void pass_notice(const char *line, void *user)
{
    user_notice(user, "%s", line);
}

int vm_exec_if_running(const Vm *vm, const WireCommand *command, User *user, GError **error)
{
    g_autofree char *path = vm_path(vm, VM_SESSION_SOCKET);
    auto_fd socket_fd = socket_connect(path, error);
    if (socket_fd < 0)
        return -1;
    WireCommand with_notices = *command;
    if (!command->on_notice) {
        with_notices.on_notice = pass_notice;
        with_notices.data = user;
    }
    return wire_run(socket_fd, &with_notices, error);
}

int vm_exec(Vm *vm, const WireCommand *command, User *user, GError **error)
{
    for (int attempt = 0;; attempt++) {
        g_autoptr(GError) failure = NULL;
        int status = vm_exec_if_running(vm, command, user, &failure);
        if (status >= 0)
            return status;
        gboolean was_not_taken =
            error_is(failure, VMCTL_ERROR_CLOSED) || error_is(failure, VMCTL_ERROR_BUSY);
        if (!was_not_taken || attempt == START_ATTEMPTS) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return -1;
        }
        if (!vm_start(vm, user, error))
            return -1;
    }
}

int vm_run_throwaway(const VmTarget *target, const char *image, const WireCommand *command,
                     User *user, GError **error)
{
    g_autoptr(Vm) vm = vm_create_throwaway(target, image, user, error);
    g_autoptr(Link) tether = vm ? vm_start_tethered(vm, user, error) : NULL;
    if (!tether)
        return -1;
    g_autofree char *cwd = vm_guest_working_folder(vm, target->folder);
    WireCommand placed = *command;
    placed.cwd = cwd;
    int status = vm_exec_if_running(vm, &placed, user, error);

    /* The supervisor clears the rest away without keeping the user waiting. */
    g_autofree char *record = vm_path(vm, VM_RECORD);
    unlink(record);
    return status;
}

json_t *vm_commands(const Vm *vm, GError **error)
{
    return vm_is_alive(vm) ? vm_call(vm, "commands", NULL, error) : json_array();
}

static int parse_signal(const char *name)
{
    gint64 number;
    if (g_ascii_string_to_signed(name, 10, 1, NSIG - 1, &number, NULL))
        return (int)number;
    if (g_ascii_strncasecmp(name, "SIG", 3) == 0)
        name += 3;
    for (int known = 1; known < NSIG; known++) {
        const char *abbreviation = sigabbrev_np(known);
        if (abbreviation && g_ascii_strcasecmp(name, abbreviation) == 0)
            return known;
    }
    return 0;
}

int signal_from_name(const char *name, GError **error)
{
    int number = parse_signal(name);
    if (!number)
        error_set(error, VMCTL_ERROR_INVALID, "'%s' is not a signal; 'kill -l' lists them", name);
    return number;
}

gboolean vm_signal_command(const Vm *vm, const char *id, const char *signal_name, GError **error)
{
    gint64 number;
    int signal_number = signal_from_name(signal_name, error);
    if (!signal_number)
        return FALSE;
    if (!g_ascii_string_to_signed(id, 10, 1, G_MAXUINT32, &number, NULL))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "'%s' is not a command's number; 'vmctl ps' lists them", id);
    json_auto_t *result =
        vm_call(vm, "signal",
                json_pack("{sI si}", "id", (json_int_t)number, "signal", signal_number), error);
    return result != NULL;
}
