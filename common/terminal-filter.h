/* Filters a guest's output on its way to the user's terminal.
 *
 * A terminal is a program on the host that obeys what it is sent: it sets the
 * clipboard, writes files, and types answers that the host's shell will read.
 * The filter passes text and a list of sequences that only draw or that choose
 * how keys are reported, and drops all else. The terminal must speak UTF-8.
 */
#pragma once

#include <glib.h>

typedef struct TerminalFilter TerminalFilter;

/* Caller owns the result. Its size is fixed, whatever it is fed. */
TerminalFilter *terminal_filter_new(void);
void terminal_filter_free(TerminalFilter *filter);

/* Appends to @out what may be shown of @bytes. Input may be cut anywhere: an
 * unfinished sequence or character is held back, so @out always ends between
 * two of them and the caller can put text of its own there. */
void terminal_filter_feed(TerminalFilter *filter, const guint8 *bytes, gsize length,
                          GByteArray *out);

/* Appends what undoes the modes that the guest left on; nothing if it left none. */
void terminal_filter_finish(TerminalFilter *filter, GByteArray *out);

/* Whether the terminal was given a reason to send input that nobody typed: a
 * query, or mouse or focus reports. If so, the caller drains the terminal's
 * input after terminal_filter_finish(), before the host's shell reads it. */
gboolean terminal_filter_awaits_reply(TerminalFilter *filter);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TerminalFilter, terminal_filter_free)
