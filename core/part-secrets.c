/* Gives the gateway the secrets' values, and commands their placeholders. What a host command
 * prints is kept in memory only, so each start runs it anew. */
#include "core/part-secrets.h"

#include "core/github.h"
#include "core/part-network.h"
#include "core/parts.h"

#define RETRY_SECONDS 15

/* One run of a secret's command. */
typedef struct {
    Supervisor *supervisor;
    char *command;
    json_t *progress;
    gboolean is_holding;
    char *value;
    GError *error;
} Fetch;

static json_t *stored;

/* For each secret with a command, {"entry", "due", "value", "failure", "is_untold"}. It has no
 * "due" while the command runs. */
static json_t *fetched;

json_t *part_secrets_stored(void)
{
    return stored;
}

static gboolean send_values(GError **error)
{
    json_t *list = json_array();
    const char *name;
    json_t *entry;
    json_object_foreach (stored, name, entry) {
        json_t *value = json_object_get(json_object_get(fetched, name) ?: entry, "value");
        json_t *sent = json_copy(entry);
        json_object_del(sent, "command");
        if (value)
            json_object_set(sent, "value", value);
        json_array_append_new(list, sent);
    }
    return part_network_set("secrets", list, error);
}

static gboolean finish_fetch(gpointer data)
{
    Fetch *fetch = data;
    json_t *progress = fetch->progress;
    gint64 wait = json_member_int(json_object_get(progress, "entry"), "refresh");
    json_auto_t *value = json_bytes(fetch->value);
    if (fetch->error) {
        wait = MIN(wait, RETRY_SECONDS);
        if (!json_object_get(progress, "failure"))
            json_object_set_new(progress, "is_untold", json_true());
        json_object_set_new(progress, "failure", json_bytes(fetch->error->message));
    } else {
        json_object_del(progress, "failure");
        json_object_del(progress, "is_untold");
    }
    json_object_set_new(progress, "due", json_integer(time(NULL) + wait));
    if (fetch->value && !json_equal(value, json_object_get(progress, "value"))) {
        json_object_set(progress, "value", value);
        send_values(NULL);
    }
    if (fetch->is_holding)
        supervisor_release(fetch->supervisor);

    json_decref(progress);
    g_clear_error(&fetch->error);
    g_free(fetch->value);
    g_free(fetch->command);
    g_free(fetch);
    return G_SOURCE_REMOVE;
}

static gpointer run_fetch(gpointer data)
{
    Fetch *fetch = data;
    fetch->value = secret_fetch(fetch->command, &fetch->error);
    g_idle_add_full(G_PRIORITY_DEFAULT, finish_fetch, fetch, NULL);
    return NULL;
}

static void begin_fetch(Supervisor *supervisor, json_t *progress, gboolean is_holding)
{
    Fetch *fetch = g_new(Fetch, 1);
    *fetch =
        (Fetch){.supervisor = supervisor,
                .command = json_member_dup_bytes(json_object_get(progress, "entry"), "command"),
                .progress = json_incref(progress),
                .is_holding = is_holding};
    json_object_del(progress, "due");
    if (is_holding)
        supervisor_hold(supervisor);
    GThread *thread = g_thread_try_new("secret", run_fetch, fetch, &fetch->error);
    if (thread)
        g_thread_unref(thread);
    else
        g_idle_add(finish_fetch, fetch);
}

static void follow_commands(Supervisor *supervisor)
{
    json_auto_t *earlier = fetched;
    fetched = json_object();
    const char *name;
    json_t *entry;
    json_object_foreach (stored, name, entry) {
        json_t *progress = json_object_get(earlier, name);
        json_t *old = json_object_get(progress, "entry");
        if (json_equal(entry, old)) {
            json_object_set(fetched, name, progress);
        } else if (json_object_get(entry, "command")) {
            gboolean is_same_source =
                json_equal(json_object_get(old, "command"), json_object_get(entry, "command"));
            progress = json_pack("{sO sO*}", "entry", entry, "value",
                                 is_same_source ? json_object_get(progress, "value") : NULL);
            json_object_set_new(fetched, name, progress);
            begin_fetch(supervisor, progress, TRUE);
        }
    }
}

static gboolean send_rules(RuleAction action, json_t *secrets, json_t *more, GError **error)
{
    json_t *rules = json_array();
    github_add_rules(secrets, action, rules);
    github_add_rules(more, action, rules);
    return part_network_set(rule_action_name(action), rules, error);
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    json_t *loaded = secrets_load(supervisor_vm(supervisor), error);
    json_auto_t *earlier = stored;
    stored = loaded ? loaded : json_object();
    if (json_equal(stored, earlier) || json_object_size(stored) + json_object_size(earlier) == 0)
        return loaded != NULL;
    follow_commands(supervisor);
    /* The token is never in force without the rules that ask before it is used. */
    error = loaded ? error : NULL;
    return send_rules(RULE_ASK, stored, earlier, error) && send_values(error) &&
           send_rules(RULE_ALLOW, stored, NULL, error) &&
           send_rules(RULE_ASK, stored, NULL, error) && loaded;
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    const char *name;
    json_t *entry;
    json_object_foreach (stored, name, entry)
        wire_fields_add(fields, "env", "%s=%s", name,
                        json_member_string(entry, "placeholder") ?: "");
}

static void tell_failures(Supervisor *supervisor, Command *command)
{
    const char *name;
    json_t *progress;
    json_object_foreach (fetched, name, progress) {
        if (!command->is_detached && json_object_del(progress, "is_untold") == 0)
            command_notice(
                command, "the command for the secret %s failed; 'vmctl secret ls' says why", name);
    }
}

static void tick(Supervisor *supervisor)
{
    const char *name;
    json_t *progress;
    json_object_foreach (fetched, name, progress) {
        if (json_object_get(progress, "due") && json_member_int(progress, "due") <= time(NULL))
            begin_fetch(supervisor, progress, FALSE);
    }
}

static void describe(Supervisor *supervisor, json_t *status)
{
    g_autoptr(GString) names = g_string_new(NULL);
    const char *name;
    json_t *entry;
    json_object_foreach (stored, name, entry)
        g_string_append_printf(
            names, "%s%s%s", names->len ? ", " : "", name,
            json_object_get(json_object_get(fetched, name), "failure") ? " (failing)" : "");
    if (names->len)
        json_object_set_new(json_object_get(status, "summaries"), "secrets",
                            json_string(names->str));
}

static void handle_failures(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    json_t *failures = json_object();
    const char *name;
    json_t *progress;
    json_object_foreach (fetched, name, progress) {
        if (json_object_get(progress, "failure"))
            json_object_set(failures, name, json_object_get(progress, "failure"));
    }
    supervisor_call_finish(call, failures);
}

const SupervisorPart part_secrets = {
    .start = reload,
    .environment = environment,
    .reload = reload,
    .command_started = tell_failures,
    .command_ended = tell_failures,
    .describe = describe,
    .tick = tick,
    .methods = (const SupervisorMethod[]){{"secret-failures", handle_failures}, {0}},
};
