#include "common/format.h"
#include "core/packages-tokens.h"
#include "core/packages.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <unistd.h>

#define SHOWN_HASH_LENGTH 23

static void print_packages(json_t *list, gboolean names_vms)
{
    if (!json_array_size(list)) {
        print_line("No such package has been fetched.");
        return;
    }
    const char *headings[] = {"VM",      "FROM", "PACKAGE", "VERSION", "AGE",
                              "FETCHED", "HASH", "MALWARE", NULL};
    g_autoptr(Table) table = table_new(headings + !names_vms);
    gsize i;
    json_t *entry;
    json_array_foreach (list, i, entry) {
        if (names_vms)
            table_add(table, json_member_string(entry, "vm"));
        table_add(table, json_member_string(entry, "ecosystem"));
        table_add(table, json_member_string(entry, "name"));
        table_add(table, json_member_string(entry, "version"));
        table_take(table, format_member_age(entry, "published"));
        table_take(table, format_member_age(entry, "fetched"));
        table_take(table, g_strndup(json_member_string(entry, "hash") ?: "-", SHOWN_HASH_LENGTH));
        table_add(table, json_member_string(entry, "malware") ?: "-");
    }
    table_print(table);
}

static void print_of_one_vm(json_t *list)
{
    print_packages(list, FALSE);
}

static void print_of_all_vms(json_t *list)
{
    print_packages(list, TRUE);
}

static void print_held(json_t *list)
{
    if (!json_array_size(list))
        print_line("No release has lately been hidden.");
    gsize i;
    json_t *entry;
    json_array_foreach (list, i, entry) {
        const char *remedy = json_member_string(entry, "remedy");
        print_line("%s%s%s", json_member_string(entry, "reason"), remedy ? "; to allow it: " : "",
                   remedy ?: "");
    }
}

static gboolean run_ls(Invocation *invocation, GError **error)
{
    gboolean is_all = invocation_has(invocation, "all");
    gboolean is_held = invocation_has(invocation, "held");
    if (is_held && (is_all || invocation->operands[0]))
        return error_set(error, VMCTL_ERROR_INVALID, "--held goes alone; leave out the rest");
    g_autoptr(Vm) vm = is_all ? NULL : invocation_vm(invocation, error);
    if (!vm && !is_all)
        return FALSE;
    if (is_held)
        return invocation_report(invocation, packages_held(vm, error), print_held);
    return invocation_report(invocation, packages_list(vm, invocation->operands[0], error),
                             is_all ? print_of_all_vms : print_of_one_vm);
}

static gboolean allow_scripts(Invocation *invocation, Vm *vm, GError **error)
{
    const char *const *packages = (const char *const *)invocation->operands;
    if (!packages_allow_scripts(vm, packages, invocation->user, error))
        return FALSE;
    g_autofree char *cwd = vm ? vm_guest_working_folder(vm, invocation->target.folder) : NULL;
    WireCommand streams = WIRE_COMMAND_INIT;
    streams.cwd = cwd;
    streams.output = STDOUT_FILENO;
    streams.error = STDERR_FILENO;
    return !vm || packages_run_skipped_scripts(vm, packages, &streams, invocation->user, error);
}

static gboolean run_allow(Invocation *invocation, GError **error)
{
    const char *const *operands = (const char *const *)invocation->operands;
    gboolean is_global = invocation_has(invocation, "global");
    gboolean is_lockfile = invocation_has(invocation, "lockfile");
    gboolean is_scripts = invocation_has(invocation, "scripts");
    gboolean is_token = invocation_has(invocation, "token");
    if (is_lockfile + is_scripts + is_token > 1)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "choose one of --lockfile, --scripts and --token");
    if (is_global && (is_lockfile || is_token))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "this is done for one VM at a time; leave out --global");
    if (!is_lockfile && !*operands)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "nothing to allow; give NAME@VERSION, or --lockfile");
    g_autoptr(Vm) vm = is_global ? NULL : invocation_ensure_vm(invocation, error);
    if (!vm && !is_global)
        return FALSE;
    if (is_lockfile)
        return packages_allow_lockfiles(vm, operands, invocation->target.folder, invocation->user,
                                        error);
    if (is_token)
        return packages_grant_tokens(vm, operands, invocation->user, error);
    return is_scripts ? allow_scripts(invocation, vm, error)
                      : packages_allow(vm, operands, invocation->user, error);
}

static void print_update(json_t *report)
{
    gsize i;
    json_t *feed;
    json_array_foreach (json_object_get(report, "feeds"), i, feed)
        print_line("%s: %" G_GINT64_FORMAT " entries", json_member_string(feed, "feed"),
                   json_member_int(feed, "entries"));
    json_t *malware = json_object_get(report, "malware");
    if (!json_array_size(malware))
        return;
    print_line("%s", "");
    print_line("Known malware has been fetched:");
    print_of_all_vms(malware);
}

static gboolean run_update(Invocation *invocation, GError **error)
{
    /* A folder with no VM has the user's settings. */
    gboolean is_named = invocation->target.name != NULL;
    g_autoptr(Vm) vm = invocation_vm(invocation, is_named ? error : NULL);
    return (vm || !is_named) &&
           invocation_report(invocation, packages_update(vm, invocation->user, error),
                             print_update);
}

static const VerbOption ls_options[] = {
    {"all", NULL, "Ask every VM"},
    {"held", NULL, "List instead the releases that were lately hidden from installs"},
    {0}};
static const VerbOption allow_options[] = {
    {"lockfile", NULL, "The young entries of the lockfiles named, or else of those in this folder"},
    {"yes", NULL, "Approve a lockfile's entries without asking"},
    {"scripts", NULL,
     "Let these npm packages run install scripts, and run those that were skipped"},
    {"token", NULL, "Let the VM use your login to these registries, without seeing it"},
    {"global", NULL, "For every VM"},
    {0}};

const Verb verbs_packages[] = {
    {"packages ls", "[NAME[@VERSION]]", "List what the VM has fetched, and which of it is malware",
     run_ls, 0, 1, VERB_JSON, ls_options},
    {"packages allow", "[NAME[@VERSION]|@SCOPE|REGISTRY...]",
     "Let releases in that are younger than packages.min-age", run_allow, 0, ANY_NUMBER, 0,
     allow_options},
    {"packages update", "", "Fetch the malware feed now", run_update, 0, 0, VERB_JSON, NULL},
    {0},
};
