#include "vmctl/verb.h"

#include "vmctl/print.h"

#include <getopt.h>

static const VerbOption common_options[] = {
    {"vm", "NAME", NULL},
    {"help", NULL, NULL},
    {"version", NULL, NULL},
    {0},
};

static const VerbOption json_option[] = {{"json", NULL, NULL}, {0}};

const char *invocation_option(const Invocation *invocation, const char *name)
{
    return g_hash_table_lookup(invocation->options, name);
}

gboolean invocation_has(const Invocation *invocation, const char *name)
{
    return invocation_option(invocation, name) != NULL;
}

GStrv invocation_values(const Invocation *invocation, const char *name)
{
    g_autoptr(GStrvBuilder) values = g_strv_builder_new();
    for (guint i = 0; i < invocation->given->len; i += 2) {
        if (g_str_equal(invocation->given->pdata[i], name))
            g_strv_builder_add(values, invocation->given->pdata[i + 1]);
    }
    return g_strv_builder_end(values);
}

Vm *invocation_vm(const Invocation *invocation, GError **error)
{
    return vm_find(&invocation->target, error);
}

Vm *invocation_ensure_vm(const Invocation *invocation, GError **error)
{
    return vm_ensure(&invocation->target, invocation->user, error);
}

gboolean invocation_report(const Invocation *invocation, json_t *report, void (*print)(json_t *))
{
    json_auto_t *owned = report;
    if (owned)
        (invocation->wants_json ? print_json : print)(owned);
    return owned != NULL;
}

static void add_options(GArray *known, const VerbOption *options)
{
    for (; options && options->name; options++) {
        struct option option = {options->name, options->value ? required_argument : no_argument,
                                NULL, 0};
        g_array_append_val(known, option);
    }
}

/* Leaves *@argv at the operands. */
static gboolean parse_options(Invocation *invocation, int *argc, char ***argv, GError **error)
{
    const Verb *verb = invocation->verb;
    g_autoptr(GArray) known = g_array_new(TRUE, TRUE, sizeof(struct option));
    add_options(known, common_options);
    add_options(known, verb ? verb->options : NULL);
    add_options(known, !verb || (verb->flags & VERB_JSON) ? json_option : NULL);
    const struct option *options = (struct option *)known->data;

    /* A short option is the first letter of one of the verb's own. */
    g_autoptr(GString) letters = g_string_new(!verb || (verb->flags & VERB_COMMAND) ? "+:h" : ":h");
    for (const VerbOption *own = verb ? verb->options : NULL; own && own->name; own++) {
        if (!strchr(letters->str, own->name[0]))
            g_string_append_printf(letters, "%c%s", own->name[0], own->value ? ":" : "");
    }

    optind = 0;
    for (int index = 0, found;
         (found = getopt_long(*argc, *argv, letters->str, options, &index)) != -1;) {
        if (found == '?' || found == ':')
            return error_set(error, VMCTL_ERROR_INVALID, "'%s' %s; see 'vmctl %s%s--help'",
                             (*argv)[MAX(optind, 2) - 1],
                             found == ':' ? "needs a value" : "is not an option here",
                             verb ? verb->name : "", verb ? " " : "");
        for (int i = (int)known->len; found && i-- > 1;)
            index =
                options[i].name[0] == found && !g_str_equal(options[i].name, "version") ? i : index;
        g_hash_table_insert(invocation->options, (char *)options[index].name, optarg ? optarg : "");
        g_ptr_array_add(invocation->given, (char *)options[index].name);
        g_ptr_array_add(invocation->given, optarg ? optarg : "");
    }
    *argc -= optind;
    *argv += optind;
    return TRUE;
}

static const Verb *find_verb(char **words, GError **error)
{
    g_autofree char *group = g_strconcat(words[0], " ", NULL);
    g_autofree char *pair = g_strconcat(group, words[1], NULL);
    g_autoptr(GString) members = g_string_new(NULL);
    const Verb *single = NULL;
    for (const VerbArea *area = verb_areas; area->title; area++) {
        for (const Verb *verb = area->verbs; verb->name; verb++) {
            if (g_str_equal(verb->name, pair))
                return verb;
            if (g_str_equal(verb->name, words[0]) && !strchr(words[0], ' '))
                single = verb;
            if (g_str_has_prefix(verb->name, group))
                g_string_append_printf(members, "%s%s", members->len ? ", " : "",
                                       verb->name + strlen(group));
        }
    }
    if (!single && members->len)
        error_set(error, VMCTL_ERROR_INVALID, "'%s' must be followed by one of: %s", words[0],
                  members->str);
    else if (!single)
        error_set(error, VMCTL_ERROR_INVALID, "there is no command '%s'; see 'vmctl --help'",
                  words[0]);
    return single;
}

static gboolean parse_verb(Invocation *invocation, int argc, char **argv, GError **error)
{
    const Verb *verb = invocation->verb = find_verb(argv, error);
    if (!verb)
        return FALSE;
    /* getopt passes over the first word, which is the verb's last. */
    if (strchr(verb->name, ' ')) {
        argc--;
        argv++;
    }
    if (!parse_options(invocation, &argc, &argv, error))
        return FALSE;
    invocation->operands = argv;
    return (argc >= verb->least && argc <= verb->most) || invocation_has(invocation, "help") ||
           error_set(error, VMCTL_ERROR_INVALID, "usage: vmctl %s %s", verb->name, verb->operands);
}

gboolean invocation_parse(Invocation *invocation, int argc, char **argv, GError **error)
{
    invocation->options = g_hash_table_new(g_str_hash, g_str_equal);
    invocation->given = g_ptr_array_new();
    if (!parse_options(invocation, &argc, &argv, error))
        return FALSE;
    if (argc > 0 && g_str_equal(argv[0], "help")) {
        g_hash_table_insert(invocation->options, "help", "");
        argc--;
        argv++;
    }
    if (argc > 0 && !parse_verb(invocation, argc, argv, error))
        return FALSE;
    invocation->target.name = invocation_option(invocation, "vm");
    invocation->wants_json = invocation_has(invocation, "json");
    return TRUE;
}
