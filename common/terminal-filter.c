/* Cuts a guest's output into text and sequences; terminal-policy.c judges the latter.
 *
 * Terminals disagree on malformed input, so none is passed on: a sequence is
 * held until it is whole, and the terminal sees either all of it or nothing.
 */
#include "common/terminal-filter.h"

#include "common/terminal-policy.h"

#include <string.h>

/* Room for a hyperlink. Longer sequences are dropped. */
#define MAX_SEQUENCE 4096

enum {
    BEL = 0x07,
    SHIFT_OUT = 0x0e,
    SHIFT_IN = 0x0f,
    CANCEL = 0x18,
    SUBSTITUTE = 0x1a,
    ESC = 0x1b,
    DEL = 0x7f,
};

typedef enum {
    IN_TEXT,
    IN_CHARACTER,      /* a UTF-8 character that the end of a chunk cut */
    IN_ESCAPE,         /* after ESC */
    IN_CSI,            /* after ESC [ */
    IN_OSC,            /* after ESC ] */
    IN_OSC_END,        /* after an ESC in an OSC */
    IN_DROPPED_STRING, /* DCS, SOS, PM, APC, or screen's window name */
} State;

struct TerminalFilter {
    TerminalPolicy policy;
    State state;
    gboolean overflowed;
    gsize length;
    char held[MAX_SEQUENCE + 1];
};

TerminalFilter *terminal_filter_new(void)
{
    return g_new0(TerminalFilter, 1);
}

void terminal_filter_free(TerminalFilter *filter)
{
    g_free(filter);
}

static void enter(TerminalFilter *filter, State state)
{
    filter->state = state;
    filter->length = 0;
    filter->overflowed = FALSE;
}

static void hold(TerminalFilter *filter, guint8 byte)
{
    if (filter->length == MAX_SEQUENCE || byte == '\0')
        filter->overflowed = TRUE;
    else
        filter->held[filter->length++] = (char)byte;
}

/* Ends the sequence. Returns its text, valid until the next hold(), or "" if it did not fit. */
static const char *release(TerminalFilter *filter)
{
    filter->held[filter->overflowed ? 0 : filter->length] = '\0';
    enter(filter, IN_TEXT);
    return filter->held;
}

static gboolean is_plain_ascii(guint8 byte)
{
    return (byte >= ' ' && byte < DEL) || (byte >= BEL && byte <= '\r');
}

/* The length of the leading run that needs no thought. */
static gsize measure_text(const guint8 *bytes, gsize length)
{
    gsize at = 0;

    while (at < length) {
        gunichar character;

        if (is_plain_ascii(bytes[at])) {
            at++;
            continue;
        }
        character = g_utf8_get_char_validated((const char *)bytes + at, (gssize)(length - at));
        /* U+0080 to U+009F are the one-character forms of CSI, OSC and the rest. */
        if (character < 0xa0 || character > 0x10ffff)
            break;
        at += (gsize)g_utf8_skip[bytes[at]];
    }
    return at;
}

static void append_replacement(GByteArray *out)
{
    g_byte_array_append(out, (const guint8 *)"\xef\xbf\xbd", 3);
}

/* Control characters act even in the middle of an escape sequence. */
static void take_control(TerminalFilter *filter, guint8 byte, GByteArray *out)
{
    if (byte == ESC)
        enter(filter, IN_ESCAPE);
    else if (byte == CANCEL || byte == SUBSTITUTE)
        enter(filter, IN_TEXT);
    else if (byte == SHIFT_OUT || byte == SHIFT_IN)
        terminal_policy_shift(&filter->policy, byte == SHIFT_OUT, out);
    else if (is_plain_ascii(byte))
        g_byte_array_append(out, &byte, 1);
}

