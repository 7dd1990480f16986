#include "core/network.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

enum { STATUS_DENIED = 1, STATUS_ASKS = 2 };

/* Sets *@vm to NULL for --global, and for a folder that has no VM yet. */
static gboolean find_vm_to_read(const Invocation *invocation, Vm **vm, GError **error)
{
    g_autoptr(GError) failure = NULL;
    *vm = invocation_has(invocation, "global") ? NULL : invocation_vm(invocation, &failure);
    if (!failure || (!invocation->target.name && error_is(failure, VMCTL_ERROR_NOT_FOUND)))
        return TRUE;
    g_propagate_error(error, g_steal_pointer(&failure));
    return FALSE;
}

/* The next rule among the operands. Its methods and options may be words of their own. */
static char *take_rule(char ***operands)
{
    char **word = *operands;
    GString *rule = g_string_new(*word++);
    if (*word && rule_word_is_methods(rule->str))
        g_string_append_printf(rule, " %s", *word++);
    for (; *word && rule_word_is_option(*word); word++) {
        g_autofree char *quoted = g_shell_quote(strchr(*word, '=') + 1);
        if (strchr(*word, ' '))
            g_string_append_printf(rule, " %.*s=%s", (int)strcspn(*word, "="), *word, quoted);
        else
            g_string_append_printf(rule, " %s", *word);
    }
    *operands = word;
    return g_string_free(rule, FALSE);
}

