#include "common/terminal-filter.h"

#include <string.h>

#define CSI "\033["
#define OSC "\033]"
#define ST "\033\\"
#define REPLACEMENT "\xef\xbf\xbd"

typedef struct {
    char *shown;
    char *undone;
    gboolean awaits_reply;
} Outcome;

static void outcome_clear(Outcome *outcome)
{
    g_free(outcome->shown);
    g_free(outcome->undone);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Outcome, outcome_clear)

static char *steal_text(GByteArray *bytes)
{
    g_byte_array_append(bytes, (const guint8 *)"", 1);
    return (char *)g_byte_array_free(bytes, FALSE);
}

static Outcome filter_in_chunks(const char *input, gsize chunk)
{
    g_autoptr(TerminalFilter) filter = terminal_filter_new();
    GByteArray *shown = g_byte_array_new();
    GByteArray *undone = g_byte_array_new();
    gsize length = strlen(input);

    for (gsize at = 0; at < length; at += chunk)
        terminal_filter_feed(filter, (const guint8 *)input + at, MIN(chunk, length - at), shown);
    terminal_filter_finish(filter, undone);
    return (Outcome){steal_text(shown), steal_text(undone), terminal_filter_awaits_reply(filter)};
}

/* Also checks that it makes no difference where the input is cut. */
static Outcome filter(const char *input)
{
    Outcome whole = filter_in_chunks(input, strlen(input));
    g_auto(Outcome) bytewise = filter_in_chunks(input, 1);

    g_assert_cmpstr(whole.shown, ==, bytewise.shown);
    g_assert_cmpstr(whole.undone, ==, bytewise.undone);
    return whole;
}

static void test_drawing_passes(void)
{
    static const char *const inputs[] = {
        "plain\ttext\r\n\a\b",
        "na\xc3\xafve \xe2\x94\x80 \xf0\x9f\x98\x80 \xc3\x9d",
        CSI "1;38;2;10;20;30m" CSI "4:3m" CSI "58:2::1:2:3mx" CSI "m",
        CSI "H" CSI "2J" CSI "3J" CSI "12;40H" CSI "K" CSI "3b" CSI "2L" CSI "999C",
        CSI "?1049h" CSI "22;0;0t" CSI "?1h\033=" CSI "?25l" CSI "?25h" CSI "?1l\033>" CSI
            "23;0;0t" CSI "?1049l",
        "\033(0lqk\033(B\033)0\016x\017\0337\033M\0338",
        CSI "?2026h" CSI ">1u" CSI ">4;2m" CSI "5 q" CSI "0 q" CSI ">4m" CSI "<u" CSI "?2026l",
        OSC "8;id=1;https://example.org/a" ST "link" OSC "8;;\a",
    };

    for (gsize i = 0; i < G_N_ELEMENTS(inputs); i++) {
        g_auto(Outcome) outcome = filter(inputs[i]);

        g_assert_cmpstr(outcome.shown, ==, inputs[i]);
        g_assert_cmpstr(outcome.undone, ==, "");
        g_assert_false(outcome.awaits_reply);
    }
}

static void test_acting_on_the_host_is_dropped(void)
{
    static const char *const inputs[] = {
        OSC "52;c;aGk=\a",
        OSC "52;c;?" ST,
        OSC "052;c;aGk=\a",
        OSC "1337;File=name=eA==:aGk=\a",
        OSC "5113;ac=send" ST,
        OSC "7;file:///tmp\a",
        OSC "50;?\a",
        OSC "11;#000000\a",
        OSC "4;1;?;2;red\a",
        OSC "8;;file:///etc/passwd\a",
        OSC "2;?\a",
        OSC "2;a\rb\a",
        OSC "2;a\xc2\x9c\xc2\x9d"
            "52;c;aGk=\a",
        OSC "2;cut short" OSC "52;c;aGk=\a",
        "\033P$qtext" ST,
        "\033P+q6869" ST,
        "\033P1000p" ST,
        "\033Ptmux;\033" OSC "52;c;aGk=\a" ST,
        "\033_Ga=T,t=f;L2V0Yw==" ST,
        "\033^note" ST "\033Xnote" ST "\033kname" ST,
        "\005\030\177\033Z\033%@\033 G",
        CSI "20t" CSI "21t" CSI "8;1;1t" CSI "23;0t",
        CSI "5i" CSI "2h" CSI "12l" CSI "?3h" CSI "?1001h" CSI "1;1;1;1;1T",
        CSI "?31337$p" CSI "1;1;1;1;1;1*y" CSI "0;59;13p",
        CSI "2000000000b" CSI "1?h" CSI "1:2H" CSI "<5u",
    };

    for (gsize i = 0; i < G_N_ELEMENTS(inputs); i++) {
        g_autofree char *input = g_strconcat("<", inputs[i], ">", NULL);
        g_auto(Outcome) outcome = filter(input);

        g_assert_cmpstr(outcome.shown, ==, "<>");
        g_assert_cmpstr(outcome.undone, ==, "");
        g_assert_false(outcome.awaits_reply);
    }
}

