#include "core/vm-process.h"

#include "common/files.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define NOTICE_LIMIT 64

enum { SIGNALS = WIRE_STREAMS, CHANNELS };

/* A thread runs the command on the far ends of the socket pairs, and closes those when it is done.
 * So once both outputs have ended, the results are there. */
struct VmProcess {
    Vm *vm;
    WireCommand command;
    int near[CHANNELS], far[CHANNELS];
    GThread *thread;
    gboolean has_ended[WIRE_STREAMS];
    WireStream last_read;
    GMutex reading, writing;

    GPtrArray *notices;
    ProcessEnd end;
    GError *failure;
};

static void keep_notice(const char *line, void *data)
{
    VmProcess *process = data;
    if (process->notices->len < NOTICE_LIMIT)
        g_ptr_array_add(process->notices, g_strdup(line));
}

static gpointer run(gpointer data)
{
    VmProcess *process = data;
    const WireCommand *command = &process->command;
    gint64 deadline = g_get_monotonic_time() + command->timeout_ms * 1000;
    /* A throwaway that has stopped is gone, and must not come back without its tether. */
    int status = vm_is_throwaway(process->vm)
                     ? vm_exec_if_running(process->vm, command, NULL, &process->failure)
                     : vm_exec(process->vm, command, NULL, &process->failure);
    g_ptr_array_add(process->notices, NULL);
    process->end = (ProcessEnd){
        .status = status,
        .timed_out = status == WIRE_STATUS_TIMEOUT && command->timeout_ms > 0 &&
                     g_get_monotonic_time() >= deadline,
        .notices = (GStrv)process->notices->pdata,
    };
    for (int i = 0; i < CHANNELS; i++)
        fd_clear(&process->far[i]);
    return NULL;
}

void vm_process_hang_up(VmProcess *process)
{
    eventfd_write(process->command.cancel, 1);
}

static void process_clear(gpointer data)
{
    VmProcess *process = data;
    vm_process_hang_up(process);
    g_clear_pointer(&process->thread, g_thread_join);
    for (int i = 0; i < CHANNELS; i++) {
        fd_clear(&process->near[i]);
        fd_clear(&process->far[i]);
    }
    fd_clear(&process->command.cancel);
    g_strfreev((GStrv)process->command.argv);
    g_strfreev((GStrv)process->command.environment);
    g_free((char *)process->command.cwd);
    g_clear_pointer(&process->vm, vm_free);
    g_ptr_array_unref(process->notices);
    g_clear_error(&process->failure);
    g_mutex_clear(&process->reading);
    g_mutex_clear(&process->writing);
}

VmProcess *vm_process_ref(VmProcess *process)
{
    return g_atomic_rc_box_acquire(process);
}

void vm_process_unref(VmProcess *process)
{
    g_atomic_rc_box_release_full(process, process_clear);
}

VmProcess *vm_process_start(const Vm *vm, const WireCommand *command, GError **error)
{
    g_autoptr(VmProcess) process = g_atomic_rc_box_new0(VmProcess);
    g_mutex_init(&process->reading);
    g_mutex_init(&process->writing);
    process->notices = g_ptr_array_new_with_free_func(g_free);
    gboolean is_ready = TRUE;
    for (int i = 0; i < CHANNELS; i++) {
        process->near[i] = process->far[i] = -1;
        is_ready = is_ready && socket_pair(&process->near[i], &process->far[i], error);
    }
    process->command = (WireCommand){
        .argv = (const char *const *)g_strdupv((GStrv)command->argv),
        .environment = (const char *const *)g_strdupv((GStrv)command->environment),
        .cwd = g_strdup(command->cwd),
        .as_root = command->as_root,
        .is_internal = command->is_internal,
        .is_detached = command->is_detached,
        .timeout_ms = command->timeout_ms,
        .input = process->far[WIRE_INPUT],
        .output = process->far[WIRE_OUTPUT],
        .error = process->far[WIRE_ERROR],
        .signal_source = &process->far[SIGNALS],
        .cancel = eventfd(0, EFD_CLOEXEC),
        .on_notice = keep_notice,
        .data = process,
    };
    if (!is_ready || (process->command.cancel < 0 && !error_errno(error, "cannot run a command")) ||
        !(process->vm = vm_open(vm->id, error)) ||
        !(process->thread = g_thread_try_new("command", run, process, error)))
        return NULL;
    return g_steal_pointer(&process);
}

/* The first of @fds is the caller's cancel descriptor. */
static gboolean wait_for(struct pollfd *fds, gsize count, GError **error)
{
    while (poll(fds, count, -1) < 0) {
        if (errno != EINTR)
            return error_errno(error, "cannot wait for the command");
    }
    return !fds[0].revents || error_set(error, VMCTL_ERROR_REFUSED, "the call was cancelled");
}

/* Moves *@input past what was sent. Returns FALSE if the command takes no more. */
static gboolean send_some(VmProcess *process, const char **input, gsize *length)
{
    gssize count = send(process->near[WIRE_INPUT], *input, *length, MSG_DONTWAIT | MSG_NOSIGNAL);
    *input += MAX(count, 0);
    *length -= (gsize)MAX(count, 0);
    return count >= 0 || errno == EAGAIN;
}

