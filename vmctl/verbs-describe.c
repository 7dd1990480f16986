/* The tables of verbs and settings, as shell completion and the manual's generator read them. */
#include "images/base/image.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <stdio.h>

static const VerbOption json_option = {"json", NULL, "Print JSON"};
static const VerbOption vm_option = {"vm", "NAME", "Act on that VM, not the current folder's"};
static const VerbOption help_option = {"help", NULL, "Show how to use the command"};

/* The arrays borrow their elements. @verb may be NULL. */
static GPtrArray *options_of(const Verb *verb)
{
    GPtrArray *options = g_ptr_array_new();
    for (const VerbOption *own = verb ? verb->options : NULL; own && own->name; own++)
        g_ptr_array_add(options, (gpointer)own);
    if (verb && (verb->flags & VERB_JSON))
        g_ptr_array_add(options, (gpointer)&json_option);
    return options;
}

static GPtrArray *visible_verbs(void)
{
    GPtrArray *verbs = g_ptr_array_new();
    for (const VerbArea *area = verb_areas; area->title; area++) {
        for (const Verb *verb = area->verbs; verb->name; verb++) {
            if (!(verb->flags & VERB_HIDDEN))
                g_ptr_array_add(verbs, (gpointer)verb);
        }
    }
    return verbs;
}

static json_t *describe_verb(const char *area, const Verb *verb)
{
    g_autoptr(GPtrArray) options = options_of(verb);
    json_t *described = json_array();
    for (guint i = 0; i < options->len; i++) {
        const VerbOption *option = options->pdata[i];
        json_array_append_new(described, json_pack("{ss ss? ss}", "name", option->name, "value",
                                                   option->value, "summary", option->summary));
    }
    return json_pack("{ss ss ss ss so}", "area", area, "name", verb->name, "operands",
                     verb->operands, "summary", verb->summary, "options", described);
}

static gboolean run_describe(Invocation *invocation, GError **error)
{
    static const char *const type_names[] = {
        [SETTING_TEXT] = "text",     [SETTING_CHOICE] = "choice", [SETTING_BOOL] = "boolean",
        [SETTING_NUMBER] = "number", [SETTING_SIZE] = "size",     [SETTING_DURATION] = "duration",
        [SETTING_LIST] = "list",
    };
    json_t *verbs = json_array();
    for (const VerbArea *area = verb_areas; area->title; area++) {
        for (const Verb *verb = area->verbs; verb->name; verb++) {
            if (!(verb->flags & VERB_HIDDEN))
                json_array_append_new(verbs, describe_verb(area->title, verb));
        }
    }
    json_t *settings = json_array();
    for (const Setting *row = settings_table; row->name; row++)
        json_array_append_new(settings,
                              json_pack("{ss ss ss? ss ss? sb}", "name", row->name, "type",
                                        type_names[row->type], "default", row->default_text,
                                        "summary", row->summary, "choices", row->choices,
                                        "needs_restart", row->needs_restart));
    json_auto_t *description = json_pack("{so so}", "verbs", verbs, "settings", settings);
    print_json(description);
    return TRUE;
}

/* What has been typed before the word that is being completed. */
typedef struct {
    GString *name; /* the words of the verb so far, each followed by a space */
    const Verb *verb;
    const VerbOption *awaiting; /* the option whose value comes next */
    const char *first_operand;
    int operands;
    gboolean options_ended;
    const char *current;
} Line;

static void offer(const Line *line, const char *word, const char *summary)
{
    if (g_str_has_prefix(word, line->current) && !strpbrk(word, "\t\n"))
        printf("%s\t%s\n", word, summary);
}

static void offer_each(const Line *line, GStrv owned_words)
{
    g_auto(GStrv) words = owned_words;
    for (char **word = words; *word; word++)
        offer(line, *word, "");
}

static GPtrArray *options_on(const Line *line)
{
    GPtrArray *options = options_of(line->verb);
    g_ptr_array_add(options, (gpointer)&vm_option);
    g_ptr_array_add(options, (gpointer)&help_option);
    return options;
}

