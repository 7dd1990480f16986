#include "vmctl/terminal-user.h"

#include "common/text.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_WIDTH 24
#define ERASE_LINE "\r\033[K"

static char *shown_step;
static gboolean has_bar;

static void erase_bar(void)
{
    if (has_bar)
        fputs(ERASE_LINE, stderr);
    has_bar = FALSE;
}

static void say(const char *text, const char *ending)
{
    erase_bar();
    fflush(stdout);
    g_autofree char *safe = text_sanitize_lines(text, strlen(text));
    fprintf(stderr, "vmctl: %s%s", safe, ending);
}

void terminal_user_tell(const char *text)
{
    say(text, "\n");
}

static void draw_bar(const char *step, double fraction)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    g_autofree char *filled = g_strnfill((gsize)(CLAMP(fraction, 0, 1) * BAR_WIDTH), '#');
    g_autofree char *safe = text_sanitize(step);
    g_autofree char *line = fraction < 0 ? g_strconcat(safe, "...", NULL)
                                         : g_strdup_printf("[%-*s] %3.0f%% %s", BAR_WIDTH, filled,
                                                           100 * fraction, safe);
    fprintf(stderr, ERASE_LINE "%.*s", (size.ws_col ? size.ws_col : 80) - 1, line);
    has_bar = TRUE;
}

static void report_progress(Progress *progress, const char *step, double fraction)
{
    if (!step) {
        erase_bar();
    } else if (isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0) {
        draw_bar(step, fraction);
    } else if (fraction >= 0 && g_strcmp0(step, shown_step) != 0) {
        /* Only work long enough to be measured is worth a line in a script's standard error. */
        terminal_user_tell(step);
        g_free(shown_step);
        shown_step = g_strdup(step);
    }
}

static void notice(User *user, const char *text)
{
    terminal_user_tell(text);
}

static gboolean ask(User *user, const char *question)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return FALSE;
    say(question, " [y/N] ");
    char answer[256] = {0};
    if (read(STDIN_FILENO, answer, sizeof answer - 1) <= 0)
        return FALSE;
    g_strstrip(answer);
    return g_ascii_strcasecmp(answer, "y") == 0 || g_ascii_strcasecmp(answer, "yes") == 0;
}

static gboolean agree(User *user, const char *question)
{
    return TRUE;
}

User *terminal_user(gboolean agrees)
{
    static Progress progress = {.report = report_progress};
    static User user = {.progress = &progress, .notice = notice};
    user.confirm = agrees ? agree : ask;
    return &user;
}
