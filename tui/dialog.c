#include "tui/dialog.h"

#define MAX_WIDTH 80
#define MAX_TYPED 4096

typedef struct {
    DialogKind kind;
    char *title, *text;
    GString *typed;
    DialogFunc done;
    void *data;
    int top, rows;
    gboolean was_read; /* its last line has been on the screen */
} Dialog;

static GQueue dialogs = G_QUEUE_INIT;

void dialog_open(DialogKind kind, const char *title, const char *text, DialogFunc done, void *data)
{
    Dialog *dialog = g_new(Dialog, 1);
    *dialog = (Dialog){kind, g_strdup(title), g_strchomp(g_strdup(text)), g_string_new(NULL), done,
                       data, .top = 0};
    g_queue_push_tail(&dialogs, dialog);
    screen_invalidate();
}

gboolean dialog_is_open(void)
{
    return dialogs.length > 0;
}

static void finish(gboolean is_accepted)
{
    Dialog *dialog = g_queue_pop_head(&dialogs);
    if (dialog->done)
        dialog->done(is_accepted ? dialog->typed->str : NULL, dialog->data);
    g_string_free(dialog->typed, TRUE);
    g_free(dialog->title);
    g_free(dialog->text);
    g_free(dialog);
}

void dialog_edit(GString *text, int key)
{
    if (key == SPECIAL(KEY_BACKSPACE) && text->len)
        g_string_truncate(text, (gsize)(g_utf8_prev_char(text->str + text->len) - text->str));
    else if (key == CONTROL('u'))
        g_string_truncate(text, 0);
    else if (key < SPECIAL(0) && g_unichar_isprint(key) && text->len < MAX_TYPED)
        g_string_append_unichar(text, key);
}

void dialog_handle_key(int key)
{
    Dialog *dialog = g_queue_peek_head(&dialogs);
    if (key == KEY_ESCAPE || key == CONTROL('c'))
        finish(FALSE);
    else if (dialog->kind == DIALOG_PROMPT && key == '\n')
        finish(TRUE);
    else if (dialog->kind == DIALOG_PROMPT)
        dialog_edit(dialog->typed, key);
    else if (key == 'j' || key == SPECIAL(KEY_DOWN))
        dialog->top++;
    else if (key == 'k' || key == SPECIAL(KEY_UP))
        dialog->top--;
    else if (key == ' ' || key == SPECIAL(KEY_NPAGE))
        dialog->top += dialog->rows;
    else if (key == 'y' && dialog->was_read)
        finish(TRUE);
    else if (key == 'n' || key == 'q' || key == '?' || key == '\n')
        finish(FALSE);
}

static void draw_typed(const Dialog *dialog, int y, Box inside)
{
    const char *tail = dialog->typed->str;
    while (*tail && screen_text_width(tail) > inside.width - 3)
        tail = g_utf8_next_char(tail);
    screen_text(y, inside.x, 1, STYLE_ACCENT, "›");
    int used = screen_text(y, inside.x + 2, inside.width - 3, STYLE_PLAIN, tail);
    screen_fill(y, inside.x + 2 + used, 1, STYLE_SELECTED, " ");
}

void dialog_draw(void)
{
    static const char *const hints[] = {"Esc close", "y yes   n no", "Enter go on   Esc cancel"};
    Dialog *dialog = g_queue_peek_head(&dialogs);
    if (!dialog)
        return;
    int width = MIN(COLS, MAX_WIDTH);
    g_auto(GStrv) lines = screen_wrap(dialog->text, width - 4);
    int count = (int)g_strv_length(lines);
    int around = 4 + (dialog->kind == DIALOG_PROMPT);
    int height = MIN(count + around, LINES);
    Box inside = screen_frame((Box){(LINES - height) / 2, (COLS - width) / 2, height, width},
                              dialog->title, TRUE);
    dialog->rows = height - around;
    dialog->top = CLAMP(dialog->top, 0, count - dialog->rows);
    gboolean has_more = dialog->top + dialog->rows < count;
    dialog->was_read = dialog->was_read || !has_more;
    for (int row = 0; row < dialog->rows; row++) {
        const char *line = lines[dialog->top + row];
        Style style = g_str_has_prefix(line, "+ ")   ? STYLE_GOOD
                      : g_str_has_prefix(line, "- ") ? STYLE_BAD
                                                     : STYLE_PLAIN;
        screen_text(inside.y + row, inside.x, inside.width, style, line);
    }
    if (dialog->kind == DIALOG_PROMPT)
        draw_typed(dialog, inside.y + dialog->rows, inside);
    screen_text(inside.y + inside.height - 1, inside.x, inside.width, STYLE_ACCENT,
                has_more ? "↓ Space more   Esc close" : hints[dialog->kind]);
}