static void read_option(Line *line, const char *word)
{
    g_autoptr(GPtrArray) options = options_on(line);
    line->options_ended = g_str_equal(word, "--");
    for (guint i = 0; i < options->len; i++) {
        const VerbOption *option = options->pdata[i];
        if (option->value && word[1] == '-' && g_str_equal(word + 2, option->name))
            line->awaiting = option;
    }
}

static void read_word(Line *line, const GPtrArray *verbs, const char *word)
{
    if (line->awaiting) {
        /* bash makes three words of "--vm=NAME". */
        line->awaiting = g_str_equal(word, "=") ? line->awaiting : NULL;
        return;
    }
    if (word[0] == '-' && !line->options_ended) {
        read_option(line, word);
        return;
    }
    g_autofree char *name = g_strconcat(line->name->str, word, NULL);
    g_string_append_printf(line->name, "%s ", word);
    for (guint i = 0; i < verbs->len; i++) {
        if (g_str_equal(((const Verb *)verbs->pdata[i])->name, name)) {
            line->verb = verbs->pdata[i];
            return;
        }
    }
    if (line->verb && line->operands++ == 0)
        line->first_operand = word;
    line->options_ended |= line->verb && (line->verb->flags & VERB_COMMAND);
}

static void offer_verbs(const Line *line, const GPtrArray *verbs)
{
    g_autoptr(GHashTable) offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < verbs->len; i++) {
        const Verb *verb = verbs->pdata[i];
        if (!g_str_has_prefix(verb->name, line->name->str))
            continue;
        const char *rest = verb->name + line->name->len;
        char *word = g_strndup(rest, strcspn(rest, " "));
        if (g_hash_table_add(offered, word))
            offer(line, word, strchr(rest, ' ') ? "" : verb->summary);
    }
}

static void offer_options(const Line *line)
{
    g_autoptr(GPtrArray) options = options_on(line);
    for (guint i = 0; i < options->len; i++) {
        const VerbOption *option = options->pdata[i];
        g_autofree char *word = g_strconcat("--", option->name, NULL);
        offer(line, word, option->summary);
    }
}

static void offer_vms(const Line *line)
{
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++)
        offer(line, vm_name(vms->pdata[i]), "");
}

static void offer_settings(const Line *line)
{
    for (const Setting *row = settings_table; row->name; row++) {
        if (line->operands == 0 && !strchr(row->name, '*'))
            offer(line, row->name, row->summary);
        const char *values = row->type == SETTING_BOOL ? "true, false" : row->choices;
        if (line->operands == 1 && line->verb->most > 1 && values &&
            g_str_equal(line->first_operand, row->name))
            offer_each(line, g_strsplit(values, ", ", -1));
    }
}

/* Prints a candidate, a tab and a summary on each line. If there are none, shells offer files. */
static gboolean run_complete(Invocation *invocation, GError **error)
{
    g_autoptr(GPtrArray) verbs = visible_verbs();
    g_autoptr(GString) name = g_string_new(NULL);
    Line line = {.name = name};
    char **word = invocation->operands;
    for (; word[1]; word++)
        read_word(&line, verbs, *word);
    line.current = line.awaiting && g_str_equal(*word, "=") ? "" : *word;

    if (line.awaiting == &vm_option)
        offer_vms(&line);
    else if (line.awaiting && g_str_equal(line.awaiting->name, "image"))
        offer_each(&line, image_names());
    else if (line.awaiting)
        return TRUE;
    else if (line.current[0] == '-' && !line.options_ended)
        offer_options(&line);
    else if (line.verb && strstr(line.verb->operands, "GROUP.KEY"))
        offer_settings(&line);
    else
        offer_verbs(&line, verbs);
    return TRUE;
}

const Verb verbs_describe[] = {
    {"describe", "", "Print every command and setting as JSON", run_describe, 0, 0, VERB_HIDDEN,
     NULL},
    {"complete", "-- WORD...", "Complete the last word of a command line", run_complete, 1,
     ANY_NUMBER, VERB_HIDDEN | VERB_COMMAND, NULL},
    {0},
};
