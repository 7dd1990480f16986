#include "wire/client.h"

#include "common/files.h"
#include "common/text.h"
#include "wire/terminal.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define TIMEOUT_STEP_MS 1000 /* from SIGTERM to SIGKILL, and from that to giving up */
#define TERMINAL_RECHECK_MS 200

/* This many interrupts in a row, each within a second, end the wait for a guest that is stuck. */
#define IMPATIENT_SIGNALS 3

static const int forwarded_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                        SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH};

typedef struct {
    const WireCommand *command;
    int socket;
    WireBuffer received, to_send;
    WireInput input;
    WireOutput outputs[WIRE_STREAMS]; /* the first is unused */
    WireTerminal terminal;
    GPtrArray *held_notices; /* while the terminal is raw */

    int signals;
    sigset_t old_mask;
    int interrupts;
    gint64 interrupt_time;
    gboolean user_typed_suspend;

    gint64 deadline;
    int timeout_steps;
    gboolean was_taken;  /* until then, trying again cannot run the command twice */
    gboolean has_exited; /* no more frames will come, but output may be pending */
    gboolean is_abandoned;
    int status;
    GError *failure; /* the supervisor's */
} Client;

static void tell(Client *client, WireType type, WireStream stream, gsize value)
{
    wire_put(&client->to_send, (WireHeader){0, type, stream, (guint32)value, 0}, NULL);
}