static GBytes *receive_some(VmProcess *process, WireStream stream)
{
    g_autofree char *bytes = g_malloc(WIRE_WINDOW);
    gssize count = read(process->near[stream], bytes, WIRE_WINDOW);
    process->has_ended[stream] = count <= 0;
    process->last_read = stream;
    return count > 0 ? g_bytes_new(bytes, (gsize)count) : NULL;
}

static int unended_fd(const VmProcess *process, WireStream stream)
{
    return process->has_ended[stream] ? -1 : process->near[stream];
}

/* Reads, and meanwhile sends the *@length bytes at *@input, ending the input after the last. */
static GBytes *exchange(VmProcess *process, const char **input, gsize *length, int cancel,
                        GError **error)
{
    while (!process->has_ended[WIRE_OUTPUT] || !process->has_ended[WIRE_ERROR]) {
        struct pollfd fds[] = {
            {cancel, POLLIN, 0},
            [WIRE_OUTPUT] = {unended_fd(process, WIRE_OUTPUT), POLLIN, 0},
            [WIRE_ERROR] = {unended_fd(process, WIRE_ERROR), POLLIN, 0},
            {*length ? process->near[WIRE_INPUT] : -1, POLLOUT, 0},
        };
        if (!wait_for(fds, G_N_ELEMENTS(fds), error))
            return NULL;
        if (fds[WIRE_STREAMS].revents && (!send_some(process, input, length) || !*length)) {
            *length = 0;
            vm_process_end_input(process);
        }
        /* They take turns, so that a flood on one does not starve the other. */
        WireStream other = process->last_read == WIRE_OUTPUT ? WIRE_ERROR : WIRE_OUTPUT;
        WireStream stream = fds[other].revents     ? other
                            : other == WIRE_OUTPUT ? WIRE_ERROR
                                                   : WIRE_OUTPUT;
        GBytes *bytes = fds[stream].revents ? receive_some(process, stream) : NULL;
        if (bytes)
            return bytes;
    }
    g_clear_pointer(&process->thread, g_thread_join);
    if (!process->failure)
        return g_bytes_new(NULL, 0);
    g_propagate_error(error, g_error_copy(process->failure));
    return NULL;
}

GBytes *vm_process_read(VmProcess *process, WireStream *stream, int cancel, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&process->reading);
    GBytes *bytes = exchange(process, &(const char *){NULL}, &(gsize){0}, cancel, error);
    *stream = process->last_read;
    return bytes;
}

const ProcessEnd *vm_process_end(const VmProcess *process)
{
    return &process->end;
}

gboolean vm_process_write(VmProcess *process, GBytes *bytes, int cancel, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&process->writing);
    gsize length;
    for (const char *input = g_bytes_get_data(bytes, &length); length > 0;) {
        struct pollfd fds[] = {{cancel, POLLIN, 0}, {process->near[WIRE_INPUT], POLLOUT, 0}};
        if (!wait_for(fds, G_N_ELEMENTS(fds), error))
            return FALSE;
        if (!send_some(process, &input, &length))
            return error_set(error, VMCTL_ERROR_CLOSED, "the command, or its input, has ended");
    }
    return TRUE;
}

void vm_process_end_input(VmProcess *process)
{
    shutdown(process->near[WIRE_INPUT], SHUT_WR);
}

gboolean vm_process_signal(VmProcess *process, const char *signal_name, GError **error)
{
    guint8 number = (guint8)signal_from_name(signal_name, error);
    /* To signal a command that has just ended is no error. */
    if (number)
        send(process->near[SIGNALS], &number, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    return number != 0;
}

static void keep(const Capture *capture, CapturedStream *stream, GBytes *bytes)
{
    gsize length;
    const char *data = g_bytes_get_data(bytes, &length);
    gsize for_head = MIN(length, capture->head_limit - stream->head->len);
    g_string_append_len(stream->head, data, (gssize)for_head);
    g_string_append_len(stream->tail, data + for_head, (gssize)(length - for_head));
    gsize excess = stream->tail->len - MIN(stream->tail->len, capture->tail_limit);
    g_string_erase(stream->tail, 0, (gssize)excess);
    stream->dropped += excess;
}

gboolean vm_capture(const Vm *vm, const WireCommand *command, GBytes *input, Capture *capture,
                    GError **error)
{
    capture->output = (CapturedStream){g_string_new(NULL), g_string_new(NULL), 0};
    capture->error = (CapturedStream){g_string_new(NULL), g_string_new(NULL), 0};
    g_autoptr(VmProcess) process = vm_process_start(vm, command, error);
    if (!process)
        return FALSE;
    gsize length = 0;
    const char *unsent = input ? g_bytes_get_data(input, &length) : NULL;
    if (!length)
        vm_process_end_input(process);
    for (;;) {
        g_autoptr(GBytes) bytes = exchange(process, &unsent, &length, command->cancel, error);
        if (!bytes)
            return FALSE;
        if (!g_bytes_get_size(bytes))
            break;
        keep(capture, process->last_read == WIRE_OUTPUT ? &capture->output : &capture->error,
             bytes);
    }
    capture->end = process->end;
    capture->end.notices = g_strdupv(process->end.notices);
    return TRUE;
}

void capture_clear(Capture *capture)
{
    GString *strings[] = {capture->output.head, capture->output.tail, capture->error.head,
                          capture->error.tail};
    for (gsize i = 0; i < G_N_ELEMENTS(strings) && strings[i]; i++)
        g_string_free(strings[i], TRUE);
    g_strfreev(capture->end.notices);
}
