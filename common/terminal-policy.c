/* The allow-list of escape sequences.
 *
 * A sequence is listed if it draws, if it changes a mode that can be undone, or
 * if it is a query whose answer holds only numbers and the terminal's own words.
 * Names are those of xterm's "Control Sequences".
 */
#include "common/terminal-policy.h"

#include <stdarg.h>
#include <string.h>

#define CSI "\033["

#define MAX_PARAMETERS 32
/* Some terminals loop as many times as a parameter says. */
#define MAX_PARAMETER_VALUE 32767
#define MAX_CSI_LENGTH 200
#define MAX_TITLE_LENGTH 512
/* Deeper pushes would make the terminal forget the entries that the host made. */
#define MAX_STACK_DEPTH 6

typedef enum {
    TRACE_ATTRIBUTES,
    TRACE_CHARSET,
    TRACE_SHIFT,
    TRACE_KEYPAD,
    TRACE_INSERT,
    TRACE_MARGINS,
    TRACE_CURSOR_SHAPE,
    TRACE_OTHER_KEYS,
    TRACE_HYPERLINK,
    TRACE_TITLE,
} Trace;

static const char *const trace_undo[] = {
    [TRACE_ATTRIBUTES] = CSI "0m",
    [TRACE_CHARSET] = "\033(B",
    [TRACE_SHIFT] = "\017",
    [TRACE_KEYPAD] = "\033>",
    [TRACE_INSERT] = CSI "4l",
    /* Setting the margins moves the cursor, hence the save and restore. */
    [TRACE_MARGINS] = "\0337" CSI "r\0338",
    [TRACE_CURSOR_SHAPE] = CSI "0 q",
    [TRACE_OTHER_KEYS] = CSI ">4m",
    [TRACE_HYPERLINK] = "\033]8;;\033\\",
    [TRACE_TITLE] = CSI "23;0t",
};

typedef enum {
    MODE_USUALLY_OFF,
    MODE_USUALLY_ON,
    MODE_REPORTS, /* while on, the terminal sends input that nobody typed */
    MODE_SCREEN,
} ModeKind;

static const struct {
    guint number;
    ModeKind kind;
} private_modes[] = {
    {2026, MODE_USUALLY_OFF}, /* synchronised output */
    {1, MODE_USUALLY_OFF},    /* application cursor keys */
    {5, MODE_USUALLY_OFF},    /* reverse video */
    {6, MODE_USUALLY_OFF},    /* origin */
    {7, MODE_USUALLY_ON},     /* wrap */
    {12, MODE_USUALLY_OFF},   /* blinking cursor */
    {25, MODE_USUALLY_ON},    /* visible cursor */
    {45, MODE_USUALLY_OFF},   /* reverse wrap */
    {66, MODE_USUALLY_OFF},   /* application keypad */
    {69, MODE_USUALLY_OFF},   /* left and right margins */
    {9, MODE_REPORTS},        /* mouse: presses */
    {1000, MODE_REPORTS},     /* mouse: presses and releases */
    {1002, MODE_REPORTS},     /* mouse: drags */
    {1003, MODE_REPORTS},     /* mouse: all motion */
    {1004, MODE_REPORTS},     /* focus */
    {1006, MODE_USUALLY_OFF}, /* mouse encoding: SGR */
    {1007, MODE_USUALLY_OFF}, /* wheel as arrow keys */
    {1015, MODE_USUALLY_OFF}, /* mouse encoding: urxvt */
    {1016, MODE_USUALLY_OFF}, /* mouse encoding: pixels */
    {2004, MODE_USUALLY_OFF}, /* bracketed paste */
    {2027, MODE_USUALLY_OFF}, /* grapheme clusters */
    {2031, MODE_REPORTS},     /* colour scheme changes */
    {2048, MODE_REPORTS},     /* size changes */
    {47, MODE_SCREEN},        {1047, MODE_SCREEN}, {1049, MODE_SCREEN},
};
G_STATIC_ASSERT(G_N_ELEMENTS(private_modes) <= 64);

