#include "tui/screen.h"

#include "common/text.h"

#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#define ESCAPE_DELAY_MS 25
#define BAR_LEVELS 8
#define BRIGHT_WHITE 231
#define DEEP_BLUE 24

static const struct {
    short colour;
    attr_t with_colour, without_colour;
} styles[STYLE_COUNT] = {
    [STYLE_PLAIN] = {-1, A_NORMAL, A_NORMAL},
    [STYLE_FAINT] = {-1, A_DIM, A_NORMAL},
    [STYLE_HEADING] = {-1, A_BOLD, A_BOLD},
    [STYLE_ACCENT] = {COLOR_CYAN, A_NORMAL, A_BOLD},
    [STYLE_GOOD] = {COLOR_GREEN, A_NORMAL, A_NORMAL},
    [STYLE_WARNING] = {COLOR_YELLOW, A_NORMAL, A_BOLD},
    [STYLE_BAD] = {COLOR_RED, A_BOLD, A_BOLD},
    [STYLE_SELECTED] = {COLOR_WHITE, A_BOLD, A_REVERSE},
};

static const wchar_t symbols[] = L"─│╭╮╰╯▁▂▃▄▅▆▇█…●○↓↑·›";
static const char ascii_symbols[] = "-|++++_.,-=+*#~*ov^->";

static gboolean has_colour, has_unicode;
static void (*draw_screen)(void);
static guint pending_draw;
static struct termios original_modes;
static GString *leaving; /* what takes the terminal out of our modes */

/* Curses cannot be called from a handler, so this replays what was prepared. */
static void on_fatal_signal(int number)
{
    G_GNUC_UNUSED ssize_t written = write(STDOUT_FILENO, leaving->str, leaving->len);
    tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
    raise(number);
}

static void prepare_for_crashes(void)
{
    static const char *const capabilities[] = {"sgr0", "cnorm", "rmkx", "rmcup"};
    static const int signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP, SIGQUIT};
    leaving = g_string_new(has_mouse() ? "\033[?1006;1000l" : "");
    for (gsize i = 0; i < G_N_ELEMENTS(capabilities); i++)
        g_string_append(leaving, tigetstr(capabilities[i]) ?: "");
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND};
    for (gsize i = 0; i < G_N_ELEMENTS(signals); i++)
        sigaction(signals[i], &action, NULL);
}

gboolean screen_open(GError **error)
{
    setlocale(LC_CTYPE, "");
    has_unicode = g_str_equal(nl_langinfo(CODESET), "UTF-8");
    tcgetattr(STDIN_FILENO, &original_modes);
    if (!newterm(NULL, stdout, stdin))
        return error_set(error, VMCTL_ERROR_FAILED,
                         "this host does not know the terminal '%s'; try TERM=xterm-256color",
                         g_getenv("TERM"));
    raw();
    noecho();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    mousemask(BUTTON1_PRESSED | BUTTON4_PRESSED | BUTTON5_PRESSED, NULL);
    mouseinterval(0);
    has_colour = !*(g_getenv("NO_COLOR") ?: "") && has_colors() && start_color() == OK &&
                 use_default_colors() == OK;
    for (int style = 1; has_colour && style < STYLE_COUNT; style++)
        init_pair((short)style, styles[style].colour, -1);
    /* Not reverse video, which would turn a sparkline upside down. */
    if (has_colour && COLORS >= 256)
        init_pair(STYLE_SELECTED, BRIGHT_WHITE, DEEP_BLUE);
    else if (has_colour)
        init_pair(STYLE_SELECTED, COLOR_WHITE, COLOR_BLUE);
    prepare_for_crashes();
    return TRUE;
}

void screen_leave(void)
{
    if (!isendwin())
        endwin();
}

void screen_resize(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, TRUE);
    screen_invalidate();
}

int screen_read_key(void)
{
    wint_t key;
    int kind = get_wch(&key);
    if (kind != KEY_CODE_YES)
        return kind == ERR ? 0 : key == 0x7f || key == '\b' ? SPECIAL(KEY_BACKSPACE) : (int)key;
    return key == KEY_ENTER ? '\n' : SPECIAL((int)key);
}

static gboolean draw_now(void *unused)
{
    pending_draw = 0;
    draw_screen();
    return G_SOURCE_REMOVE;
}

void screen_invalidate(void)
{
    if (!pending_draw && draw_screen)
        pending_draw = g_idle_add(draw_now, NULL);
}

void screen_on_draw(void (*draw)(void))
{
    draw_screen = draw;
    screen_invalidate();
}