static gboolean add_rules(Invocation *invocation, RuleAction action, GError **error)
{
    /* "HOST /path" is a slip, and must not open all of HOST before it fails. */
    for (char **operands = invocation->operands; *operands;) {
        g_autofree char *rule = take_rule(&operands);
        g_autoptr(GPtrArray) parsed = rule_parse(action, rule, error);
        if (!parsed)
            return FALSE;
    }

    gboolean is_global = invocation_has(invocation, "global");
    g_autoptr(Vm) vm = is_global ? NULL : invocation_ensure_vm(invocation, error);
    if (!vm && !is_global)
        return FALSE;
    RuleOptions options = {
        invocation_option(invocation, "for"), invocation_option(invocation, "requests"),
        invocation_option(invocation, "bytes"), invocation_option(invocation, "after"),
        invocation_option(invocation, "ca")};
    for (char **operands = invocation->operands; *operands;) {
        g_autofree char *rule = take_rule(&operands);
        if (!network_add_rule(vm, action, rule, &options, invocation->user, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean run_allow(Invocation *invocation, GError **error)
{
    return add_rules(invocation, RULE_ALLOW, error);
}

static gboolean run_deny(Invocation *invocation, GError **error)
{
    return add_rules(invocation, RULE_DENY, error);
}

static gboolean run_ask(Invocation *invocation, GError **error)
{
    return add_rules(invocation, RULE_ASK, error);
}

static gboolean run_rm(Invocation *invocation, GError **error)
{
    gboolean is_global = invocation_has(invocation, "global");
    g_autoptr(Vm) vm = is_global ? NULL : invocation_vm(invocation, error);
    if (!vm && !is_global)
        return FALSE;
    char **operands = invocation->operands;
    const char *action = NULL;
    if (operands[1] && g_strv_contains((const char *[]){"allow", "ask", "deny", NULL}, *operands))
        action = *operands++;
    while (*operands) {
        g_autofree char *rule = take_rule(&operands);
        if (!network_remove_rule(vm, action, rule, invocation->user, error))
            return FALSE;
    }
    return TRUE;
}

static void print_questions(json_t *questions)
{
    if (!json_array_size(questions)) {
        print_line("Nothing is waiting for an answer.");
        return;
    }
    g_autoptr(Table) table = table_new((const char *[]){"NUMBER", "WAITING", "RULE", NULL});
    gsize i;
    json_t *question;
    json_array_foreach (questions, i, question) {
        table_take(table, g_strdup_printf("%" G_GINT64_FORMAT, json_member_int(question, "id")));
        table_add(table, json_member_string(question, "target"));
        table_add(table, json_member_string(question, "rule"));
    }
    table_print(table);
}

static void print_rules(json_t *report)
{
    const char *profile = json_member_string(report, "profile");
    g_autoptr(Table) table = table_new((const char *[]){"ACTION", "FROM", "RULE", NULL});
    gsize i;
    json_t *entry;
    json_array_foreach (json_object_get(report, "rules"), i, entry) {
        table_add(table, json_member_string(entry, "action"));
        table_add(table, json_member_string(entry, "source"));
        table_take(table,
                   g_strconcat(json_member_string(entry, "rule"),
                               json_member_bool(entry, "expired") ? " (expired)" : "", NULL));
    }
    json_t *registries =
        g_str_equal(profile, "none") ? NULL : json_object_get(report, "registries");
    json_array_foreach (registries, i, entry) {
        table_add(table, "allow");
        table_add(table, "profile");
        table_take(table, g_strconcat("downloads from ", json_member_string(entry, "url"), NULL));
    }
    print_line("Profile: %s", profile);
    table_print(table);
    if (json_array_size(json_object_get(report, "questions"))) {
        print_line("%s", "");
        print_questions(json_object_get(report, "questions"));
    }
}

static void print_sets(json_t *report)
{
    gsize i;
    json_t *set;
    json_array_foreach (json_object_get(report, "sets"), i, set) {
        print_line("@%s: %s", json_member_string(set, "name"), json_member_string(set, "summary"));
        gsize j;
        json_t *rule;
        json_array_foreach (json_object_get(set, "rules"), j, rule)
            print_line("    %s", json_string_value(rule));
    }
}

static gboolean run_ls(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = NULL;
    return find_vm_to_read(invocation, &vm, error) &&
           invocation_report(invocation, network_list(vm, error),
                             invocation_has(invocation, "sets") ? print_sets : print_rules);
}

static void print_decision(json_t *report)
{
    print_line("%s %s: %s", json_member_string(report, "verdict"),
               json_member_string(report, "target"), json_member_string(report, "reason"));
    gsize i;
    json_t *note;
    json_array_foreach (json_object_get(report, "notes"), i, note)
        print_line("  %s", json_string_value(note));
    if (json_member_bool(report, "opened"))
        print_line("  the gateway opens the connection and reads each request");
    if (json_member_string(report, "remedy"))
        print_line("  to allow it: %s", json_member_string(report, "remedy"));
}

static gboolean run_test(Invocation *invocation, GError **error)
{
    char **operands = invocation->operands;
    const char *method = operands[1] ? *operands++ : NULL;
    g_autoptr(Vm) vm = NULL;
    json_t *report =
        find_vm_to_read(invocation, &vm, error) ? network_test(vm, method, *operands, error) : NULL;
    const char *verdict = json_member_string(report, "verdict");
    invocation->status = g_strcmp0(verdict, "deny") == 0  ? STATUS_DENIED
                         : g_strcmp0(verdict, "ask") == 0 ? STATUS_ASKS
                                                          : 0;
    return invocation_report(invocation, report, print_decision);
}

static void print_answer(json_t *question)
{
    print_line("%s %s", json_member_bool(question, "allowed") ? "Allowed" : "Refused",
               json_member_string(question, "target"));
}

static gboolean run_answer(Invocation *invocation, GError **error)
{
    char **operands = invocation->operands;
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    if (!vm || !operands[0])
        return vm && invocation_report(invocation, network_questions(vm, error), print_questions);

    const char *word = operands[1] ? operands[1] : "";
    gboolean allow = g_strv_contains((const char *[]){"yes", "y", "allow", NULL}, word);
    gint64 id;
    if (!g_ascii_string_to_signed(operands[0], 10, 1, G_MAXINT64, &id, NULL) ||
        (!allow && !g_strv_contains((const char *[]){"no", "n", "deny", NULL}, word)))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "an answer is a number and then yes or no; 'vmctl net answer' by itself "
                         "lists the numbers");
    const char *duration = invocation_option(invocation, "for");
    gboolean remember = duration || invocation_has(invocation, "always");
    return invocation_report(
        invocation, network_answer(vm, id, allow, remember, duration, invocation->user, error),
        print_answer);
}

#define GLOBAL_OPTION "global", NULL, "Your own rules, for every VM"
#define FOR_OPTION "for", "TIME", "Let the rule expire, as after 30m or 2h"

static const VerbOption allow_options[] = {
    {GLOBAL_OPTION},
    {FOR_OPTION},
    {"requests", "N/TIME", "At most so many requests, as in 100/1h"},
    {"bytes", "SIZE/TIME", "At most so many bytes, both ways together, as in 50M/1d"},
    {"after", "COMMAND", "Only if this passed in the last 15 minutes, on an unchanged worktree"},
    {"ca", "FILE", "The authority that signs this server's certificate"},
    {0}};
static const VerbOption restrict_options[] = {{GLOBAL_OPTION}, {FOR_OPTION}, {0}};
static const VerbOption global_options[] = {{GLOBAL_OPTION}, {0}};
static const VerbOption ls_options[] = {
    {GLOBAL_OPTION}, {"sets", NULL, "Show the named sets instead"}, {0}};
static const VerbOption answer_options[] = {
    {"always", NULL, "Make a rule of the answer"},
    {"for", "TIME", "Make a rule of the answer that expires"},
    {0}};

const Verb verbs_network[] = {
    {"net allow", "RULE...", "Let the guest reach [METHOD] HOST[:PORT][/PATH], or a @set",
     run_allow, 1, ANY_NUMBER, 0, allow_options},
    {"net deny", "RULE...", "Forbid it, whatever else allows it", run_deny, 1, ANY_NUMBER, 0,
     restrict_options},
    {"net ask", "RULE...", "Hold it until you answer", run_ask, 1, ANY_NUMBER, 0, restrict_options},
    {"net answer", "[NUMBER yes|no]", "Answer what is being held, or list it", run_answer, 0, 2,
     VERB_JSON, answer_options},
    {"net rm", "[allow|ask|deny] RULE...", "Remove rules", run_rm, 1, ANY_NUMBER, 0,
     global_options},
    {"net ls", "", "List the rules in force", run_ls, 0, 0, VERB_JSON, ls_options},
    {"net test", "[METHOD] URL|HOST[:PORT]", "Explain what the rules decide, without any traffic",
     run_test, 1, 2, VERB_JSON | VERB_OWN_STATUS, global_options},
    {0},
};
