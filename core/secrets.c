#include "core/secrets.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"
#include "core/network.h"
#include "core/vm-control.h"
#include "gateway/policy.h"

#define SECRETS_FILE "secrets.json"
#define SECRETS_LOCK "secrets.lock"
#define SECRETS_FORMAT 1
#define PLACEHOLDER_PREFIX "vmctl_placeholder_"
#define DEFAULT_REFRESH_SECONDS 600
#define COMMAND_SECONDS "20"

static gboolean check_name(const char *name, GError **error)
{
    g_autofree char *variable = g_strconcat("env.", name, NULL);
    /* The name is not repeated: people type NAME=VALUE by mistake. */
    if (!setting_find(variable, NULL, NULL))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "a secret is named like a variable, with letters, digits and '_'; its "
                         "value goes on standard input");
    return !g_strv_contains((const char *[]){"PATH", "HOME", "USER", "LANG", NULL}, name) ||
           error_set(error, VMCTL_ERROR_INVALID, "the guest needs %s itself; choose another name",
                     name);
}

/* Without what files and programs put around a value, and a header would drop. */
static char *clean_value(const char *text, GError **error)
{
    g_autofree char *value = g_strstrip(g_strdup(text_skip_byte_order_mark(text)));
    const char *at = value;
    while (*at && !g_ascii_iscntrl(*at))
        at++;
    if (!*value)
        error_set(error, VMCTL_ERROR_INVALID, "the value is empty; give the token itself");
    else if (*at || strlen(value) > SECRET_VALUE_LIMIT)
        error_set(error, VMCTL_ERROR_INVALID,
                  "the value cannot go in an HTTP header; give one line of at most %zu KiB",
                  SECRET_VALUE_LIMIT >> 10);
    else
        return g_steal_pointer(&value);
    return NULL;
}

char *secret_fetch(const char *command, GError **error)
{
    /* Never in the project, where a guest could have put the program that it names. */
    const char *argv[] = {"timeout",        "--verbose", "--kill-after=1",
                          COMMAND_SECONDS,  "env",       "-C",
                          g_get_home_dir(), "/bin/sh",   "-c",
                          command,          NULL};
    g_autofree char *output = NULL;
    g_autoptr(GError) failure = NULL;
    if (process_run(argv, NULL, &output, &failure))
        return clean_value(output, error);
    gsize named = g_str_has_prefix(failure->message, "timeout ") ? strlen("timeout ") : 0;
    error_set(error, VMCTL_ERROR_FAILED,
              "its command %s; it must print the value within " COMMAND_SECONDS
              " s, run in your home folder with no terminal",
              failure->message + named);
    return NULL;
}

static gboolean check_host(const char *host, GError **error)
{
    g_autoptr(GPtrArray) rules = rule_parse(RULE_ALLOW, host, error);
    const Rule *rule = rules ? rules->pdata[0] : NULL;
    if (!rule)
        return FALSE;
    if (rule->host_kind == RULE_HOST_ANY ||
        (rule->host_kind == RULE_HOST_RANGE && rule->range.prefix < 128))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "'%s' would send the secret to anyone; name its host", host);
    if (rule->last_port == 80)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "a secret is sent only over TLS; name an HTTPS host in place of '%s'",
                         host);
    return !(rule->after || rule->ca_file || rule->requests.amount || rule->bytes.amount) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' has an option for a rule; give that to 'vmctl net allow'", host);
}

static gboolean change_source(json_t *change, const SecretSource *source, GError **error)
{
    g_autofree char *value = source->command ? secret_fetch(source->command, error)
                             : source->value ? clean_value(source->value, error)
                                             : g_strdup("");
    if (!value)
        return FALSE;
    if (source->command)
        json_object_set_new(change, "command", json_bytes(source->command));
    else if (source->value)
        json_object_set_new(change, "value", json_bytes(value));
    if (source->refresh_seconds)
        json_object_set_new(change, "refresh", json_integer(source->refresh_seconds));
    return TRUE;
}

json_t *secret_change(const char *name, const SecretSource *source, const char *const *hosts,
                      GError **error)
{
    if (!check_name(name, error))
        return NULL;
    json_auto_t *change = json_object();
    for (const char *const *host = hosts; host && *host; host++) {
        if (!check_host(*host, error))
            return NULL;
    }
    if (hosts && *hosts)
        json_object_set_new(change, "hosts", json_bytes_array(hosts));
    if (change_source(change, source, error))
        return g_steal_pointer(&change);
    g_prefix_error(error, "%s: ", name);
    return NULL;
}

