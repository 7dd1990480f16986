#include "tui/keys.h"

#include "tui/actions.h"
#include "tui/detail.h"
#include "tui/dialog.h"
#include "tui/list.h"
#include "tui/tabs.h"

#define FAR 100000
#define WHEEL_ROWS 3
#define HELP_COLUMN 37

typedef struct {
    int keys[3];
    const char *name, *label; /* for the help; NULL if the row above covers it */
    void (*run)(Desk *desk, int amount);
    int amount;
} Binding;

static void move_by(Desk *desk, int rows)
{
    (desk->detail_has_focus ? detail_move : list_move)(rows);
}

static void move_by_page(Desk *desk, int pages)
{
    move_by(desk, pages * MAX(1, (desk->detail_has_focus ? desk->detail : desk->list).height - 4));
}

static void turn_tab(Desk *desk, int by)
{
    detail_show_tab(detail_tab() + by);
}

static void switch_pane(Desk *desk, int unused)
{
    desk->detail_has_focus = !desk->detail_has_focus;
}

static void retreat(Desk *desk, int unused)
{
    if (!desk->detail_has_focus)
        g_string_truncate(list_filter(), 0);
    desk->detail_has_focus = FALSE;
}

static void begin_filter(Desk *desk, int unused)
{
    desk->is_filtering = TRUE;
    desk->detail_has_focus = FALSE;
}

static void sort(Desk *desk, int unused)
{
    list_sort_by_next();
}

static void open_shell(Desk *desk, int unused)
{
    if (list_selected())
        desk->open_shell(json_member_string(list_selected(), "id"));
}

static void on_quit_answer(const char *answer, void *desk)
{
    if (answer)
        ((Desk *)desk)->quit();
}

static void quit(Desk *desk, int unused)
{
    if (job_count(NULL))
        dialog_open(DIALOG_QUESTION, "quit", "Work is still going on. Cut it short?",
                    on_quit_answer, desk);
    else
        desk->quit();
}

static void suspend(Desk *desk, int unused)
{
    desk->suspend();
}

static void repaint(Desk *desk, int unused)
{
    screen_resize();
}

static void show_help(Desk *desk, int unused);

static const Binding bindings[] = {
    {{'j', SPECIAL(KEY_DOWN)}, "j k ↓ ↑", "move", move_by, 1},
    {{'k', SPECIAL(KEY_UP)}, NULL, NULL, move_by, -1},
    {{SPECIAL(KEY_NPAGE), CONTROL('d'), CONTROL('f')}, "PgDn PgUp", "by a page", move_by_page, 1},
    {{SPECIAL(KEY_PPAGE), CONTROL('u'), CONTROL('b')}, NULL, NULL, move_by_page, -1},
    {{'g', SPECIAL(KEY_HOME)}, "g G", "to the top, to the end", move_by, -FAR},
    {{'G', SPECIAL(KEY_END)}, NULL, NULL, move_by, FAR},
    {{'l', SPECIAL(KEY_RIGHT)}, "h l 1-9", "choose a tab", turn_tab, 1},
    {{'h', SPECIAL(KEY_LEFT)}, NULL, NULL, turn_tab, -1},
    {{'\n', '\t'}, "Enter Tab", "into the tab, and back", switch_pane, 0},
    {{KEY_ESCAPE}, "Esc", "back; clear the filter", retreat, 0},
    {{'/'}, "/", "filter", begin_filter, 0},
    {{'>'}, ">", "sort by the next column", sort, 0},
    {{'s'}, "s", "shell", open_shell, 0},
    {{CONTROL('z')}, "Ctrl-Z", "suspend", suspend, 0},
    {{CONTROL('l')}, "Ctrl-L", "repaint", repaint, 0},
    {{'?'}, "?", "help", show_help, 0},
    {{'q', CONTROL('c')}, "q", "quit; the VMs go on", quit, 0},
};

