#include "vmctl/help.h"

#include <stdio.h>

static void print_entry(const char *usage, const char *summary)
{
    enum { USAGE_WIDTH = 32 };
    if (strlen(usage) > USAGE_WIDTH)
        printf("  %s\n  %*s %s\n", usage, USAGE_WIDTH, "", summary);
    else
        printf("  %-*s %s\n", USAGE_WIDTH, usage, summary);
}

void help_print_all(void)
{
    puts("usage: vmctl [--vm NAME] COMMAND\n\n"
         "Runs commands in a microVM of the current repository's own.");
    const char *title = "";
    for (const VerbArea *area = verb_areas; area->title; area++) {
        if (!g_str_equal(title, area->title))
            printf("\n%s\n", title = area->title);
        for (const Verb *verb = area->verbs; verb->name; verb++) {
            g_autofree char *usage = g_strjoin(" ", verb->name, verb->operands, NULL);
            if (!(verb->flags & VERB_HIDDEN))
                print_entry(usage, verb->summary);
        }
    }
    puts("\n'vmctl COMMAND --help' shows a command's options.");
}

void help_print_verb(const Verb *verb)
{
    printf("usage: vmctl %s [OPTION...] %s\n\n%s.\n\n", verb->name, verb->operands, verb->summary);
    for (const VerbOption *option = verb->options; option && option->name; option++) {
        g_autofree char *usage = g_strconcat("--", option->name, " ", option->value, NULL);
        print_entry(usage, option->summary);
    }
    if (verb->flags & VERB_JSON)
        print_entry("--json", "Print JSON");
    print_entry("--vm NAME", "Act on that VM, not the current folder's");
}
