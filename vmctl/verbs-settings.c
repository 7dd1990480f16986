#include "core/config.h"
#include "core/trust.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <stdio.h>

static void print_settings(json_t *settings)
{
    g_autoptr(Table) table = table_new((const char *[]){"SETTING", "FROM", "VALUE", NULL});
    const char *name;
    json_t *entry;
    json_object_foreach (settings, name, entry) {
        table_add(table, name);
        table_add(table, json_member_string(entry, "source"));
        table_add(table, json_member_string(entry, "text"));
    }
    table_print(table);
}

static void print_only_value(json_t *settings)
{
    print_line("%s",
               json_member_string(json_object_iter_value(json_object_iter(settings)), "text"));
}

static gboolean run_config_get(Invocation *invocation, GError **error)
{
    /* A folder with no VM yet has the user's settings. */
    g_autoptr(GError) failure = NULL;
    g_autoptr(Vm) vm =
        invocation_has(invocation, "global") ? NULL : invocation_vm(invocation, &failure);
    if (failure && (invocation->target.name || !error_is(failure, VMCTL_ERROR_NOT_FOUND))) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return FALSE;
    }
    const char *name = invocation->operands[0];
    return invocation_report(invocation, config_get(vm, name, error),
                             name ? print_only_value : print_settings);
}

static gboolean run_config_set(Invocation *invocation, GError **error)
{
    gboolean is_global = invocation_has(invocation, "global");
    g_autoptr(Vm) vm = is_global ? NULL : invocation_ensure_vm(invocation, error);
    return (vm || is_global) && config_set(vm, invocation->operands[0], invocation->operands[1],
                                           invocation->user, error);
}

static void print_difference(json_t *difference)
{
    g_autofree char *lines = trust_format_difference(difference);
    fputs(*lines ? lines : "The project proposes nothing new.\n", stdout);
}

static gboolean run_trust(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    json_auto_t *proposal = vm ? trust_proposal(vm, invocation->target.folder, error) : NULL;
    if (!proposal)
        return FALSE;
    json_auto_t *difference = trust_difference(vm, proposal);
    invocation_report(invocation, json_incref(difference), print_difference);
    if (json_array_size(difference) == 0 ||
        (invocation->wants_json && !invocation_has(invocation, "yes")))
        return TRUE;
    if (!user_confirm(invocation->user, "Put these settings in force?"))
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "nothing was changed; 'vmctl trust --yes' adopts them");
    return trust_adopt(vm, proposal, invocation->user, error);
}

static const VerbOption config_options[] = {{"global", NULL, "Your own settings, for every VM"},
                                            {0}};
static const VerbOption trust_options[] = {{"yes", NULL, "Adopt them without asking"}, {0}};

const Verb verbs_settings[] = {
    {"config get", "[GROUP.KEY]", "Show the settings in force", run_config_get, 0, 1, VERB_JSON,
     config_options},
    {"config set", "GROUP.KEY [VALUE]", "Change a setting, or with no value unset it",
     run_config_set, 1, 2, 0, config_options},
    {"trust", "", "Review and adopt the settings that the project proposes", run_trust, 0, 0,
     VERB_JSON, trust_options},
    {0},
};
