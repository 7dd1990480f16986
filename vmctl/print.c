#include "vmctl/print.h"

#include "common/text.h"

#include <stdio.h>

struct Table {
    guint columns;
    gboolean has_headings;
    GPtrArray *cells;
};

void print_json(json_t *value)
{
    /* In ASCII, JSON has no control character that a terminal could obey. */
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    putchar('\n');
}

void print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *safe = text_sanitize(line);
    puts(safe);
}

Table *table_new(const char *const *headings)
{
    Table *table = g_new0(Table, 1);
    table->cells = g_ptr_array_new_with_free_func(g_free);
    for (; headings[table->columns]; table->columns++) {
        table->has_headings = table->has_headings || *headings[table->columns];
        table_add(table, headings[table->columns]);
    }
    return table;
}

void table_add(Table *table, const char *text)
{
    g_ptr_array_add(table->cells, text_sanitize(text ? text : "-"));
}

void table_take(Table *table, char *text)
{
    table_add(table, text);
    g_free(text);
}

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        width += g_unichar_iszerowidth(character) ? 0 : g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

void table_print(const Table *table)
{
    g_autofree int *widths = g_new0(int, table->columns);
    for (guint i = 0; i < table->cells->len; i++)
        widths[i % table->columns] =
            MAX(widths[i % table->columns], width_of(table->cells->pdata[i]));
    for (guint i = table->has_headings ? 0 : table->columns; i < table->cells->len; i++) {
        const char *cell = table->cells->pdata[i];
        if ((i + 1) % table->columns == 0)
            puts(cell);
        else
            printf("%s%*s", cell, widths[i % table->columns] - width_of(cell) + 2, "");
    }
}

void table_free(Table *table)
{
    g_ptr_array_unref(table->cells);
    g_free(table);
}