static const char *const csi_queries[] = {
    "c",   "0c",  ">c",  ">0c",   /* device attributes */
    "5n",  "6n",  "?6n", "?996n", /* status, cursor position, colour scheme */
    ">q",  ">0q",                 /* the terminal's name */
    "14t", "16t", "18t",          /* sizes */
    "?u",                         /* keyboard flags */
    NULL,
};

typedef struct {
    char form[4]; /* the sequence less its parameters, such as "?h" or " q" */
    guint values[MAX_PARAMETERS];
    guint count;
    gboolean has_colon;
} Csi;

static void append(GByteArray *out, const char *text)
{
    g_byte_array_append(out, (const guint8 *)text, (guint)strlen(text));
}

G_GNUC_PRINTF(2, 3)
static void append_printf(GByteArray *out, const char *format, ...)
{
    g_autofree char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    append(out, text);
}

/* Returns TRUE, to be used as a verdict. */
static gboolean set_trace(TerminalPolicy *policy, Trace trace, gboolean left)
{
    if (left)
        policy->traces |= 1U << trace;
    else
        policy->traces &= ~(1U << trace);
    return TRUE;
}

static gboolean allow_query(TerminalPolicy *policy)
{
    policy->awaits_reply = TRUE;
    return TRUE;
}

void terminal_policy_shift(TerminalPolicy *policy, gboolean shift_out, GByteArray *out)
{
    set_trace(policy, TRACE_SHIFT, shift_out);
    append(out, shift_out ? "\016" : "\017");
}

void terminal_policy_escape(TerminalPolicy *policy, const char *body, GByteArray *out)
{
    static const char *const drawing[] = {"7", "8", "D", "E", "H", "M", "c", ")0", ")B", NULL};

    if (g_str_equal(body, "=") || g_str_equal(body, ">"))
        set_trace(policy, TRACE_KEYPAD, body[0] == '=');
    else if (g_str_equal(body, "(0") || g_str_equal(body, "(B"))
        set_trace(policy, TRACE_CHARSET, body[1] == '0');
    else if (!g_strv_contains(drawing, body))
        return;
    append(out, "\033");
    append(out, body);
}

static gboolean parse_csi(const char *body, Csi *csi)
{
    const char *at = body;
    gsize marker_length = 0;

    if (*at == '\0' || strlen(body) > MAX_CSI_LENGTH)
        return FALSE;
    if (*at >= '<' && *at <= '?')
        csi->form[marker_length++] = *at++;

    for (; *at >= '0' && *at <= ';'; at++) {
        csi->count = MAX(csi->count, 1);
        if (g_ascii_isdigit(*at)) {
            guint *value = &csi->values[csi->count - 1];

            *value = *value * 10 + (guint)(*at - '0');
            if (*value > MAX_PARAMETER_VALUE)
                return FALSE;
        } else if (csi->count++ == MAX_PARAMETERS)
            return FALSE;
        csi->has_colon |= *at == ':';
    }

    /* What remains is a final byte, perhaps after one intermediate byte. */
    if (strlen(at) > 2 || (at[1] != '\0' && at[0] >= '0'))
        return FALSE;
    g_strlcpy(csi->form + marker_length, at, sizeof csi->form - marker_length);
    return !csi->has_colon || g_str_equal(csi->form, "m");
}

static int find_private_mode(guint number)
{
    for (guint row = 0; row < G_N_ELEMENTS(private_modes); row++)
        if (private_modes[row].number == number)
            return (int)row;
    return -1;
}

/* One sequence may name several modes; those that are allowed are kept. */
static void set_private_modes(TerminalPolicy *policy, const Csi *csi, gboolean on, GByteArray *out)
{
    gboolean any = FALSE;

    for (guint i = 0; i < csi->count; i++) {
        int row = find_private_mode(csi->values[i]);
        ModeKind kind;

        if (row < 0)
            continue;
        kind = private_modes[row].kind;
        if (on == (kind == MODE_USUALLY_ON))
            policy->changed_modes &= ~(G_GUINT64_CONSTANT(1) << row);
        else
            policy->changed_modes |= G_GUINT64_CONSTANT(1) << row;
        if (kind == MODE_SCREEN)
            policy->on_alternate_screen = on;
        if (kind == MODE_REPORTS && on)
            policy->awaits_reply = TRUE;
        append_printf(out, "%s%u", any ? ";" : CSI "?", csi->values[i]);
        any = TRUE;
    }
    if (any)
        append(out, on ? "h" : "l");
}

