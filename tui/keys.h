/* Keys and the mouse, and the hints and help that name them. */
#pragma once

#include "tui/screen.h"

/* What input reads and changes of the dashboard as a whole. */
typedef struct {
    Box list, detail;
    gboolean detail_has_focus, is_filtering;
    void (*open_shell)(const char *id);
    void (*suspend)(void);
    void (*quit)(void);
} Desk;

void keys_handle(Desk *desk, int key);
void keys_draw_hints(const Desk *desk, int y);
