#include "guest/session.h"

#include "guest/setup.h"
#include "guest/spawn.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

/* Of a terminal only part of the pending output can be counted; this is more than it holds. */
#define TERMINAL_BACKLOG (128 << 10)

typedef enum {
    INPUT_UNTOUCHED, /* the first page has not been read through; see WIRE_FIRST_INPUT */
    INPUT_FLOWING,
} InputPhase;

typedef struct Session {
    struct Session *next;
    uint32_t id;
    Spawned process;

    InputPhase input_phase;
    WireBuffer input;
    size_t input_received;
    bool input_has_ended;
    bool input_is_shut;

    size_t credit[WIRE_STREAMS];
    size_t left_at_exit[WIRE_STREAMS]; /* output that is still the command's own */
    bool has_exited;
    uint32_t status;

    /* Nobody listens any more. Output is read and dropped, so that whatever the command left in
     * the background can go on writing, as it could on a terminal. */
    bool is_detached;
} Session;

static Session *sessions;

static void tell(const Session *session, WireBuffer *to_host, WireType type, WireStream stream,
                 size_t value)
{
    if (!session->is_detached)
        wire_put(to_host, (WireHeader){session->id, type, stream, (uint32_t)value, 0}, NULL);
}

static void open_session(uint32_t id, WireFields fields, WireBuffer *to_host)
{
    Session *session = calloc(1, sizeof *session);
    if (!session)
        abort();
    *session = (Session){.next = sessions, .id = id, .credit = {0, WIRE_WINDOW, WIRE_WINDOW}};
    sessions = session;

    setup_clock(fields);
    if (!spawn_command(fields, &session->process)) {
        scoped_memory char *line = guest_format("vmctl: %s\n", guest_failure());
        wire_put(to_host, (WireHeader){id, WIRE_DATA, WIRE_ERROR, 0, strlen(line)}, line);
        session->has_exited = true;
        session->status = WIRE_STATUS_FAILED;
    }
}

static void let_input_flow(Session *session, WireBuffer *to_host)
{
    session->input_phase = INPUT_FLOWING;
    fcntl(session->process.streams[WIRE_INPUT], F_SETPIPE_SZ, WIRE_WINDOW);
    tell(session, to_host, WIRE_CREDIT, WIRE_INPUT,
         WIRE_WINDOW - WIRE_FIRST_INPUT + session->input_received -
             wire_buffer_length(&session->input));
}

static size_t bytes_in(int fd)
{
    int count = 0;
    return fd >= 0 && ioctl(fd, FIONREAD, &count) == 0 ? (size_t)count : 0;
}

static void end_input(Session *session)
{
    int *fd = &session->process.streams[WIRE_INPUT];
    struct termios modes;
    if (session->process.input_is_terminal && tcgetattr(*fd, &modes) == 0)
        wire_write_all(*fd, &modes.c_cc[VEOF], 1);

    /* A reading end, to count later what the command left in the pipe. */
    int reader = -1;
    if (!session->process.input_is_terminal && bytes_in(*fd)) {
        scoped_memory char *path = guest_format("/proc/self/fd/%d", *fd);
        reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    }
    guest_close(fd);
    *fd = reader;
    session->input_is_shut = true;
}

static void feed_input(Session *session, WireBuffer *to_host)
{
    int fd = session->process.streams[WIRE_INPUT];
    if (session->input_is_shut)
        return;
    ssize_t count =
        wire_buffer_length(&session->input) ? wire_buffer_write(&session->input, fd) : 0;
    if (count > 0 && session->input_phase == INPUT_FLOWING)
        tell(session, to_host, WIRE_CREDIT, WIRE_INPUT, (size_t)count);
    if (session->input_has_ended && !wire_buffer_length(&session->input))
        end_input(session);
}

