#include "common/text.h"
#include "core/doctor.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <stdio.h>

static void print_findings(json_t *findings)
{
    g_autoptr(Table) table = table_new((const char *[]){"CHECK", "RESULT", "DETAIL", NULL});
    gsize index;
    json_t *finding;
    json_array_foreach (findings, index, finding) {
        for (const char **key = (const char *[]){"name", "result", "detail", NULL}; *key; key++)
            table_add(table, json_member_string(finding, *key));
    }
    table_print(table);

    /* Not indented, so that a remedy can be pasted into a shell. */
    json_array_foreach (findings, index, finding) {
        const char *remedy = json_member_string(finding, "remedy");
        g_autofree char *shown = remedy ? text_sanitize_lines(remedy, strlen(remedy)) : NULL;
        if (shown)
            printf("\nTo fix %s:\n%s\n", json_member_string(finding, "name"), shown);
    }
}

static gboolean run_doctor(Invocation *invocation, GError **error)
{
    json_t *findings = doctor_examine();
    invocation->status = doctor_found_failure(findings);
    return invocation_report(invocation, findings, print_findings);
}

static gboolean run_apparmor_profile(Invocation *invocation, GError **error)
{
    g_autofree char *profile = doctor_apparmor_profile(invocation->operands[0]);
    fputs(profile, stdout);
    return TRUE;
}

const Verb verbs_doctor[] = {
    {"doctor", "", "Try what vmctl needs of this host, and say how to fix it", run_doctor, 0, 0,
     VERB_JSON, NULL},
    {"apparmor-profile", "PROGRAM", "Print the profile that 'make install' installs",
     run_apparmor_profile, 1, 1, VERB_HIDDEN, NULL},
    {0},
};