static wchar_t showable(gunichar character)
{
    if (character < 0x80 || (has_unicode && wcwidth((wchar_t)character) >= 0))
        return (wchar_t)character;
    const wchar_t *symbol = wcschr(symbols, (wchar_t)character);
    return symbol ? (unsigned char)ascii_symbols[symbol - symbols] : '?';
}

static int width_at(const char *at)
{
    return wcwidth(showable(g_utf8_get_char(at)));
}

/* Where the first @width columns of sanitized @text end. */
static const char *fit(const char *text, int width, int *used)
{
    for (*used = 0; *text && *used + width_at(text) <= width; text = g_utf8_next_char(text))
        *used += width_at(text);
    return text;
}

int screen_text_width(const char *text)
{
    g_autofree char *safe = text_sanitize(text);
    int used;
    fit(safe, G_MAXINT / 2, &used);
    return used;
}

static void put(gunichar character)
{
    wchar_t shown = showable(character);
    addnwstr(&shown, 1);
}

static gboolean go_to(int y, int x, Style style)
{
    attr_set(has_colour ? styles[style].with_colour : styles[style].without_colour,
             (short)(has_colour && styles[style].colour >= 0 ? style : 0), NULL);
    return move(y, x) == OK;
}

int screen_text(int y, int x, int width, Style style, const char *text)
{
    width = MIN(width, COLS - x);
    if (width <= 0 || !text || !go_to(y, x, style))
        return 0;
    g_autofree char *safe = text_sanitize(text);
    int used;
    gboolean is_cut = *fit(safe, width, &used) != '\0';
    const char *end = fit(safe, width - is_cut, &used);
    for (const char *at = safe; at < end; at = g_utf8_next_char(at))
        put(g_utf8_get_char(at));
    if (is_cut)
        put(L'…');
    return used + is_cut;
}

GStrv screen_wrap(const char *text, int width)
{
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    g_auto(GStrv) paragraphs = g_strsplit(text, "\n", -1);
    for (char **paragraph = paragraphs; *paragraph; paragraph++) {
        g_autofree char *safe = text_sanitize(g_strdelimit(*paragraph, "\t", ' '));
        const char *at = safe;
        do {
            int used;
            const char *end = fit(at, MAX(width, 2), &used);
            const char *space = *end ? memrchr(at, ' ', (size_t)(end - at)) : NULL;
            end = space && space > at ? space + 1 : end;
            g_autofree char *line = g_strndup(at, (gsize)(end - at));
            g_strv_builder_add(lines, line);
            at = end;
        } while (*at);
    }
    return g_strv_builder_end(lines);
}

void screen_fill(int y, int x, int width, Style style, const char *character)
{
    if (!go_to(y, x, style))
        return;
    for (int i = 0; i < MIN(width, COLS - x); i++)
        put(g_utf8_get_char(character));
}

Box screen_frame(Box box, const char *title, gboolean has_focus)
{
    Style style = has_focus ? STYLE_ACCENT : STYLE_FAINT;
    for (int row = 0; row < box.height; row++) {
        gboolean is_top = row == 0;
        gboolean is_end = is_top || row == box.height - 1;
        int y = box.y + row;
        screen_fill(y, box.x, 1, style, is_top ? "╭" : is_end ? "╰" : "│");
        screen_fill(y, box.x + 1, box.width - 2, is_end ? style : STYLE_PLAIN, is_end ? "─" : " ");
        screen_fill(y, box.x + box.width - 1, 1, style, is_top ? "╮" : is_end ? "╯" : "│");
    }
    g_autofree char *padded = title ? g_strdup_printf(" %s ", title) : NULL;
    screen_text(box.y, box.x + 1, box.width - 2, STYLE_HEADING, padded);
    return (Box){box.y + 1, box.x + 2, box.height - 2, box.width - 4};
}

gboolean box_holds(Box box, int y, int x)
{
    return y >= box.y && y < box.y + box.height && x >= box.x && x < box.x + box.width;
}

char *screen_sparkline(json_t *values, int width, gint64 top)
{
    int count = (int)json_array_size(values);
    for (int i = 0; i < count; i++)
        top = MAX(top, json_integer_value(json_array_get(values, i)));
    GString *bars = g_string_new(NULL);
    for (int i = count - width; i < count; i++) {
        gint64 value = i < 0 ? 0 : json_integer_value(json_array_get(values, i));
        g_string_append_unichar(bars, i < 0 ? ' ' : L'▁' + value * (BAR_LEVELS - 1) / MAX(top, 1));
    }
    return g_string_free(bars, FALSE);
}
