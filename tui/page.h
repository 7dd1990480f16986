/* What a tab shows: lines of styled text, some of which stand for an item that keys act on. */
#pragma once

#include "tui/screen.h"

typedef struct {
    GArray *spans;
    json_t *item; /* {kind, key, value}, or NULL */
} Line;

typedef struct {
    GPtrArray *lines;
    int width;
} Page;

Page *page_new(int width);
void page_free(Page *page);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Page, page_free)

void page_line(Page *page);

/* Starts a line for @value, which is borrowed. The cursor follows @key through refreshes. */
void page_item(Page *page, const char *kind, const char *key, json_t *value);

/* These add to the last line, @width columns and a gap, or as many as it takes if that is 0.
 * page_take() frees @text. */
void page_cell(Page *page, Style style, int width, const char *text);
void page_take(Page *page, Style style, int width, char *text);

void page_heading(Page *page, const char *text);

/* Wrapped, after @label in a column of @indent. @text may be NULL, which adds nothing. */
void page_text(Page *page, const char *label, int indent, Style style, const char *text);

void line_draw(const Line *line, int y, Box box, gboolean is_selected);