static gboolean push(guint *depth)
{
    if (*depth == MAX_STACK_DEPTH)
        return FALSE;
    ++*depth;
    return TRUE;
}

/* The guest pops only what it pushed. Returns how many entries that is. */
static guint pop(guint *depth, guint wanted)
{
    guint count = MIN(*depth, MAX(wanted, 1));

    *depth -= count;
    return count;
}

/* Kitty's keyboard protocol. */
static gboolean judge_keyboard(TerminalPolicy *policy, const Csi *csi, GByteArray *out)
{
    int screen = policy->on_alternate_screen ? 1 : 0;
    guint *depth = &policy->keyboard_depth[screen];
    guint popped;

    if (csi->form[0] == '>')
        return push(depth);
    if (csi->form[0] == '=') {
        policy->keyboard_base_changed[screen] |= *depth == 0;
        return TRUE;
    }
    popped = pop(depth, csi->values[0]);
    if (popped > 0 && popped < csi->values[0]) {
        append_printf(out, CSI "<%uu", popped);
        return FALSE;
    }
    return popped > 0;
}

/* Keeps the host's title at the bottom of the terminal's stack of titles. */
static void save_host_title(TerminalPolicy *policy, GByteArray *out)
{
    if ((policy->traces & (1U << TRACE_TITLE)) != 0 || policy->title_depth > 0)
        return;
    append(out, CSI "22;0t");
    set_trace(policy, TRACE_TITLE, TRUE);
}

static gboolean judge_plain_csi(TerminalPolicy *policy, const Csi *csi)
{
    guint first = csi->values[0];

    switch (csi->form[0]) {
    case 'm':
        return set_trace(policy, TRACE_ATTRIBUTES, csi->count > 1 || first != 0);
    case 'r':
        return csi->count <= 2 && set_trace(policy, TRACE_MARGINS, csi->count > 0);
    case 'h':
    case 'l':
        return csi->count == 1 && first == 4 &&
               set_trace(policy, TRACE_INSERT, csi->form[0] == 'h');
    case 't':
        return (first == 22 && push(&policy->title_depth)) ||
               (first == 23 && pop(&policy->title_depth, 1) > 0);
    case 'H':
    case 'f':
    case 's':
        return csi->count <= 2;
    default:
        /* With more parameters some mean other things: "T" starts mouse tracking. */
        return csi->count <= 1 && strchr("@ABCDEFGIJKLMPSTXZ`abdegu", csi->form[0]) != NULL;
    }
}

static gboolean judge_csi(TerminalPolicy *policy, const Csi *csi, GByteArray *out)
{
    const char *form = csi->form;

    if (form[1] == '\0')
        return judge_plain_csi(policy, csi);
    if (g_str_equal(form, "?h") || g_str_equal(form, "?l")) {
        set_private_modes(policy, csi, form[1] == 'h', out);
        return FALSE;
    }
    if (g_str_equal(form, ">u") || g_str_equal(form, "<u") || g_str_equal(form, "=u"))
        return judge_keyboard(policy, csi, out);
    if (g_str_equal(form, ">m"))
        return csi->values[0] == 4 && csi->count <= 2 &&
               set_trace(policy, TRACE_OTHER_KEYS, csi->values[1] != 0);
    if (g_str_equal(form, " q"))
        return set_trace(policy, TRACE_CURSOR_SHAPE, csi->values[0] != 0);
    /* The answer repeats the number, so it must be one of ours. */
    if (g_str_equal(form, "?$p"))
        return csi->count == 1 && find_private_mode(csi->values[0]) >= 0 && allow_query(policy);
    return g_str_equal(form, "!p");
}