static void receive_input(Session *session, const char *bytes, size_t length, WireBuffer *to_host)
{
    /* A pipe of one page is writable exactly when the command has emptied it. */
    if (session->input_received == 0 && !session->process.input_is_terminal)
        fcntl(session->process.streams[WIRE_INPUT], F_SETPIPE_SZ, WIRE_FIRST_INPUT);
    wire_buffer_append(&session->input, bytes, length);
    session->input_received += length;
    if (session->process.input_is_terminal && session->input_phase == INPUT_UNTOUCHED)
        let_input_flow(session, to_host);
    feed_input(session, to_host);
}

static void send_signal(const Session *session, int number)
{
    if (session->has_exited)
        return;
    pid_t pid = session->process.pid;
    /* The terminal's holder passes signals on, but for the two that it cannot catch. */
    pid_t foreground = session->process.terminal < 0 ? 0 : tcgetpgrp(session->process.terminal);
    if (foreground > 0 && (number == SIGKILL || number == SIGSTOP))
        kill(-foreground, number);
    if (number != SIGSTOP || foreground <= 0)
        kill(-pid, number);
}

static void hang_up(Session *session)
{
    send_signal(session, SIGHUP);
    send_signal(session, SIGCONT);
    session->is_detached = true;
    guest_close(&session->process.terminal);
    for (int i = 0; i < WIRE_STREAMS; i++)
        guest_close(&session->process.streams[i]);
}

void session_keep_only(WireFields fields)
{
    for (Session *session = sessions; session; session = session->next) {
        WireFields rest = fields;
        const char *id;
        while ((id = wire_fields_next(&rest, "keep")) && strtoul(id, NULL, 10) != session->id)
            continue;
        session->credit[WIRE_OUTPUT] = session->credit[WIRE_ERROR] = WIRE_WINDOW;
        if (!id && !session->is_detached)
            hang_up(session);
        else if (!session->input_is_shut && !session->process.input_is_terminal)
            end_input(session);
    }
}

void session_receive(WireHeader header, const char *payload, WireBuffer *to_host)
{
    if (header.type == WIRE_OPEN) {
        open_session(header.session, (WireFields){payload, header.length}, to_host);
        return;
    }
    Session *session = sessions;
    while (session && (session->id != header.session || session->is_detached))
        session = session->next;
    if (!session)
        return;

    switch (header.type) {
    case WIRE_DATA:
        receive_input(session, payload, header.length, to_host);
        break;
    case WIRE_END:
        session->input_has_ended = true;
        feed_input(session, to_host);
        break;
    case WIRE_CREDIT:
        session->credit[header.stream] += header.value;
        break;
    case WIRE_SHUT:
        guest_close(&session->process.streams[header.stream]);
        break;
    case WIRE_SIGNAL:
        send_signal(session, (int)header.value);
        break;
    case WIRE_RESIZE:
        spawn_resize_terminal(session->process.terminal, header.value);
        break;
    case WIRE_HANGUP:
        hang_up(session);
        break;
    default:
        break;
    }
}

bool session_child_changed(pid_t pid, int wait_status, WireBuffer *to_host)
{
    Session *session = sessions;
    while (session && (session->process.pid != pid || session->has_exited))
        session = session->next;
    if (!session)
        return false;
    if (WIFSTOPPED(wait_status)) {
        if (session->process.terminal >= 0)
            tell(session, to_host, WIRE_STOPPED, 0, 0);
        return false;
    }

    session->has_exited = true;
    session->status = WIFSIGNALED(wait_status) ? WIRE_STATUS_SIGNAL + WTERMSIG(wait_status)
                                               : WEXITSTATUS(wait_status);
    for (int i = WIRE_OUTPUT; i < WIRE_STREAMS; i++) {
        int fd = session->process.streams[i];
        session->left_at_exit[i] =
            session->process.terminal >= 0 && isatty(fd) ? TERMINAL_BACKLOG : bytes_in(fd);
    }
    return true;
}

