#include "core/check.h"
#include "core/vm-status.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <stdio.h>

static void print_table(json_t *report)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"GROUP", "PROBE", "RESULT", "DETAIL", NULL});
    json_auto_t *remedies = json_object();
    gsize index;
    json_t *probe;
    json_array_foreach (json_object_get(report, "probes"), index, probe) {
        const char *outcome = json_member_string(probe, "outcome");
        const char *remedy = json_member_string(probe, "remedy");
        table_add(table, json_member_string(probe, "group"));
        table_add(table, json_member_string(probe, "name"));
        table_take(table, remedy ? g_ascii_strup(outcome, -1) : g_strdup(outcome));
        table_add(table, json_member_string(probe, "detail"));
        if (remedy && !json_object_get(remedies, remedy))
            json_object_set(remedies, remedy, json_object_get(probe, "name"));
    }
    table_print(table);
    print_line("%s", "");
    print_line("Result: %s.", json_member_string(report, "result"));
    const char *remedy;
    json_object_foreach (remedies, remedy, probe)
        print_line("For \"%s\" and the like: %s.", json_string_value(probe), remedy);
}

static void print_junit(json_t *report)
{
    json_t *probes = json_object_get(report, "probes");
    printf("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"containment\" "
           "tests=\"%zu\">\n",
           json_array_size(probes));
    gsize index;
    json_t *probe;
    json_array_foreach (probes, index, probe) {
        const char *outcome = json_member_string(probe, "outcome");
        const char *element = g_str_equal(outcome, "breach") ? "failure"
                              : g_str_equal(outcome, "open") ? "skipped"
                                                             : "error";
        const char *remedy = json_member_string(probe, "remedy");
        g_autofree char *head = g_markup_printf_escaped("  <testcase classname=\"%s\" name=\"%s\">",
                                                        json_member_string(probe, "group"),
                                                        json_member_string(probe, "name"));
        g_autofree char *body = g_markup_printf_escaped("<%s message=\"%s\">%s</%s>", element,
                                                        json_member_string(probe, "detail"),
                                                        remedy ? remedy : "", element);
        printf("%s%s</testcase>\n", head, g_str_equal(outcome, "pass") ? "" : body);
    }
    puts("</testsuite>");
}

static gboolean run_check(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    if (!vm || (invocation_has(invocation, "if-running") && !vm_is_running(vm)))
        return vm != NULL;
    json_t *report = check_run(vm, invocation->user, error);
    const char *result = json_member_string(report, "result");
    invocation->status = g_strcmp0(result, "pass") == 0     ? 0
                         : g_strcmp0(result, "breach") == 0 ? 1
                                                            : 2;
    return invocation_report(invocation, report,
                             invocation_has(invocation, "junit") ? print_junit : print_table);
}

static const VerbOption check_options[] = {
    {"junit", NULL, "Print JUnit XML"},
    {"if-running", NULL, "Do nothing if the VM is stopped, paused or hibernated"},
    {0},
};

const Verb verbs_check[] = {
    {"check", "", "Prove the boundary from inside; exit with 1 for a breach, 2 if inconclusive",
     run_check, 0, 0, VERB_JSON | VERB_OWN_STATUS, check_options},
    {0},
};
