/* Writes the audit log: what other parts report, the users' commands, and changes of policy.
 *
 * A change of policy is found by comparing what is in force with what last was. So it is recorded
 * however it was made, an editor included, and if the VM was stopped then, at its next start. */
#include "core/parts.h"

#include "common/files.h"
#include "common/text.h"
#include "core/audit-log.h"
#include "core/part-secrets.h"

#define POLICY_FILE "audit-policy.json"
#define POLICY_FORMAT 1
#define COMMAND_LINE_LIMIT 4096
#define TIED_COMMANDS_LIMIT 16

/* Kinds that only the host can cause. */
static const char *const lasting_kinds[] = {"start",  "stop",   "command",  "exit",
                                            "policy", "answer", "snapshot", NULL};

typedef struct {
    guint32 id;
    gint64 event;
} Running;

static AuditLog *audit_log;
static GArray *running;
static json_t *policy; /* as last recorded */

/* Parts that start before this one may already have something to say. */
static gboolean ensure_open(Supervisor *supervisor, GError **error)
{
    if (audit_log)
        return TRUE;
    if (!(audit_log =
              audit_log_open(supervisor_vm(supervisor)->state_dir, AUDIT_CHAIN_LIMIT, error)))
        return FALSE;
    running = g_array_new(FALSE, FALSE, sizeof(Running));
    audit_log_append(audit_log, AUDIT_LASTING, "start", NULL);
    return TRUE;
}

static void audit(Supervisor *supervisor, const char *kind, json_t *details)
{
    if (!ensure_open(supervisor, NULL))
        return;
    json_auto_t *tied = details ? json_copy(details) : json_object();
    json_auto_t *during = json_array();
    for (guint i = running->len - MIN(running->len, TIED_COMMANDS_LIMIT); i < running->len; i++)
        json_array_append_new(during, json_integer(g_array_index(running, Running, i).event));
    if (running->len)
        json_object_set(tied, "during", during);
    audit_log_append(audit_log,
                     g_strv_contains(lasting_kinds, kind) ? AUDIT_LASTING : AUDIT_PASSING, kind,
                     tied);
}

static json_t *bounded_command_line(char **argv)
{
    json_t *words = json_array();
    for (gsize room = COMMAND_LINE_LIMIT; *argv; argv++) {
        g_autofree char *word = g_strndup(*argv, MIN(strlen(*argv), room));
        json_array_append_new(words, json_bytes(word));
        if (strlen(*argv) >= room) {
            json_array_append_new(words, json_string("..."));
            break;
        }
        room -= strlen(*argv) + 1;
    }
    return words;
}

static void command_started(Supervisor *supervisor, Command *command)
{
    json_auto_t *details =
        json_pack("{sI so so sb sb}", "id", (json_int_t)command->id, "command",
                  bounded_command_line(command->argv), "cwd", json_bytes(command->cwd), "root",
                  command->as_root, "detached", command->is_detached);
    Running entry = {command->id, audit_log_append(audit_log, AUDIT_LASTING, "command", details)};
    g_array_append_val(running, entry);
}

static void command_ended(Supervisor *supervisor, Command *command)
{
    for (guint i = 0; i < running->len; i++) {
        const Running *entry = &g_array_index(running, Running, i);
        if (entry->id != command->id)
            continue;
        json_auto_t *details =
            json_pack("{so sI s[I]}", "status",
                      command->status >= 0 ? json_integer(command->status) : json_null(),
                      "milliseconds", (json_int_t)((g_get_real_time() - command->started) / 1000),
                      "during", (json_int_t)entry->event);
        audit_log_append(audit_log, AUDIT_LASTING, "exit", details);
        g_array_remove_index(running, i);
        return;
    }
}

static json_t *describe_shares(const Vm *vm)
{
    json_t *shares = json_array();
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), index, share) {
        g_autofree char *path = json_member_dup_bytes(share, "path");
        g_autofree char *text =
            g_strconcat(path, json_member_bool(share, "read_only") ? " (read-only)" : "", NULL);
        json_array_append_new(shares, json_bytes(text));
    }
    return shares;
}

