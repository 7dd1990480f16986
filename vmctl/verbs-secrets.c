#include "common/format.h"
#include "common/text.h"
#include "core/env-file.h"
#include "core/env-import.h"
#include "core/github.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <signal.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

static struct termios echoing_modes;

static void restore_echo_and_die(int signal_number)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &echoing_modes);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

/* NULL at the end of the input. */
static char *prompt(const char *question)
{
    g_autofree char *safe = text_sanitize(question);
    fputs(safe, stderr);
    g_autofree char *line = NULL;
    return getline(&line, &(size_t){0}, stdin) > 0 ? g_strdup(g_strstrip(line)) : NULL;
}

static char *prompt_unseen(const char *name)
{
    struct termios silent = echoing_modes;
    silent.c_lflag = (silent.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    signal(SIGINT, restore_echo_and_die);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &silent);
    g_autofree char *question = g_strdup_printf("Value of %s (not shown): ", name);
    char *value = prompt(question);
    /* Flushing keeps the rest of a pasted text from the user's shell. */
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &echoing_modes);
    return value ? value : g_strdup("");
}

static char *read_value(const char *name)
{
    if (tcgetattr(STDIN_FILENO, &echoing_modes) == 0)
        return prompt_unseen(name);
    char *value = g_malloc0(2 * SECRET_VALUE_LIMIT + 1);
    /* A NUL must not pass for the end. As any control character, it is refused later. */
    for (gsize i = fread(value, 1, 2 * SECRET_VALUE_LIMIT, stdin); i-- > 0;)
        value[i] = (char)(value[i] ? value[i] : '\a');
    return value;
}

static gboolean parse_source(const Invocation *invocation, SecretSource *source, GError **error)
{
    const char *refresh = invocation_option(invocation, "refresh");
    *source = (SecretSource){.command = invocation_option(invocation, "command")};
    if (refresh && !text_parse_duration(refresh, &source->refresh_seconds, error))
        return FALSE;
    return !refresh || (source->command && source->refresh_seconds > 0) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "--refresh says how often --command is run; give both, and a time above 0");
}

static gboolean run_secret_set(Invocation *invocation, GError **error)
{
    SecretSource source;
    g_autoptr(Vm) vm =
        parse_source(invocation, &source, error) ? invocation_ensure_vm(invocation, error) : NULL;
    if (!vm)
        return FALSE;
    const char *name = invocation->operands[0];
    g_autofree char *value = source.command ? NULL : read_value(name);
    source.value = value;
    g_auto(GStrv) hosts = invocation_values(invocation, "host");
    return secret_set(vm, name, &source, (const char *const *)hosts, invocation->user, error);
}

static gboolean run_secret_github(Invocation *invocation, GError **error)
{
    SecretSource source;
    g_autoptr(Vm) vm =
        parse_source(invocation, &source, error) ? invocation_ensure_vm(invocation, error) : NULL;
    g_autofree char *value =
        vm && invocation_has(invocation, "stdin") ? read_value(GITHUB_SECRET) : NULL;
    source.value = value;
    return vm && github_grant(vm, (const char *const *)invocation->operands, &source,
                              invocation->user, error);
}

static gboolean run_secret_rm(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && secret_remove(vm, invocation->operands[0], error);
}

static char *format_source(json_t *secret)
{
    g_autofree char *command = json_member_dup_bytes(secret, "command");
    g_autofree char *failure = json_member_dup_bytes(secret, "failure");
    g_autofree char *period = text_format_duration(json_member_int(secret, "refresh"));
    if (failure || !command)
        return g_strdup(failure ? failure : "stored");
    return g_strdup_printf("every %s: %s", period, command);
}

static void print_secrets(json_t *secrets)
{
    g_autoptr(Table) table = table_new((const char *[]){"NAME", "AGE", "SENT TO", "VALUE", NULL});
    gsize index;
    json_t *secret;
    json_array_foreach (secrets, index, secret) {
        g_auto(GStrv) places = json_dup_bytes_array(json_object_get(secret, "repositories")
                                                        ?: json_object_get(secret, "hosts"));
        table_add(table, json_member_string(secret, "name"));
        table_take(table, format_member_age(secret, "changed"));
        table_take(table, g_strjoinv(", ", places));
        table_take(table, format_source(secret));
    }
    table_print(table);
}

