#include "guest/runner.h"

#include "guest/disks.h"
#include "guest/git-watch.h"
#include "guest/init-system.h"
#include "guest/ports.h"
#include "guest/replug.h"
#include "guest/requests.h"
#include "guest/session.h"
#include "guest/setup.h"
#include "guest/support.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHUTDOWN_GRACE_MS 5000

/* The disks are flushed this soon after a command, so that what it wrote survives a killed VM. */
#define FLUSH_DELAY_MS 200

enum { POLL_PORT, POLL_CHILDREN, POLL_GIT, POLL_SESSIONS };

static int host_port;
static WireBuffer from_host, to_host;
static long long flush_time, power_off_time; /* 0: not due */

static bool is_suspending;

void runner_suspend(void)
{
    is_suspending = true;
}

void runner_in_background(void (*job)(void))
{
    if (fork() == 0) {
        close_range(3, ~0U, 0);
        job();
        _exit(0);
    }
}

static bool stay_suspended(int port)
{
    is_suspending = false;
    while (wire_buffer_length(&to_host)) {
        if (wire_buffer_write(&to_host, port) <= 0)
            poll(&(struct pollfd){.fd = port, .events = POLLOUT}, 1, -1);
    }
    struct pollfd host = {.fd = port, .events = POLLIN};
    while (poll(&host, 1, -1) < 0 || !(host.revents & POLLIN))
        usleep(1000);
    /* A template leaves that to its setup, so that the disks get a head start. */
    return !disks_are_entered() || replug_push();
}

void runner_begin_shutdown(void)
{
    if (init_system_shut_down())
        return;
    kill(-1, SIGTERM);
    kill(-1, SIGHUP); /* interactive shells ignore SIGTERM */
    kill(-1, SIGCONT);
    power_off_time = guest_milliseconds() + SHUTDOWN_GRACE_MS;
}

static void answer_request(WireFields fields)
{
    const char *failure = requests_handle(fields) ? "" : guest_failure();
    /* A ping wakes an idle guest anyway. */
    if (!*failure && strcmp(wire_fields_get(fields, "request"), "ping") == 0)
        ports_report_listeners(&to_host);
    wire_put(&to_host, (WireHeader){.type = WIRE_REPLY, .length = strlen(failure)}, failure);
}

static bool read_port(int port)
{
    ssize_t count = wire_buffer_read(&from_host, port, WIRE_WINDOW);
    /* The port reads as ended for the moment in which a restored machine has no host. */
    if (count == 0)
        usleep(1000);

    WireHeader header;
    const char *payload;
    WireTake take;
    while ((take = wire_take(&from_host, WIRE_FIELDS_LIMIT, &header, &payload)) == WIRE_TAKEN) {
        if (header.type == WIRE_REQUEST)
            answer_request((WireFields){payload, header.length});
        else
            session_receive(header, payload, &to_host);
    }
    errno = EPROTO;
    return take == WIRE_INCOMPLETE || guest_fail("cannot understand the host");
}

/* Returns whether any child is left. */
static bool reap_children(int signals)
{
    struct signalfd_siginfo delivered;
    if (read(signals, &delivered, sizeof delivered) < 0 && errno != EAGAIN)
        return true;
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0) {
        if (session_child_changed(pid, status, &to_host))
            flush_time = guest_milliseconds() + FLUSH_DELAY_MS;
    }
    return pid == 0;
}

/* Does what is due, and returns how long the loop may sleep. */
static int run_timers(int signals)
{
    if (!flush_time && !power_off_time)
        return -1;
    long long now = guest_milliseconds();
    if (power_off_time) {
        bool is_idle =
            !reap_children(signals) && !session_poll_count() && !wire_buffer_length(&to_host);
        if (is_idle || now >= power_off_time)
            setup_power_off();
        return 10;
    }
    if (now < flush_time)
        return (int)(flush_time - now);
    flush_time = 0;
    runner_in_background(disks_flush);
    return -1;
}

static int watch_children(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    int signals = signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK);
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    return signals;
}

static void serve(int port)
{
    int signals = watch_children();
    for (;;) {
        while (wire_buffer_length(&to_host) && wire_buffer_write(&to_host, port) > 0)
            continue;

        int timeout = run_timers(signals);
        size_t count = POLL_SESSIONS + session_poll_count();
        scoped_memory struct pollfd *fds = calloc(count, sizeof *fds);
        if (!fds)
            abort();
        short port_events = wire_buffer_length(&to_host) ? POLLIN | POLLOUT : POLLIN;
        fds[POLL_PORT] = (struct pollfd){.fd = port, .events = port_events};
        fds[POLL_CHILDREN] = (struct pollfd){.fd = signals, .events = POLLIN};
        fds[POLL_GIT] = (struct pollfd){.fd = git_watch_fd(), .events = POLLIN};
        session_poll_prepare(fds + POLL_SESSIONS);
        if (poll(fds, count, timeout) <= 0)
            continue;

        session_poll_dispatch(fds + POLL_SESSIONS, &to_host);
        if (fds[POLL_CHILDREN].revents)
            reap_children(signals);
        if ((fds[POLL_PORT].revents & ~POLLOUT) && !read_port(port))
            return;
        if (is_suspending && !stay_suspended(port))
            return;
        /* Before any exit is reported, so that the host knows what the command did. */
        if (fds[POLL_GIT].revents || fds[POLL_CHILDREN].revents)
            git_watch_report(&to_host);
        session_settle(&to_host);
    }
}

void runner_serve(int port)
{
    host_port = port;
    wire_put(&to_host, (WireHeader){.type = WIRE_HELLO, .value = WIRE_VERSION}, NULL);
    serve(port);
}

void runner_take_over(void)
{
    wire_put(&to_host, (WireHeader){.type = WIRE_REPLY}, NULL);
    if (read_port(host_port))
        serve(host_port);
}
