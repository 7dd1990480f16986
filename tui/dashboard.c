#include "tui/dashboard.h"

#include "common/files.h"
#include "common/process.h"
#include "core/vm-find.h"
#include "core/vm-monitor.h"
#include "tui/detail.h"
#include "tui/dialog.h"
#include "tui/job.h"
#include "tui/keys.h"
#include "tui/list.h"
#include "tui/page.h"
#include "wire/protocol.h"

#include <glib-unix.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEAST_COLUMNS 40
#define LEAST_LINES 12
#define SIDE_BY_SIDE_COLUMNS 160
#define DETAIL_COLUMNS 74
#define MOST_LIST_COLUMNS 136
#define WELCOME_COLUMNS 68
#define WELCOME_LINES 13
#define FIRST_STATUS_WAIT_MS 40
#define GATHER_MS 50 /* so that one round of statuses is drawn once */

static GMainLoop *loop;
static Desk desk;
static guint input_watch, gathering;
static GPid shell;

static void draw_welcome(void)
{
    int width = MIN(COLS, WELCOME_COLUMNS);
    int height = MIN(LINES - 2, WELCOME_LINES);
    Box box = screen_frame((Box){(LINES - 2 - height) / 2, (COLS - width) / 2, height, width},
                           "vmctl", TRUE);
    g_autoptr(Page) page = page_new(box.width);
    page_line(page);
    page_text(page, NULL, 0, STYLE_HEADING, "There is no VM yet.\n");
    page_text(page, NULL, 0, STYLE_PLAIN,
              "vmctl gives each repository a small VM of its own, so that a bad package or a "
              "coding agent can wreck only that.\n");
    page_text(page, NULL, 0, STYLE_ACCENT,
              "Press n to make one for a folder, then s for a shell in it.\n");
    page_text(page, NULL, 0, STYLE_FAINT,
              "The first VM takes a few minutes, to build the base image. 'vmctl doctor' checks "
              "this host.");
    for (int row = 0; row < MIN(box.height, (int)page->lines->len); row++)
        line_draw(page->lines->pdata[row], box.y + row, box, FALSE);
}

static void draw_panes(int count)
{
    int height = LINES - 2;
    if (COLS >= SIDE_BY_SIDE_COLUMNS) {
        int width = MIN(COLS - DETAIL_COLUMNS, MOST_LIST_COLUMNS);
        desk.list = (Box){0, 0, height, width};
        desk.detail = (Box){0, width, height, COLS - width};
    } else {
        int rows = MAX(4, MIN(count + 3, height * 2 / 5));
        desk.list = (Box){0, 0, rows, COLS};
        desk.detail = (Box){rows, 0, height - rows, COLS};
    }
    list_draw(desk.list, !desk.detail_has_focus);
    detail_draw(desk.detail, list_selected(), desk.detail_has_focus);
}

static void draw(void)
{
    if (shell)
        return;
    guint count = list_update();
    erase();
    if (COLS < LEAST_COLUMNS || LINES < LEAST_LINES) {
        screen_text(0, 0, COLS, STYLE_WARNING, "The window is too small.");
    } else {
        if (count || !vm_monitor_is_complete())
            draw_panes((int)count);
        else
            draw_welcome();
        job_draw_status(LINES - 2);
        keys_draw_hints(&desk, LINES - 1);
        dialog_draw();
    }
    refresh();
}

static gboolean on_gathered(void *unused)
{
    gathering = 0;
    screen_invalidate();
    return G_SOURCE_REMOVE;
}

static void on_vms_changed(void)
{
    if (!gathering)
        gathering = g_timeout_add(GATHER_MS, on_gathered, NULL);
}

static void quit(void)
{
    g_main_loop_quit(loop);
}

static gboolean on_input(int fd, GIOCondition condition, void *unused)
{
    if (condition & (G_IO_HUP | G_IO_ERR))
        quit();
    /* Each key is drawn before the next is read, so that it acts on what the screen shows. */
    for (int key; !shell && g_main_loop_is_running(loop) && (key = screen_read_key());) {
        keys_handle(&desk, key);
        draw();
    }
    return G_SOURCE_CONTINUE;
}

static void watch_input(void)
{
    input_watch = g_unix_fd_add(STDIN_FILENO, G_IO_IN | G_IO_HUP | G_IO_ERR, on_input, NULL);
}

static void on_shell_ended(GPid pid, int status, void *unused)
{
    shell = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == WIRE_STATUS_FAILED)
        dialog_open(DIALOG_NOTICE, "shell",
                    "The shell failed. Its message is on the terminal under the dashboard.", NULL,
                    NULL);
    watch_input();
    vm_monitor_refresh(json_member_string(list_selected(), "id"));
    screen_resize();
}

/* A process of its own, as a shell takes over signals and the terminal's modes. */
static void open_shell(const char *id)
{
    g_autofree char *self = program_self();
    const char *argv[] = {self, "--vm", id, "shell", NULL};
    g_autoptr(GError) error = NULL;
    screen_leave();
    if (!g_spawn_async(NULL, (char **)argv, NULL,
                       G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CHILD_INHERITS_STDIN, NULL, NULL, &shell,
                       &error)) {
        dialog_open(DIALOG_NOTICE, "shell", error->message, NULL, NULL);
        return;
    }
    g_clear_handle_id(&input_watch, g_source_remove);
    g_child_watch_add(shell, on_shell_ended, NULL);
}

static void suspend(void)
{
    screen_leave();
    raise(SIGSTOP);
    screen_resize();
}

static gboolean on_signal(void *data)
{
    int number = GPOINTER_TO_INT(data);
    if (number == SIGWINCH && !shell)
        screen_resize();
    else if (number != SIGWINCH && (number != SIGINT || !shell))
        quit();
    return G_SOURCE_CONTINUE;
}

static gboolean select_first(const char *name, GError **error)
{
    g_autofree char *folder = getcwd(NULL, 0);
    g_autoptr(Vm) vm = vm_find(&(VmTarget){name, folder ?: "/"}, name ? error : NULL);
    if (vm)
        list_select(vm->id);
    return vm || !name;
}

gboolean dashboard_can_open(void)
{
    const char *terminal = g_getenv("TERM") ?: "";
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && *terminal &&
           !g_str_equal(terminal, "dumb");
}

gboolean dashboard_run(const char *name, GError **error)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};
    if (!select_first(name, error))
        return FALSE;
    loop = g_main_loop_new(NULL, FALSE);
    desk = (Desk){.open_shell = open_shell, .suspend = suspend, .quit = quit};
    if (!screen_open(error))
        return FALSE;
    vm_monitor_start(on_vms_changed);
    gint64 deadline = deadline_after(FIRST_STATUS_WAIT_MS);
    while (!vm_monitor_is_complete() && g_get_monotonic_time() < deadline) {
        if (!g_main_context_iteration(NULL, FALSE))
            g_usleep(500);
    }
    for (gsize i = 0; i < G_N_ELEMENTS(signals); i++)
        g_unix_signal_add(signals[i], on_signal, GINT_TO_POINTER(signals[i]));
    draw();
    screen_on_draw(draw);
    vm_monitor_refresh(NULL);
    watch_input();
    g_main_loop_run(loop);

    if (shell) {
        kill(shell, SIGHUP);
        process_reap(shell, 2000);
    }
    screen_leave();
    return TRUE;
}
