#include "tui/page.h"

typedef struct {
    Style style;
    int width;
    char *text;
} Span;

static void line_free(void *data)
{
    Line *line = data;
    for (guint i = 0; i < line->spans->len; i++)
        g_free(g_array_index(line->spans, Span, i).text);
    g_array_unref(line->spans);
    json_decref(line->item);
    g_free(line);
}

Page *page_new(int width)
{
    Page *page = g_new(Page, 1);
    *page = (Page){g_ptr_array_new_with_free_func(line_free), width};
    return page;
}

void page_free(Page *page)
{
    g_ptr_array_unref(page->lines);
    g_free(page);
}

static Line *last_line(const Page *page)
{
    return page->lines->pdata[page->lines->len - 1];
}

void page_line(Page *page)
{
    Line *line = g_new0(Line, 1);
    line->spans = g_array_new(FALSE, FALSE, sizeof(Span));
    g_ptr_array_add(page->lines, line);
}

void page_item(Page *page, const char *kind, const char *key, json_t *value)
{
    page_line(page);
    last_line(page)->item =
        json_pack("{ss so sO}", "kind", kind, "key", json_bytes(key), "value", value);
}

void page_take(Page *page, Style style, int width, char *text)
{
    Span span = {style, width, NULL};
    span.text = text;
    g_array_append_val(last_line(page)->spans, span);
}

void page_cell(Page *page, Style style, int width, const char *text)
{
    page_take(page, style, width, g_strdup(text));
}

void page_heading(Page *page, const char *text)
{
    if (page->lines->len)
        page_line(page);
    page_line(page);
    page_cell(page, STYLE_HEADING, 0, text);
}

void page_text(Page *page, const char *label, int indent, Style style, const char *text)
{
    g_auto(GStrv) lines = screen_wrap(text ?: "", page->width - indent);
    for (char **line = lines; *line; line++) {
        page_line(page);
        if (indent)
            page_cell(page, STYLE_FAINT, indent - 1, line == lines ? label : NULL);
        page_cell(page, style, 0, *line);
    }
}

void line_draw(const Line *line, int y, Box box, gboolean is_selected)
{
    if (is_selected)
        screen_fill(y, box.x - 1, box.width + 2, STYLE_SELECTED, " ");
    int x = 0;
    for (guint i = 0; i < line->spans->len; i++) {
        const Span *span = &g_array_index(line->spans, Span, i);
        int used = screen_text(y, box.x + x, MIN(span->width ?: box.width, box.width - x),
                               is_selected ? STYLE_SELECTED : span->style, span->text);
        x += (span->width ?: used) + 1;
    }
}
