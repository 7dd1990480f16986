/* Which escape sequences a guest may send, and how to undo them. Private to terminal-filter.c. */
#pragma once

#include <glib.h>

/* What the guest has changed so far. All zeros is an untouched terminal. */
typedef struct {
    guint64 changed_modes; /* a bit for each row of the table of private modes */
    guint traces;          /* a bit for each other lasting change */
    gboolean on_alternate_screen;
    guint keyboard_depth[2]; /* each screen has a stack of keyboard flags */
    gboolean keyboard_base_changed[2];
    guint title_depth;
    gboolean awaits_reply;
} TerminalPolicy;

/* Each appends the sequence to @out if it is allowed. @body lacks the
 * introducer (ESC, ESC [ or ESC ]) and may be empty. */
void terminal_policy_escape(TerminalPolicy *policy, const char *body, GByteArray *out);
void terminal_policy_csi(TerminalPolicy *policy, const char *body, GByteArray *out);
void terminal_policy_osc(TerminalPolicy *policy, const char *body, const char *terminator,
                         GByteArray *out);
void terminal_policy_shift(TerminalPolicy *policy, gboolean shift_out, GByteArray *out);

/* Appends what puts the terminal back as a shell expects it. */
void terminal_policy_undo(TerminalPolicy *policy, GByteArray *out);