void terminal_policy_csi(TerminalPolicy *policy, const char *body, GByteArray *out)
{
    Csi csi = {0};

    if (!parse_csi(body, &csi))
        return;
    if (judge_csi(policy, &csi, out) ||
        (g_strv_contains(csi_queries, body) && allow_query(policy))) {
        append(out, CSI);
        append(out, body);
    }
}

static gboolean is_printable(const char *text)
{
    if (!g_utf8_validate(text, -1, NULL))
        return FALSE;
    for (const char *at = text; *at != '\0'; at = g_utf8_next_char(at))
        if (g_unichar_iscntrl(g_utf8_get_char(at)))
            return FALSE;
    return TRUE;
}

/* Colours may be asked for but not set, so the guest cannot choose the answer. */
static gboolean is_colour_query(const char *body)
{
    static const char *const special[] = {"10;?", "11;?", "12;?", NULL};
    gsize digits;

    if (!g_str_has_prefix(body, "4;"))
        return g_strv_contains(special, body);
    digits = strspn(body + 2, "0123456789");
    return digits >= 1 && digits <= 3 && g_str_equal(body + 2 + digits, ";?");
}

/* Other schemes make a click open a host file or start a host program. */
static gboolean judge_hyperlink(TerminalPolicy *policy, const char *arguments)
{
    const char *separator = strchr(arguments, ';');
    const char *uri;

    if (separator == NULL || !g_str_is_ascii(arguments))
        return FALSE;
    uri = separator + 1;
    if (*uri != '\0' && !g_str_has_prefix(uri, "https://") && !g_str_has_prefix(uri, "http://"))
        return FALSE;
    return set_trace(policy, TRACE_HYPERLINK, *uri != '\0');
}

void terminal_policy_osc(TerminalPolicy *policy, const char *body, const char *terminator,
                         GByteArray *out)
{
    if (!is_printable(body))
        return;

    if (body[0] >= '0' && body[0] <= '2' && body[1] == ';') {
        /* Some terminals take a title of "?" as a request to report it. */
        if (strlen(body) > MAX_TITLE_LENGTH || body[2] == '?')
            return;
        save_host_title(policy, out);
    } else if (is_colour_query(body))
        allow_query(policy);
    else if (!g_str_has_prefix(body, "8;") || !judge_hyperlink(policy, body + 2))
        return;
    append_printf(out, "\033]%s%s", body, terminator);
}

static void undo_keyboard(const TerminalPolicy *policy, int screen, GByteArray *out)
{
    if (policy->keyboard_depth[screen] > 0)
        append_printf(out, CSI "<%uu", policy->keyboard_depth[screen]);
    if (policy->keyboard_base_changed[screen])
        append(out, CSI "=0u");
}

void terminal_policy_undo(TerminalPolicy *policy, GByteArray *out)
{
    if (policy->on_alternate_screen)
        undo_keyboard(policy, 1, out);
    else if (policy->keyboard_depth[1] > 0 || policy->keyboard_base_changed[1]) {
        append(out, CSI "?1049h");
        undo_keyboard(policy, 1, out);
        append(out, CSI "?1049l");
    }

    /* Leaving the alternate screen restores saved attributes, so it comes before the traces. */
    for (guint row = 0; row < G_N_ELEMENTS(private_modes); row++)
        if ((policy->changed_modes >> row & 1) != 0)
            append_printf(out, CSI "?%u%c", private_modes[row].number,
                          private_modes[row].kind == MODE_USUALLY_ON ? 'h' : 'l');
    undo_keyboard(policy, 0, out);

    for (guint i = 0; i < policy->title_depth; i++)
        append(out, trace_undo[TRACE_TITLE]);
    for (guint trace = 0; trace < G_N_ELEMENTS(trace_undo); trace++)
        if ((policy->traces >> trace & 1) != 0)
            append(out, trace_undo[trace]);

    *policy = (TerminalPolicy){.awaits_reply = policy->awaits_reply};
}