static void test_rewriting_and_undoing(void)
{
    static const struct {
        const char *input, *shown, *undone;
    } cases[] = {
        {"\x9bx\xc2\x9bx", REPLACEMENT "x" REPLACEMENT "x", ""},
        {"\xe0\x80\x9bx\xed\xa0\x80", REPLACEMENT "x" REPLACEMENT, ""},
        {"\xe2\x94" CSI "K\xe2", REPLACEMENT CSI "K", REPLACEMENT},
        {"x" OSC "52;c;", "x", ""},
        {CSI "2\n1t" CSI "1\rA", "\n\r" CSI "1A", ""},
        {CSI "?3;2004;1001;1006h", CSI "?2004;1006h", CSI "?1006l" CSI "?2004l"},
        {CSI "?1049h" CSI "?25l" CSI "8m", NULL, CSI "?25h" CSI "?1049l" CSI "0m"},
        {CSI ">1u" CSI "?1049h" CSI ">3u" CSI ">3u", NULL, CSI "<2u" CSI "?1049l" CSI "<1u"},
        {CSI "?47h" CSI "=5u" CSI "?47l", NULL, CSI "?1049h" CSI "=0u" CSI "?1049l"},
        {CSI ">1u" CSI "<9u", CSI ">1u" CSI "<1u", ""},
        {"\033(0\016\033=" CSI "2;5r", NULL, "\033(B\017\033>\0337" CSI "r\0338"},
        {OSC "0;a\a" OSC "2;b" ST, CSI "22;0t" OSC "0;a\a" OSC "2;b" ST, CSI "23;0t"},
        {OSC "8;;http://a/\a", NULL, OSC "8;;" ST},
    };

    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Outcome) outcome = filter(cases[i].input);

        g_assert_cmpstr(outcome.shown, ==,
                        cases[i].shown != NULL ? cases[i].shown : cases[i].input);
        g_assert_cmpstr(outcome.undone, ==, cases[i].undone);
    }
}

static void test_queries_are_noted(void)
{
    static const char *const inputs[] = {
        CSI "6n",  CSI "c",      CSI ">c",        CSI "?u",     CSI "?2026$p",
        CSI "18t", OSC "11;?\a", OSC "4;15;?" ST, CSI "?1004h",
    };

    for (gsize i = 0; i < G_N_ELEMENTS(inputs); i++) {
        g_auto(Outcome) outcome = filter(inputs[i]);

        g_assert_cmpstr(outcome.shown, ==, inputs[i]);
        g_assert_true(outcome.awaits_reply);
    }
}

static void test_long_sequences_are_dropped(void)
{
    g_autofree char *filler = g_strnfill(100000, '0');
    g_autofree char *input =
        g_strconcat(CSI, filler, "ma" OSC "8;;http://", filler, "\ab\033P", filler, ST "c", NULL);
    g_auto(Outcome) outcome = filter(input);

    g_assert_cmpstr(outcome.shown, ==, "abc");
}

/* If dropping could join the pieces around it into a new sequence, a second pass would differ. */
static void test_output_is_a_fixed_point(void)
{
    static const char *const pieces[] = {
        "\033", "[",    "]",    "P",    "\\", "\a", "\030", "\n",   "?",    ">",
        "<",    ";",    "52",   "21",   "8",  "2",  "22",   "1049", "\xc2", "\x9b",
        "\xe2", "\005", "\177", "\016", "t",  "m",  "h",    "u",
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (int round = 0; round < 5000; round++) {
        g_autoptr(GString) input = g_string_new("x");
        g_auto(Outcome) once = {0};
        g_auto(Outcome) twice = {0};

        for (int i = 0; i < 40; i++)
            g_string_append(input, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        once = filter(input->str);
        twice = filter(once.shown);
        g_assert_true(g_utf8_validate(once.shown, -1, NULL));
        g_assert_cmpstr(once.shown, ==, twice.shown);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/terminal-filter/drawing-passes", test_drawing_passes);
    g_test_add_func("/terminal-filter/acting-on-the-host", test_acting_on_the_host_is_dropped);
    g_test_add_func("/terminal-filter/rewriting-and-undoing", test_rewriting_and_undoing);
    g_test_add_func("/terminal-filter/queries", test_queries_are_noted);
    g_test_add_func("/terminal-filter/long-sequences", test_long_sequences_are_dropped);
    g_test_add_func("/terminal-filter/fixed-point", test_output_is_a_fixed_point);
    return g_test_run();
}
