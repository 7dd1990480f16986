/* The pane that shows one tab of the selected VM. */
#pragma once

#include "tui/screen.h"

/* @status may be NULL. */
void detail_draw(Box box, json_t *status, gboolean has_focus);
void detail_refresh(void);

int detail_tab(void);
void detail_show_tab(int index);
void detail_move(int rows);
void detail_click(int y, int x);

/* The {kind, key, value} that is highlighted on the screen, or NULL. Borrowed. */
json_t *detail_item(void);