json_t *secrets_load(const Vm *vm, GError **error)
{
    g_autofree char *path = vm_path(vm, SECRETS_FILE);
    g_autoptr(GError) failure = NULL;
    json_auto_t *file = json_file_load(path, SECRETS_FORMAT, &failure);
    if (!file && !error_is(failure, VMCTL_ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    json_t *secrets = json_object();
    json_object_update(secrets, json_object_get(file, "secrets"));
    return secrets;
}

static gboolean apply_change(json_t *secrets, const char *name, json_t *change, GError **error)
{
    if (json_is_null(change))
        return json_object_del(secrets, name) == 0 ||
               error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "there is no secret %s; 'vmctl secret ls' lists them", name);
    if (!json_object_get(secrets, name)) {
        g_autofree char *random = text_random_hex(16);
        json_object_set_new(
            secrets, name,
            json_pack("{ss ss+}", "name", name, "placeholder", PLACEHOLDER_PREFIX, random));
    }
    json_t *entry = json_object_get(secrets, name);
    if (json_object_get(change, "hosts"))
        json_object_del(entry, "repositories");
    if (json_object_get(change, "value"))
        json_object_del(entry, "command");
    json_object_update(entry, change);
    json_object_del(entry, json_object_get(entry, "command") ? "value" : "refresh");
    if (json_object_get(entry, "command") && !json_object_get(entry, "refresh"))
        json_object_set_new(entry, "refresh", json_integer(DEFAULT_REFRESH_SECONDS));
    json_object_set_new(entry, "changed", json_integer(time(NULL)));
    json_object_set_new(entry, "revision", json_integer(json_member_int(entry, "revision") + 1));

    if (!json_object_get(entry, "hosts"))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "%s has no host yet; say where it may be sent, with --host", name);
    return json_object_get(entry, "value") || json_object_get(entry, "command") ||
           error_set(error, VMCTL_ERROR_INVALID, "%s has no value yet; give one", name);
}

static gboolean store_changes(const Vm *vm, json_t *changes, GError **error)
{
    g_autofree char *lock_path = vm_path(vm, SECRETS_LOCK);
    auto_fd lock = file_lock(lock_path, TRUE, error);
    json_auto_t *secrets = lock >= 0 ? secrets_load(vm, error) : NULL;
    if (!secrets)
        return FALSE;
    const char *name;
    json_t *change;
    json_object_foreach (changes, name, change) {
        if (!apply_change(secrets, name, change, error))
            return FALSE;
    }
    g_autofree char *path = vm_path(vm, SECRETS_FILE);
    json_auto_t *file = json_pack("{sO}", "secrets", secrets);
    return json_file_save(path, file, SECRETS_FORMAT, error);
}

static gboolean may_be_reached(const Policy *policy, const char *host)
{
    g_autoptr(GPtrArray) named = rule_parse(RULE_ALLOW, host, NULL);
    const Rule *first = named->pdata[0];
    g_autofree char *name = first->host_kind == RULE_HOST_RANGE
                                ? address_to_text(&first->range.network)
                                : g_strdup(first->name);
    const GPtrArray *rules = policy_rules(policy);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        if (rule->action != RULE_DENY &&
            rule_covers_endpoint(rule, name, first->first_port ? first->first_port : 443))
            return TRUE;
    }
    return FALSE;
}

static void mention_closed_hosts(const Vm *vm, json_t *changes, User *user)
{
    g_autoptr(Settings) settings = user ? vm_settings(vm, NULL) : NULL;
    g_autoptr(Registries) registries = settings ? registries_load() : NULL;
    json_auto_t *config = settings ? network_config(settings, registries) : NULL;
    g_autoptr(Policy) policy = config ? policy_new(config, NULL) : NULL;
    const char *name;
    json_t *change;
    json_object_foreach (changes, name, change) {
        g_auto(GStrv) hosts = json_dup_bytes_array(json_object_get(change, "hosts"));
        for (char **host = hosts; policy && *host; host++) {
            g_autofree char *command = policy_command("allow", *host);
            if (!json_object_get(change, "repositories") && !may_be_reached(policy, *host))
                user_notice(user, "no rule lets the guest reach the host of %s yet: %s", name,
                            command);
        }
    }
}

gboolean secrets_apply(Vm *vm, json_t *changes, User *user, GError **error)
{
    if (!store_changes(vm, changes, error) || !vm_announce_change(vm, error))
        return FALSE;
    mention_closed_hosts(vm, changes, user);
    return TRUE;
}

gboolean secret_set(Vm *vm, const char *name, const SecretSource *source, const char *const *hosts,
                    User *user, GError **error)
{
    json_t *change = secret_change(name, source, hosts, error);
    json_auto_t *changes = change ? json_pack("{so}", name, change) : NULL;
    return changes && secrets_apply(vm, changes, user, error);
}

gboolean secret_remove(Vm *vm, const char *name, GError **error)
{
    json_auto_t *changes = check_name(name, error) ? json_pack("{sn}", name) : NULL;
    return changes && secrets_apply(vm, changes, NULL, error);
}

gboolean secret_exists(const Vm *vm, const char *name)
{
    json_auto_t *secrets = secrets_load(vm, NULL);
    return json_object_get(secrets, name) != NULL;
}

json_t *secrets_list(const Vm *vm, GError **error)
{
    json_auto_t *secrets = secrets_load(vm, error);
    if (!secrets)
        return NULL;
    json_auto_t *failures = vm_call(vm, "secret-failures", NULL, NULL);
    json_t *list = json_array();
    const char *name;
    json_t *entry;
    json_object_foreach (secrets, name, entry) {
        json_object_del(entry, "value");
        json_object_del(entry, "revision");
        if (json_object_get(failures, name))
            json_object_set(entry, "failure", json_object_get(failures, name));
        json_array_append(list, entry);
    }
    return list;
}