static json_t *describe_secrets(void)
{
    json_t *secrets = json_array();
    const char *name;
    json_t *entry;
    json_object_foreach (part_secrets_stored(), name, entry) {
        g_auto(GStrv) hosts = json_dup_bytes_array(json_object_get(entry, "hosts"));
        g_autofree char *list = g_strjoinv(", ", hosts);
        json_array_append_new(secrets, json_sprintf("%s (revision %d) for %s", name,
                                                    (int)json_member_int(entry, "revision"), list));
    }
    return secrets;
}

/* People put tokens in variables, and pass logs on. */
static json_t *describe_variable(const char *value)
{
    g_autofree char *hash = text_short_hash(value, 4);
    return json_sprintf("a value with the hash %s", hash);
}

/* An object from names to texts and lists. A default that is new to @policy is no change. */
static json_t *policy_in_force(Supervisor *supervisor)
{
    json_t *current = json_pack("{so so}", "shares", describe_shares(supervisor_vm(supervisor)),
                                "secrets", describe_secrets());
    json_auto_t *settings = settings_describe(supervisor_settings(supervisor));
    const char *name;
    json_t *entry;
    json_object_foreach (settings, name, entry) {
        json_t *value = json_object_get(entry, "value");
        if (g_str_has_prefix(name, "env."))
            json_object_set_new(current, name, describe_variable(json_string_value(value)));
        else
            json_object_set(current, name,
                            json_is_array(value) ? value : json_object_get(entry, "text"));
        if (!json_object_get(policy, name) &&
            g_str_equal(json_member_string(entry, "source"), "default"))
            json_object_set(policy, name, json_object_get(current, name));
    }
    return current;
}

static gboolean record_change(Supervisor *supervisor, const char *name, json_t *old, json_t *new)
{
    if (json_equal(old, new))
        return FALSE;
    json_auto_t *change =
        json_is_array(old) || json_is_array(new)
            ? json_pack("{ss so* so*}", "setting", name, "added", json_array_without(new, old),
                        "removed", json_array_without(old, new))
            : json_pack("{ss sO* sO*}", "setting", name, "old", old, "new", new);
    if (json_object_size(change) > 1)
        supervisor_audit(supervisor, "policy", json_incref(change));
    return json_object_size(change) > 1;
}

static gboolean record_policy(Supervisor *supervisor, GError **error)
{
    json_auto_t *current = policy_in_force(supervisor);
    json_auto_t *names = json_copy(current);
    json_object_update_missing(names, policy);
    gboolean has_changed = FALSE;
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused)
        has_changed |= record_change(supervisor, name, json_object_get(policy, name),
                                     json_object_get(current, name));
    json_decref(policy);
    policy = g_steal_pointer(&current);
    if (!has_changed)
        return TRUE;

    /* If this file is lost, the next start records the whole policy again. */
    json_auto_t *stored = json_pack("{si sO}", "format", POLICY_FORMAT, "policy", policy);
    g_autofree char *text = json_dumps(stored, JSON_COMPACT);
    g_autofree char *path = vm_path(supervisor_vm(supervisor), POLICY_FILE);
    file_replace_volatile(path, text, strlen(text), NULL);
    return TRUE;
}

/* Not done in start(), so that it runs while QEMU comes up. */
static gboolean await_ready(Supervisor *supervisor, GError **error)
{
    g_autofree char *path = vm_path(supervisor_vm(supervisor), POLICY_FILE);
    json_auto_t *stored = json_file_load(path, POLICY_FORMAT, NULL);
    policy = json_object();
    json_object_update(policy, json_object_get(stored, "policy"));
    return ensure_open(supervisor, error) && record_policy(supervisor, error);
}

static void tick(Supervisor *supervisor)
{
    audit_log_mark_end(audit_log);
}

static void stop(Supervisor *supervisor)
{
    if (!audit_log)
        return;
    supervisor_audit(supervisor, "stop", json_object());
    audit_log_mark_end(audit_log);
}

const SupervisorPart part_audit = {.await_ready = await_ready,
                                   .reload = record_policy,
                                   .command_started = command_started,
                                   .command_ended = command_ended,
                                   .audit = audit,
                                   .tick = tick,
                                   .stop = stop};
