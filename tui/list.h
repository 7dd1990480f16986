/* The list of VMs: its columns, order, filter and selection. */
#pragma once

#include "tui/screen.h"

/* Takes the monitor's latest statuses. Returns how many VMs there are, filtered or not. */
guint list_update(void);
void list_draw(Box box, gboolean has_focus);

/* The status under the cursor, or NULL. Borrowed until the next list_update(). */
json_t *list_selected(void);
void list_select(const char *id);
void list_move(int count);
void list_click(int y, int x);
void list_sort_by_next(void);

/* Borrowed, and there to be edited. */
GString *list_filter(void);

/* "frozen" for a VM that does not answer. */
const char *list_state(json_t *status);

/* For the name of a state, a verdict or an outcome. */
Style list_style_of(const char *word);

/* Cells that the overview shows too. The caller owns them; NULL if there is nothing to say. */
char *list_format_branch(json_t *status);
char *list_format_traffic(json_t *status);
char *list_format_cpu(json_t *status, int bars);
char *list_format_memory(json_t *status, int bars);