static gboolean run_secret_ls(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, secrets_list(vm, error), print_secrets);
}

/* The choice for @key as env_import() takes it, "" to leave it out, or NULL to give up. */
static char *ask_choice(const char *key)
{
    for (;;) {
        g_autofree char *question = g_strconcat(key, ": ", NULL);
        g_autofree char *answer = prompt(question);
        if (!answer || !*answer)
            return g_strdup(answer);
        if (g_ascii_strcasecmp(answer, "copy") == 0 || g_ascii_strcasecmp(answer, "c") == 0)
            return g_strdup(key);
        if (*answer == '@' || *answer == '=')
            return g_strconcat(key, answer, NULL);
    }
}

static GStrv ask_choices(const char *path, GError **error)
{
    g_autoptr(GPtrArray) entries = env_file_read(path, error);
    if (!entries)
        return NULL;
    fputs("For each key, type @HOST for a secret that is sent only there, 'copy', =VALUE for\n"
          "another value, or nothing to leave it out.\n",
          stderr);
    g_autoptr(GStrvBuilder) choices = g_strv_builder_new();
    for (guint i = 0; i < entries->len; i++) {
        g_autofree char *choice = ask_choice(((EnvEntry *)entries->pdata[i])->key);
        if (!choice) {
            error_set(error, VMCTL_ERROR_REFUSED, "nothing was imported");
            return NULL;
        }
        if (*choice)
            g_strv_builder_add(choices, choice);
    }
    return g_strv_builder_end(choices);
}

static void print_import(json_t *report)
{
    g_autoptr(Table) table = table_new((const char *[]){"KEY", "IN THE GUEST'S FILE", NULL});
    const char *key;
    json_t *outcome;
    json_object_foreach (json_object_get(report, "keys"), key, outcome) {
        table_add(table, key);
        table_add(table, json_string_value(outcome));
    }
    table_print(table);
}

static gboolean run_secret_import(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    if (!vm)
        return FALSE;
    const char *path = invocation->operands[0];
    gboolean asks = !invocation->operands[1] && isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
    g_auto(GStrv) choices = asks ? ask_choices(path, error) : g_strdupv(invocation->operands + 1);
    if (choices && !asks && !*choices)
        user_notice(invocation->user,
                    "keys are left out unless named after the file: KEY, KEY@HOST or KEY=VALUE");
    return choices && invocation_report(invocation,
                                        env_import(vm, path, (const char *const *)choices,
                                                   invocation->user, error),
                                        print_import);
}

static const char command_summary[] = "Take the value from this command of the host's";
static const char refresh_summary[] = "Run the command again this often; 10m unless given";

static const VerbOption set_options[] = {
    {"host", "HOST", "Where it may be sent, written as a network rule; may be repeated"},
    {"command", "COMMAND", command_summary},
    {"refresh", "TIME", refresh_summary},
    {0},
};

static const VerbOption github_options[] = {
    {"stdin", NULL, "Read a token from standard input, instead of asking gh or git"},
    {"command", "COMMAND", command_summary},
    {"refresh", "TIME", refresh_summary},
    {0},
};

const Verb verbs_secrets[] = {
    {"secret set", "NAME", "Give the guest a placeholder for the value on standard input",
     run_secret_set, 1, 1, 0, set_options},
    {"secret rm", "NAME", "Forget a secret", run_secret_rm, 1, 1, 0, NULL},
    {"secret ls", "", "Show the secrets, without their values", run_secret_ls, 0, 0, VERB_JSON,
     NULL},
    {"secret import", "FILE [KEY | KEY@HOST | KEY=VALUE]...",
     "Write the guest its own .env, with copies, placeholders or other values", run_secret_import,
     1, ANY_NUMBER, VERB_JSON, NULL},
    {"secret github", "OWNER/REPOSITORY...",
     "Let the guest read these private repositories, and push when you agree", run_secret_github, 1,
     ANY_NUMBER, 0, github_options},
    {0},
};