static void pass_output(Session *session, WireStream stream, WireBuffer *to_host)
{
    static char dropped[WIRE_DATA_LIMIT];
    int *fd = &session->process.streams[stream];
    WireHeader header = {session->id, WIRE_DATA, stream, 0,
                         MIN(session->credit[stream], WIRE_DATA_LIMIT)};
    ssize_t count = session->is_detached ? read(*fd, dropped, sizeof dropped)
                                         : wire_put_read(to_host, header, *fd);
    if (count > 0 && !session->is_detached) {
        session->credit[stream] -= (size_t)count;
        session->left_at_exit[stream] -= MIN((size_t)count, session->left_at_exit[stream]);
    } else if (count <= 0) {
        session->left_at_exit[stream] = 0;
    }
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        guest_close(fd);
        tell(session, to_host, WIRE_END, stream, 0);
    }
}

static bool awaits_first_read(const Session *session)
{
    return session->input_phase == INPUT_UNTOUCHED && session->input_received > 0;
}

size_t session_poll_count(void)
{
    size_t count = 0;
    for (Session *session = sessions; session; session = session->next)
        count += WIRE_STREAMS;
    return count;
}

void session_poll_prepare(struct pollfd *fds)
{
    for (Session *session = sessions; session; session = session->next) {
        for (int i = 0; i < WIRE_STREAMS; i++) {
            bool is_wanted = i == WIRE_INPUT
                                 ? wire_buffer_length(&session->input) || awaits_first_read(session)
                                 : session->credit[i] > 0 || session->is_detached;
            if (i == WIRE_INPUT && session->input_is_shut)
                is_wanted = false;
            *fds++ = (struct pollfd){.fd = is_wanted ? session->process.streams[i] : -1,
                                     .events = i == WIRE_INPUT ? POLLOUT : POLLIN};
        }
    }
}

static void input_is_ready(Session *session, short events, WireBuffer *to_host)
{
    /* Our end stays open, so that what the command left in the pipe can be counted. */
    if (events & (POLLERR | POLLHUP)) {
        session->input_is_shut = true;
        tell(session, to_host, WIRE_SHUT, WIRE_INPUT, 0);
        return;
    }
    if (awaits_first_read(session))
        let_input_flow(session, to_host);
    feed_input(session, to_host);
}

void session_poll_dispatch(const struct pollfd *fds, WireBuffer *to_host)
{
    for (Session *session = sessions; session; session = session->next, fds += WIRE_STREAMS) {
        if (fds[WIRE_INPUT].revents)
            input_is_ready(session, fds[WIRE_INPUT].revents, to_host);
        for (int i = WIRE_OUTPUT; i < WIRE_STREAMS; i++) {
            if (fds[i].revents)
                pass_output(session, i, to_host);
        }
    }
}

/* Returns whether all that the command wrote has gone out. */
static bool drain_output(Session *session, WireBuffer *to_host)
{
    bool is_drained = true;
    for (int i = WIRE_OUTPUT; i < WIRE_STREAMS; i++) {
        while (session->left_at_exit[i] && session->process.streams[i] >= 0 && session->credit[i])
            pass_output(session, i, to_host);
        is_drained = is_drained && (!session->left_at_exit[i] || session->process.streams[i] < 0);
    }
    return is_drained;
}

static void report_exit(Session *session, WireBuffer *to_host)
{
    int *input = &session->process.streams[WIRE_INPUT];
    if (session->input_received > 0 && !session->process.input_is_terminal)
        tell(session, to_host, WIRE_CONSUMED, WIRE_INPUT,
             session->input_received - wire_buffer_length(&session->input) - bytes_in(*input));
    tell(session, to_host, WIRE_EXIT, 0, session->status);
    session->is_detached = true;
    guest_close(input);
}

void session_settle(WireBuffer *to_host)
{
    for (Session **place = &sessions, *session; (session = *place);) {
        int *streams = session->process.streams;
        if (session->has_exited && !session->is_detached && drain_output(session, to_host))
            report_exit(session, to_host);
        if (session->is_detached && streams[WIRE_OUTPUT] < 0 && streams[WIRE_ERROR] < 0) {
            *place = session->next;
            guest_close(&session->process.terminal);
            wire_buffer_clear(&session->input);
            free(session);
        } else {
            place = &session->next;
        }
    }
}
