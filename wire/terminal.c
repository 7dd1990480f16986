#include "wire/terminal.h"

#include "common/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ANSWER_WAIT_MS 300

static gboolean is_in_foreground(int fd)
{
    /* A terminal that does not control us has no foreground to be out of. */
    pid_t foreground = tcgetpgrp(fd);
    return foreground <= 0 || foreground == getpgrp();
}

void wire_terminal_init(WireTerminal *terminal, const int fds[WIRE_STREAMS])
{
    *terminal = (WireTerminal){.fd = -1};
    for (int i = WIRE_STREAMS - 1; i >= 0; i--) {
        if (fds[i] >= 0 && tcgetattr(fds[i], &terminal->modes) == 0) {
            terminal->fd = fds[i];
            terminal->streams |= 1U << i;
        }
    }
    unsigned both = 1U << WIRE_INPUT | 1U << WIRE_OUTPUT;
    terminal->is_exclusive = (terminal->streams & both) == both && is_in_foreground(terminal->fd);
}

guint32 wire_terminal_size(const WireTerminal *terminal)
{
    struct winsize size = {0};
    ioctl(terminal->fd, TIOCGWINSZ, &size);
    return (guint32)size.ws_row << 16 | size.ws_col;
}

void wire_terminal_describe(const WireTerminal *terminal, WireBuffer *fields)
{
    if (terminal->fd < 0)
        return;
    struct termios modes = terminal->modes;
    if (!terminal->is_exclusive) {
        modes.c_lflag &= ~(tcflag_t)ECHO;
        modes.c_oflag &= ~(tcflag_t)OPOST;
    }
    g_autoptr(GString) numbers = g_string_new(NULL);
    g_string_printf(numbers, "%u %u %u", modes.c_iflag, modes.c_oflag, modes.c_lflag);
    for (int i = 0; i < NCCS; i++)
        g_string_append_printf(numbers, " %u", modes.c_cc[i]);

    wire_fields_add(fields, "terminal", "%u", terminal->streams);
    wire_fields_add(fields, "size", "%u", wire_terminal_size(terminal));
    wire_fields_add(fields, "modes", "%s", numbers->str);
    for (const char **name = (const char *[]){"TERM", "COLORTERM", "NO_COLOR", NULL}; *name;
         name++) {
        if (g_getenv(*name))
            wire_fields_add(fields, "env", "%s=%s", *name, g_getenv(*name));
    }
}

gboolean wire_terminal_may_read(const WireTerminal *terminal)
{
    struct termios now;
    return !(terminal->streams & 1U << WIRE_INPUT) || terminal->is_raw ||
           (is_in_foreground(terminal->fd) && tcgetattr(terminal->fd, &now) == 0 &&
            (now.c_lflag & ICANON));
}

void wire_terminal_take(WireTerminal *terminal)
{
    if (!terminal->is_exclusive || !is_in_foreground(terminal->fd))
        return;
    struct termios raw = terminal->modes;
    cfmakeraw(&raw);
    terminal->is_raw = tcsetattr(terminal->fd, TCSADRAIN, &raw) == 0;
}

void wire_terminal_release(WireTerminal *terminal)
{
    if (terminal->is_raw)
        tcsetattr(terminal->fd, TCSADRAIN, &terminal->modes);
    terminal->is_raw = FALSE;
}

/* Terminals answer in order, so once ours has come, so have the guest's. The guest may have asked
 * the same question, hence the wait for silence as well. */
static void swallow_answers(int output)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", output);
    auto_fd fd = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        fd = fcntl(output, F_DUPFD_CLOEXEC, 0);
    struct termios modes;
    if (!is_in_foreground(fd) || tcgetattr(fd, &modes) < 0)
        return;
    struct termios raw = modes;
    cfmakeraw(&raw);
    tcsetattr(fd, TCSADRAIN, &raw);

    static const char ask_status[] = "\033[5n";
    static const char status_answer[] = "\033[0n";
    gint64 give_up = deadline_after(10 * ANSWER_WAIT_MS);
    int wait_ms = ANSWER_WAIT_MS;
    char answers[4096];
    gssize count = fd_write_all(fd, ask_status, strlen(ask_status));
    while (count > 0 && g_get_monotonic_time() < give_up &&
           fd_wait(fd, POLLIN, deadline_after(wait_ms))) {
        count = read(fd, answers, sizeof answers);
        if (count > 0 && memmem(answers, (gsize)count, status_answer, strlen(status_answer)))
            wait_ms = ANSWER_WAIT_MS / 10;
    }
    tcsetattr(fd, TCSAFLUSH, &modes);
}

void wire_terminal_tidy(WireOutput *output)
{
    if (!output->filter || output->fd < 0)
        return;
    g_autoptr(GByteArray) resets = g_byte_array_new();
    terminal_filter_finish(output->filter, resets);
    if (fd_write_all(output->fd, resets->data, resets->len) &&
        terminal_filter_awaits_reply(output->filter))
        swallow_answers(output->fd);
}