/* Returns FALSE if @byte is not part of the character. */
static gboolean take_character(TerminalFilter *filter, guint8 byte, GByteArray *out)
{
    const guint8 *held = (const guint8 *)filter->held;

    if ((byte & 0xc0) != 0x80) {
        append_replacement(out);
        enter(filter, IN_TEXT);
        return FALSE;
    }
    hold(filter, byte);
    if (filter->length < (gsize)g_utf8_skip[held[0]])
        return TRUE;

    if (measure_text(held, filter->length) == filter->length)
        g_byte_array_append(out, held, (guint)filter->length);
    else
        append_replacement(out);
    enter(filter, IN_TEXT);
    return TRUE;
}

static void take_escape(TerminalFilter *filter, guint8 byte, GByteArray *out)
{
    if (filter->length == 0 && byte == '[')
        enter(filter, IN_CSI);
    else if (filter->length == 0 && byte == ']')
        enter(filter, IN_OSC);
    else if (filter->length == 0 && strchr("PX^_k", byte) != NULL)
        enter(filter, IN_DROPPED_STRING);
    else {
        hold(filter, byte);
        if (byte >= '0')
            terminal_policy_escape(&filter->policy, release(filter), out);
    }
}

static void take_string(TerminalFilter *filter, guint8 byte, GByteArray *out)
{
    if (byte == CANCEL || byte == SUBSTITUTE)
        enter(filter, IN_TEXT);
    else if (filter->state == IN_DROPPED_STRING) {
        if (byte == ESC)
            enter(filter, IN_ESCAPE);
    } else if (byte == ESC)
        filter->state = IN_OSC_END;
    else if (byte == BEL)
        terminal_policy_osc(&filter->policy, release(filter), "\a", out);
    else
        hold(filter, byte);
}

/* Returns FALSE if the state changed and @byte must be taken again. */
static gboolean take(TerminalFilter *filter, guint8 byte, GByteArray *out)
{
    switch (filter->state) {
    case IN_TEXT:
        if (byte <= DEL)
            take_control(filter, byte, out);
        else if (byte >= 0xc2 && byte <= 0xf4) {
            enter(filter, IN_CHARACTER);
            hold(filter, byte);
        } else
            append_replacement(out);
        return TRUE;

    case IN_CHARACTER:
        return take_character(filter, byte, out);

    case IN_ESCAPE:
    case IN_CSI:
        if (byte > DEL) {
            enter(filter, IN_TEXT);
            return FALSE;
        }
        if (byte < ' ' || byte == DEL)
            take_control(filter, byte, out);
        else if (filter->state == IN_ESCAPE)
            take_escape(filter, byte, out);
        else {
            hold(filter, byte);
            if (byte >= '@')
                terminal_policy_csi(&filter->policy, release(filter), out);
        }
        return TRUE;

    case IN_OSC:
    case IN_DROPPED_STRING:
        take_string(filter, byte, out);
        return TRUE;

    case IN_OSC_END:
        if (byte != '\\') {
            enter(filter, IN_ESCAPE);
            return FALSE;
        }
        terminal_policy_osc(&filter->policy, release(filter), "\033\\", out);
        return TRUE;
    }
    g_assert_not_reached();
}

void terminal_filter_feed(TerminalFilter *filter, const guint8 *bytes, gsize length,
                          GByteArray *out)
{
    gsize at = 0;

    while (at < length) {
        gsize run = filter->state == IN_TEXT ? measure_text(bytes + at, length - at) : 0;

        if (run > 0) {
            g_byte_array_append(out, bytes + at, (guint)run);
            at += run;
        } else if (take(filter, bytes[at], out))
            at++;
    }
}

void terminal_filter_finish(TerminalFilter *filter, GByteArray *out)
{
    if (filter->state == IN_CHARACTER)
        append_replacement(out);
    enter(filter, IN_TEXT);
    terminal_policy_undo(&filter->policy, out);
}

gboolean terminal_filter_awaits_reply(TerminalFilter *filter)
{
    return filter->policy.awaits_reply;
}
