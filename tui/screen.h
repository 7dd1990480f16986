/* The terminal. All text reaches it through screen_text(), which sanitizes. */
#pragma once

#include "common/json.h"

#define NCURSES_NOMACROS 1
#define NCURSES_WIDECHAR 1
#include <curses.h>

/* Keys are characters, or curses' key codes moved past the last character. */
#define SPECIAL(code) (0x110000 + (code))
#define KEY_ESCAPE 27
#define CONTROL(letter) ((letter) - 'a' + 1)

typedef enum {
    STYLE_PLAIN,
    STYLE_FAINT,
    STYLE_HEADING,
    STYLE_ACCENT,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_SELECTED,
    STYLE_COUNT
} Style;

typedef struct {
    int y, x, height, width;
} Box;

gboolean screen_open(GError **error);

/* Gives the terminal back, until the next refresh(). */
void screen_leave(void);
void screen_resize(void);

/* 0 if none waits. */
int screen_read_key(void);

/* Has the screen drawn soon, by the function that screen_on_draw() gave. */
void screen_invalidate(void);
void screen_on_draw(void (*draw)(void));

/* Shortens @text to @width columns if need be, and returns how many it took. */
int screen_text(int y, int x, int width, Style style, const char *text);
int screen_text_width(const char *text);

/* Lines of at most @width columns, which together hold all of @text. */
GStrv screen_wrap(const char *text, int width);
void screen_fill(int y, int x, int width, Style style, const char *character);

/* Clears @box, draws its border, and returns what lies inside. @title may be NULL. */
Box screen_frame(Box box, const char *title, gboolean has_focus);
gboolean box_holds(Box box, int y, int x);

/* The last @width of @values, as bars up to @top or the largest value. The caller owns it. */
char *screen_sparkline(json_t *values, int width, gint64 top);
