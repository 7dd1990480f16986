#include "core/env-file.h"

static char *summarize(const char *text, gsize length)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) entries = env_file_parse(text, length, &error);
    if (!entries)
        return g_strndup(error->message, strcspn(error->message, ";"));
    GString *summary = g_string_new(NULL);
    for (guint i = 0; i < entries->len; i++) {
        const EnvEntry *entry = entries->pdata[i];
        g_string_append_printf(summary, "%s<%s>", entry->key, entry->value ? entry->value : "?");
    }
    return g_string_free(summary, FALSE);
}

static void test_syntax(void)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"A=1\nB=2", "A<1>B<2>"},
        {"\xef\xbb\xbf"
         "A=1\r\n\r\nB='2'\r\n",
         "A<1>B<2>"},
        {"A=1\rB=2\r", "A<1>B<2>"},
        {"# note\n  export\tA = one two  # why\nexport=3\n", "A<one two>export<3>"},
        {"A=\nB= # none\nC=''\nPASSED_ON\n", "A<>B<>C<>"},
        {"A=\"x # y\" # z\nB='${C} \\n'\nC=`it's`", "A<x # y>B<${C} \\n>C<it's>"},
        {"A=b==\nURL=postgres://u:pa$$@h/db?x=1", "A<b==>URL<postgres://u:pa$$@h/db?x=1>"},
        {"KEY=\"one\r\ntwo\"\nB=2", "KEY<one\ntwo>B<2>"},
        {"A=1\nB=2\nA=3", "B<2>A<3>"},
        {"A=caf\xe9", "A<caf\xe9>"},
        {"A=x#y\nB=${C}\nC=\"a\\\"b\"\nD=$(pass x)\nE=$F", "A<?>B<?>C<?>D<?>E<?>"},
        {"A='1\n2'\nB: hush", "line 3 is not KEY=VALUE"},
        {"A=1\nB=\"hush\nC=2", "line 2 opens a quote that is never closed"},
        {"A=\"x\\", "line 1 opens a quote that is never closed"},
        {"A='x'y", "line 1 goes on after its closing quote"},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *summary = summarize(cases[i][0], strlen(cases[i][0]));
        g_assert_cmpstr(summary, ==, cases[i][1]);
    }
}

static void test_utf16(void)
{
    static const char marked[] = "\xff\xfe"
                                 "A\0=\0\xe9\0\r\0\n\0";
    g_autofree char *read = summarize(marked, sizeof marked - 1);
    g_assert_cmpstr(read, ==, "A<\xc3\xa9>");
    g_autofree char *refused = summarize(marked + 2, sizeof marked - 3);
    g_assert_cmpstr(refused, ==, "it is not text");
}

static void test_quoted_values_mean_themselves(void)
{
    for (const char **value = (const char *[]){"", "a b", "#x", "${A}", "it's", "1\nB=2", NULL};
         *value; value++) {
        g_autofree char *quoted = env_file_quote(*value);
        g_autofree char *line = g_strconcat("A=", quoted, NULL);
        g_autofree char *summary = summarize(line, strlen(line));
        g_autofree char *expected = g_strconcat("A<", *value, ">", NULL);
        g_assert_cmpstr(summary, ==, expected);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/env-file/syntax", test_syntax);
    g_test_add_func("/env-file/utf16", test_utf16);
    g_test_add_func("/env-file/quote", test_quoted_values_mean_themselves);
    return g_test_run();
}
