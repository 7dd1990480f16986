/* Standard output. Everything that passes through here is sanitized. */
#pragma once

#include "common/json.h"

void print_json(json_t *value);

/* Adds a newline. */
void print_line(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Columns as wide as their cells. */
typedef struct Table Table;

/* @headings ends with NULL. Empty ones leave the heading line out. */
Table *table_new(const char *const *headings);

/* Cells fill each row from the left. table_take() frees @text. */
void table_add(Table *table, const char *text);
void table_take(Table *table, char *text);
void table_print(const Table *table);
void table_free(Table *table);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)