static void show_help(Desk *desk, int unused)
{
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    for (gsize i = 0; i < G_N_ELEMENTS(bindings); i++) {
        const char *name = bindings[i].name;
        if (name)
            g_ptr_array_add(cells, g_strdup_printf("%s%*s%s", name, 11 - screen_text_width(name),
                                                   "", bindings[i].label));
    }
    for (const Action *action = actions; action->key; action++)
        g_ptr_array_add(cells, g_strdup_printf("%-11c%s%s%s", action->key, action->item ?: "",
                                               action->item ? ": " : "", action->label));
    g_autoptr(GString) text = g_string_new(NULL);
    guint half = (cells->len + 1) / 2;
    for (guint i = 0; i < half; i++)
        g_string_append_printf(text, "%s%*s%s\n", (char *)cells->pdata[i],
                               HELP_COLUMN - screen_text_width(cells->pdata[i]), "",
                               half + i < cells->len ? (char *)cells->pdata[half + i] : "");
    dialog_open(DIALOG_NOTICE, "Keys", text->str, NULL, NULL);
}

static void handle_mouse(Desk *desk)
{
    MEVENT event;
    if (getmouse(&event) != OK || dialog_is_open())
        return;
    gboolean is_in_detail = box_holds(desk->detail, event.y, event.x);
    if (!is_in_detail && !box_holds(desk->list, event.y, event.x))
        return;
    if (event.bstate & BUTTON1_PRESSED) {
        desk->detail_has_focus = is_in_detail;
        (is_in_detail ? detail_click : list_click)(event.y, event.x);
    } else if (event.bstate & (BUTTON4_PRESSED | BUTTON5_PRESSED)) {
        int direction = event.bstate & BUTTON4_PRESSED ? -1 : 1;
        (is_in_detail ? detail_move : list_move)(direction * (is_in_detail ? WHEEL_ROWS : 1));
    }
}

static void handle_filter_key(Desk *desk, int key)
{
    gboolean is_cancelled = key == KEY_ESCAPE || key == CONTROL('c');
    dialog_edit(list_filter(), is_cancelled ? CONTROL('u') : key);
    desk->is_filtering = !is_cancelled && key != '\n';
    if (key == SPECIAL(KEY_DOWN) || key == SPECIAL(KEY_UP))
        list_move(key == SPECIAL(KEY_DOWN) ? 1 : -1);
}

static void handle_command_key(Desk *desk, int key)
{
    if (key >= '1' && key < '1' + TAB_COUNT)
        detail_show_tab(key - '1');
    for (gsize i = 0; i < G_N_ELEMENTS(bindings); i++) {
        const Binding *binding = &bindings[i];
        if (key == binding->keys[0] || key == binding->keys[1] || key == binding->keys[2])
            binding->run(desk, binding->amount);
    }
    for (const Action *action = actions; action->key; action++) {
        if (action->key == key && action_applies(action)) {
            action_begin(action);
            return;
        }
    }
}

void keys_handle(Desk *desk, int key)
{
    if (key == SPECIAL(KEY_MOUSE))
        handle_mouse(desk);
    else if (dialog_is_open())
        dialog_handle_key(key);
    else if (desk->is_filtering)
        handle_filter_key(desk, key);
    else
        handle_command_key(desk, key);
}

/* Returns where the next one goes. */
static int draw_hint(int y, int x, int end, int key, const char *label)
{
    if (x + 2 + screen_text_width(label) > end)
        return end;
    screen_text(y, x, 1, STYLE_ACCENT, (char[]){(char)key, '\0'});
    return x + 4 + screen_text(y, x + 2, end - x, STYLE_PLAIN, label);
}

void keys_draw_hints(const Desk *desk, int y)
{
    if (desk->is_filtering) {
        screen_text(y, 1, 1, STYLE_ACCENT, "/");
        int x = 2 + screen_text(y, 2, COLS - 4, STYLE_PLAIN, list_filter()->str);
        screen_fill(y, x, 1, STYLE_SELECTED, " ");
        screen_text(y, x + 3, COLS, STYLE_FAINT, "Enter keep   Esc clear");
        return;
    }
    int end = COLS - (int)strlen("? help  q quit ");
    draw_hint(y, draw_hint(y, end, COLS, '?', "help"), COLS, 'q', "quit");
    int x = list_selected() ? draw_hint(y, 1, end - 2, 's', "shell") : 1;
    for (const Action *action = actions; action->key; action++) {
        if (action_applies(action))
            x = draw_hint(y, x, end - 2, action->key, action->label);
    }
}
