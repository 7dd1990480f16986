#include "guest/spawn.h"

#include "guest/identity.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define CHILD_STACK_SIZE (4 << 20) /* execvp() copies a script's arguments onto it */

typedef struct {
    WireFields fields;
    const char **argv;
    const char **environment;
    int streams[WIRE_STREAMS];
    int terminal;
} Child;

static _Noreturn void give_up(int status, const char *what, const char *name)
{
    dprintf(STDERR_FILENO, "vmctl: cannot %s %s in the VM: %s\n", what, name,
            status == WIRE_STATUS_NOT_FOUND ? "command not found" : strerror(errno));
    _exit(status);
}

static _Noreturn void become_command(const Child *child)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int i = 0; i < WIRE_STREAMS; i++)
        dup2(child->streams[i], i);
    umask((mode_t)wire_fields_number(child->fields, "umask"));

    /* glibc's wrappers would change init's other thread too, whose memory this process shares. */
    if (!wire_fields_number(child->fields, "root") &&
        (syscall(SYS_setgroups, 1, &guest_user.gid) < 0 ||
         syscall(SYS_setgid, guest_user.gid) < 0 || syscall(SYS_setuid, guest_user.uid) < 0))
        give_up(WIRE_STATUS_FAILED, "become", "the user");
    const char *cwd = wire_fields_get(child->fields, "cwd");
    if (cwd && chdir(cwd) < 0)
        give_up(WIRE_STATUS_FAILED, "enter", cwd);

    execvp(child->argv[0], (char **)child->argv);
    give_up(errno == ENOENT ? WIRE_STATUS_NOT_FOUND : WIRE_STATUS_CANNOT_RUN, "run",
            child->argv[0]);
}

static int run_without_terminal(void *child)
{
    setsid();
    become_command(child);
}

/* Stands where the user's shell would: it owns the terminal, so that the command can be suspended
 * and what it leaves in the background is not hung up on. It stops and ends as the command does. */
static _Noreturn void hold_terminal(const Child *child)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    ioctl(child->terminal, TIOCSCTTY, 0);
    pid_t command = fork();
    if (command == 0) {
        setpgid(0, 0);
        tcsetpgrp(child->terminal, getpid());
        become_command(child);
    }
    dup2(child->terminal, STDIN_FILENO);
    close_range(STDOUT_FILENO, ~0U, 0);

    /* Whatever signal comes from the runner, or from a hang-up, is meant for the command. */
    int status = W_EXITCODE(WIRE_STATUS_FAILED, 0);
    while (command > 0) {
        int number = sigwaitinfo(&all, NULL);
        if (number > 0 && number != SIGCHLD && kill(-command, number) < 0)
            kill(command, number);
        if (waitpid(command, &status, WNOHANG | WUNTRACED) <= 0)
            continue;
        if (!WIFSTOPPED(status))
            break;
        raise(SIGSTOP);
    }
    tcsetpgrp(STDIN_FILENO, getpid());
    _exit(WIFSIGNALED(status) ? WIRE_STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status));
}

void spawn_resize_terminal(int terminal, uint32_t size)
{
    ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = size >> 16, .ws_col = size & 0xffff});
}

static void set_modes(int terminal, const char *numbers)
{
    struct termios modes;
    if (!numbers || tcgetattr(terminal, &modes) < 0)
        return;
    char *at = (char *)numbers;
    modes.c_iflag = (tcflag_t)strtoul(at, &at, 10);
    modes.c_oflag = (tcflag_t)strtoul(at, &at, 10);
    modes.c_lflag = (tcflag_t)strtoul(at, &at, 10);
    for (int i = 0; i < NCCS; i++)
        modes.c_cc[i] = (cc_t)strtoul(at, &at, 10);
    tcsetattr(terminal, TCSANOW, &modes);
}

/* The user owns the command's ends, or opening /dev/stdout would be refused. */
static bool hand_over(int fd)
{
    return fchown(fd, guest_user.uid, (gid_t)-1) == 0;
}

static bool open_terminal(Child *child, Spawned *spawned)
{
    spawned->terminal = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (spawned->terminal < 0 || unlockpt(spawned->terminal) < 0)
        return false;
    child->terminal = ioctl(spawned->terminal, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    set_modes(child->terminal, wire_fields_get(child->fields, "modes"));
    spawn_resize_terminal(spawned->terminal, (uint32_t)wire_fields_number(child->fields, "size"));
    return hand_over(child->terminal);
}

static int duplicate(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, WIRE_STREAMS);
}

static bool open_stream(Child *child, Spawned *spawned, WireStream stream, bool is_terminal)
{
    if (stream == WIRE_ERROR && wire_fields_number(child->fields, "merge"))
        return (child->streams[stream] = duplicate(child->streams[WIRE_OUTPUT])) >= 0;
    if (is_terminal)
        return (child->streams[stream] = duplicate(child->terminal)) >= 0 &&
               (spawned->streams[stream] = duplicate(spawned->terminal)) >= 0;

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    child->streams[stream] = ends[stream != WIRE_INPUT];
    spawned->streams[stream] = ends[stream == WIRE_INPUT];
    return hand_over(ends[0]) && fcntl(spawned->streams[stream], F_SETFL, O_NONBLOCK) == 0;
}

static pid_t start_child(Child *child)
{
    static _Alignas(16) char stack[CHILD_STACK_SIZE];
    /* execvp() searches the PATH of this process. Variables that come later win. */
    clearenv();
    for (const char **variable = child->environment; *variable; variable++)
        putenv((char *)*variable);

    pid_t pid;
    if (child->terminal < 0)
        pid = clone(run_without_terminal, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD,
                    child);
    else if ((pid = fork()) == 0)
        hold_terminal(child);
    clearenv();
    return pid;
}

bool spawn_command(WireFields fields, Spawned *spawned)
{
    scoped_memory const char **argv = wire_fields_list(fields, "arg");
    scoped_memory const char **environment = wire_fields_list(fields, "env");
    Child child = {fields, argv, environment, {-1, -1, -1}, -1};
    long long terminals = wire_fields_number(fields, "terminal");
    *spawned = (Spawned){-1, -1, {-1, -1, -1}, terminals & 1};

    errno = EINVAL;
    bool is_ready = argv[0] && (!terminals || open_terminal(&child, spawned));
    for (int i = 0; is_ready && i < WIRE_STREAMS; i++)
        is_ready = open_stream(&child, spawned, i, terminals >> i & 1);
    if (is_ready)
        spawned->pid = start_child(&child);

    guest_close(&child.terminal);
    for (int i = 0; i < WIRE_STREAMS; i++)
        guest_close(&child.streams[i]);
    return spawned->pid > 0 || guest_fail("cannot start the command in the VM");
}