static gboolean is_same_file(int one, int other)
{
    struct stat first, second;
    return one >= 0 && other >= 0 && fstat(one, &first) == 0 && fstat(other, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static mode_t current_umask(void)
{
    mode_t mask = umask(022);
    umask(mask);
    return mask;
}

static gboolean open_session(Client *client, GError **error)
{
    const WireCommand *command = client->command;
    WireBuffer fields = {0};
    for (const char *const *word = command->argv; *word; word++)
        wire_fields_add(&fields, "arg", "%s", *word);
    wire_terminal_describe(&client->terminal, &fields);
    for (const char *const *variable = command->environment; variable && *variable; variable++)
        wire_fields_add(&fields, "env", "%s", *variable);
    if (command->cwd)
        wire_fields_add(&fields, "cwd", "%s", command->cwd);
    wire_fields_add(&fields, "umask", "%u", command->is_foreground ? current_umask() : 022);
    wire_fields_add(&fields, "root", "%d", command->as_root);
    wire_fields_add(&fields, "internal", "%d", command->is_internal);
    wire_fields_add(&fields, "detach", "%d", command->is_detached);
    /* One pipe for both keeps their order. */
    gboolean share_terminal =
        client->outputs[WIRE_OUTPUT].filter && client->outputs[WIRE_ERROR].filter;
    wire_fields_add(&fields, "merge", "%d",
                    command->is_detached || share_terminal ||
                        is_same_file(command->output, command->error));

    gsize length = wire_buffer_length(&fields);
    wire_put(&client->to_send, (WireHeader){.type = WIRE_OPEN, .length = length},
             wire_buffer_front(&fields));
    wire_buffer_clear(&fields);
    if (client->input.fd < 0)
        tell(client, WIRE_END, WIRE_INPUT, 0);
    return length <= WIRE_FIELDS_LIMIT / 2 ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "the command is over %d MiB long; pass its arguments in a file",
                     WIRE_FIELDS_LIMIT >> 21);
}

static void catch_signals(Client *client)
{
    sigset_t caught;
    sigemptyset(&caught);
    for (gsize i = 0; i < G_N_ELEMENTS(forwarded_signals); i++) {
        struct sigaction action;
        if (sigaction(forwarded_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, forwarded_signals[i]);
    }
    pthread_sigmask(SIG_BLOCK, &caught, &client->old_mask);
    client->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Stops @whom as Ctrl-Z would, and returns when the shell lets us go on. */
static void suspend(Client *client, pid_t whom)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    wire_buffer_send(&client->to_send, client->socket);
    wire_terminal_release(&client->terminal);
    kill(whom, SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    wire_terminal_take(&client->terminal);
    tell(client, WIRE_SIGNAL, 0, SIGCONT);
}

static void note_interrupt(Client *client, int number)
{
    gint64 now = g_get_monotonic_time();
    client->interrupts = now - client->interrupt_time < G_USEC_PER_SEC ? client->interrupts + 1 : 1;
    client->interrupt_time = now;
    if (client->interrupts >= IMPATIENT_SIGNALS || client->has_exited) {
        client->is_abandoned = TRUE;
        client->status = WIRE_STATUS_SIGNAL + number;
    }
}

static void forward_signal(Client *client)
{
    struct signalfd_siginfo delivered;
    if (read(client->signals, &delivered, sizeof delivered) != sizeof delivered)
        return;
    int number = (int)delivered.ssi_signo;
    if (number == SIGTSTP) {
        tell(client, WIRE_SIGNAL, 0, SIGSTOP);
        suspend(client, getpid());
    } else if (number == SIGWINCH || number == SIGCONT) {
        if (number == SIGCONT)
            wire_terminal_take(&client->terminal);
        tell(client, WIRE_RESIZE, 0, wire_terminal_size(&client->terminal));
    } else {
        tell(client, WIRE_SIGNAL, 0, (gsize)number);
        if (number == SIGINT || number == SIGTERM || number == SIGHUP)
            note_interrupt(client, number);
    }
}

static void read_input(Client *client)
{
    gsize count = wire_input_read(&client->input, &client->to_send);
    if (count > 0 && client->terminal.is_raw)
        client->user_typed_suspend = memchr(client->to_send.bytes + client->to_send.end - count,
                                            client->terminal.modes.c_cc[VSUSP], count) != NULL;
}

static void take_notice(Client *client, const char *text, gsize length)
{
    g_autofree char *line = text_sanitize_lines(text, length);
    if (client->terminal.is_raw)
        g_ptr_array_add(client->held_notices, g_steal_pointer(&line));
    else if (client->command->on_notice)
        client->command->on_notice(line, client->command->data);
}

/* Returns whether the frame keeps to the protocol. */
static gboolean take_frame(Client *client, WireHeader header, const char *payload)
{
    WireOutput *output = &client->outputs[header.stream];
    switch (header.type) {
    case WIRE_HELLO:
        client->was_taken = TRUE;
        return TRUE;
    case WIRE_DATA:
        wire_buffer_append(&output->pending, payload, header.length);
        return header.stream != WIRE_INPUT &&
               wire_buffer_length(&output->pending) + output->uncredited <= WIRE_WINDOW;
    case WIRE_END:
        output->has_ended = TRUE;
        return TRUE;
    case WIRE_CREDIT:
        wire_input_credit(&client->input, header.value);
        return TRUE;
    case WIRE_SHUT:
        client->input.fd = -1;
        return TRUE;
    case WIRE_CONSUMED:
        client->input.consumed = header.value;
        return TRUE;
    case WIRE_STOPPED:
        /* Only the user may stop the user's job, not the guest. */
        if (client->user_typed_suspend)
            suspend(client, 0);
        else
            tell(client, WIRE_SIGNAL, 0, SIGCONT);
        client->user_typed_suspend = FALSE;
        return TRUE;
    case WIRE_NOTICE:
        take_notice(client, payload, header.length);
        return TRUE;
    case WIRE_FAILED: {
        g_autofree char *message = text_sanitize_lines(payload, header.length);
        error_set(&client->failure, (VmctlError)header.value, "%s", message);
        client->has_exited = TRUE;
        return TRUE;
    }
    case WIRE_EXIT:
        client->status = (int)(header.value & 0xff);
        client->has_exited = TRUE;
        return TRUE;
    default:
        return FALSE;
    }
}

static gboolean receive(Client *client, GError **error)
{
    errno = 0;
    if (wire_buffer_read(&client->received, client->socket, WIRE_WINDOW) <= 0)
        return errno == EINTR ||
               error_set(error, client->was_taken ? VMCTL_ERROR_FAILED : VMCTL_ERROR_BUSY,
                         "the VM's supervisor died; see 'vmctl logs', and run the command again");
    WireHeader header;
    const char *payload;
    while (!client->has_exited) {
        WireTake take = wire_take(&client->received, WIRE_DATA_LIMIT, &header, &payload);
        if (take == WIRE_INCOMPLETE)
            break;
        if (take == WIRE_MALFORMED || !take_frame(client, header, payload))
            return error_set(error, VMCTL_ERROR_FAILED,
                             "the guest broke the protocol; end it with 'vmctl stop --force'");
    }
    return TRUE;
}

static gboolean write_output(Client *client, WireStream stream, GError **error)
{
    WireOutput *output = &client->outputs[stream];
    gssize count = wire_buffer_length(&output->pending) ? wire_output_write(output) : 0;
    if (count < 0 && errno != EPIPE && errno != ECONNRESET && !output->filter)
        return error_errno(error, "cannot write the command's output");
    if (count < 0) {
        output->fd = -1;
        wire_output_write(output);
        tell(client, WIRE_SHUT, stream, 0);
        return TRUE;
    }

    output->uncredited += (gsize)count;
    if (output->uncredited >= WIRE_WINDOW / 4) {
        tell(client, WIRE_CREDIT, stream, output->uncredited);
        output->uncredited = 0;
    }
    if (output->has_ended && !wire_buffer_length(&output->pending) && S_ISSOCK(output->type) &&
        output->fd == client->command->input)
        shutdown(output->fd, SHUT_WR);
    return TRUE;
}

static void enforce_timeout(Client *client)
{
    if (client->deadline < 0 || g_get_monotonic_time() < client->deadline)
        return;
    client->deadline = deadline_after(TIMEOUT_STEP_MS);
    client->timeout_steps++;
    client->is_abandoned = client->timeout_steps > 2;
    tell(client, WIRE_SIGNAL, 0, client->timeout_steps == 1 ? SIGTERM : SIGKILL);
}

static int pending_fd(const WireOutput *output)
{
    return wire_buffer_length(&output->pending) ? output->fd : -1;
}

static gboolean is_finished(const Client *client)
{
    return client->is_abandoned ||
           (client->has_exited && pending_fd(&client->outputs[WIRE_OUTPUT]) < 0 &&
            pending_fd(&client->outputs[WIRE_ERROR]) < 0);
}

static gboolean take_turn(Client *client, GError **error)
{
    gboolean may_read = wire_terminal_may_read(&client->terminal);
    gboolean wants_input = may_read && !client->has_exited && wire_input_wants_more(&client->input);
    short socket_events = wire_buffer_length(&client->to_send) ? POLLIN | POLLOUT : POLLIN;
    enum { SOCKET, INPUT, SIGNALS, CANCEL, ASKED };
    struct pollfd fds[] = {
        [SOCKET] = {client->has_exited ? -1 : client->socket, socket_events, 0},
        [INPUT] = {wants_input ? client->input.fd : -1, POLLIN, 0},
        [SIGNALS] = {client->signals, POLLIN, 0},
        [CANCEL] = {client->command->cancel, POLLIN, 0},
        [ASKED] = {client->command->signal_source ? *client->command->signal_source : -1, POLLIN,
                   0},
        {pending_fd(&client->outputs[WIRE_OUTPUT]), POLLOUT, 0},
        {pending_fd(&client->outputs[WIRE_ERROR]), POLLOUT, 0},
    };
    gint64 wait_ms = may_read ? G_MAXINT : TERMINAL_RECHECK_MS;
    if (client->deadline >= 0)
        wait_ms = CLAMP((client->deadline - g_get_monotonic_time()) / 1000 + 1, 0, wait_ms);
    if (poll(fds, G_N_ELEMENTS(fds), (int)wait_ms) < 0 && errno != EINTR)
        return error_errno(error, "cannot wait for the command");

    if (fds[CANCEL].revents)
        return error_set(error, VMCTL_ERROR_REFUSED, "the command was cancelled");
    if (fds[SIGNALS].revents)
        forward_signal(client);
    guint8 asked;
    if (fds[ASKED].revents && read(fds[ASKED].fd, &asked, 1) == 1)
        tell(client, WIRE_SIGNAL, 0, asked);
    if (fds[INPUT].revents && wire_terminal_may_read(&client->terminal))
        read_input(client);
    if (((fds[SOCKET].revents & ~POLLOUT) && !receive(client, error)) ||
        !write_output(client, WIRE_OUTPUT, error) || !write_output(client, WIRE_ERROR, error))
        return FALSE;
    enforce_timeout(client);
    if (wire_buffer_length(&client->to_send))
        wire_buffer_send(&client->to_send, client->socket);
    return TRUE;
}

static void finish(Client *client)
{
    wire_input_finish(&client->input);
    for (int i = WIRE_OUTPUT; i < WIRE_STREAMS; i++) {
        wire_terminal_tidy(&client->outputs[i]);
        wire_output_clear(&client->outputs[i]);
    }
    wire_buffer_clear(&client->outputs[WIRE_INPUT].pending);
    wire_terminal_release(&client->terminal);
    for (guint i = 0; client->command->on_notice && i < client->held_notices->len; i++)
        client->command->on_notice(client->held_notices->pdata[i], client->command->data);
    g_ptr_array_unref(client->held_notices);
    wire_buffer_clear(&client->received);
    wire_buffer_clear(&client->to_send);
    if (client->signals >= 0)
        pthread_sigmask(SIG_SETMASK, &client->old_mask, NULL);
    fd_clear(&client->signals);
}

int wire_run(int socket_fd, const WireCommand *command, GError **error)
{
    Client client = {.command = command, .socket = socket_fd, .signals = -1, .terminal.fd = -1};
    client.held_notices = g_ptr_array_new_with_free_func(g_free);
    client.deadline =
        command->timeout_ms > 0 ? g_get_monotonic_time() + command->timeout_ms * 1000 : -1;
    wire_input_init(&client.input, command->is_detached ? -1 : command->input);
    wire_output_init(&client.outputs[WIRE_OUTPUT], command->output);
    wire_output_init(&client.outputs[WIRE_ERROR], command->error);
    if (command->is_foreground && !command->is_detached) {
        wire_terminal_init(&client.terminal,
                           (int[]){command->input, command->output, command->error});
        catch_signals(&client);
        wire_terminal_take(&client.terminal);
    }

    gboolean is_well = open_session(&client, error);
    while (is_well && !is_finished(&client))
        is_well = take_turn(&client, error);
    finish(&client);

    if (is_well && client.failure) {
        g_propagate_error(error, client.failure);
        return -1;
    }
    g_clear_error(&client.failure);
    if (!is_well)
        return -1;
    return client.timeout_steps ? WIRE_STATUS_TIMEOUT : client.status;
}
