/* The supervisor's side of the registry guard: gives the gateway its rules and the guest its script
 * approvals, and keeps what the guard reports. */
#include "core/parts.h"

#include "common/text.h"
#include "core/packages-ledger.h"
#include "core/packages-refresh.h"
#include "core/packages-tokens.h"
#include "core/part-network.h"
#include "core/part-secrets.h"
#include "gateway/packages-feed.h"
#include "wire/install-scripts.h"

#define MAX_HELD 500
#define MAX_HELD_SHOWN 4
#define MAX_EVENT_SIZE 4096
#define YARN_SHIM "/run/vmctl/yarn-shim.js"

/* Yarn 1 ignores script-shell for install scripts. It does hand over to any program that its
 * settings name, and this one runs the same Yarn again with the shell changed. */
static const char yarn_shim[] =
    "const children = require('child_process'), spawn = children.spawn, fs = require('fs');\n"
    "const shell = '" WIRE_SCRIPT_SHELL "';\n"
    "children.spawn = (command, args, options) =>\n"
    "  spawn(command, args, options && options.shell === true ? {...options, shell} : options);\n"
    "const caller = fs.readFileSync(`/proc/${process.ppid}/cmdline`, 'utf8').split('\\0');\n"
    "process.argv[1] = fs.realpathSync(caller.slice(1).find(word => word[0] !== '-'));\n"
    "require('module').runMain();\n";

static json_t *held;           /* "package-held" events by release, oldest first */
static GHashTable *surveys;    /* SupervisorCall, by ID */
static char *approved_scripts; /* as the guest has them */
static gint64 last_fetch;      /* real time */
static json_t *turned_away;    /* when each host last answered that it wants a login */

static json_t *guard_rules(const Settings *settings)
{
    json_t *approvals = json_array();
    g_auto(GStrv) written = settings_list(settings, "packages.allow");
    for (char **each = written; *each; each++) {
        g_autofree char *approval = package_approval_canonical(*each, NULL);
        json_array_append_new(approvals, json_string(approval));
    }
    json_t *indexes = json_array();
    g_auto(GStrv) feeds = feed_list(settings_text(settings, "packages.feed"));
    for (char **feed = feeds; *feed; feed++) {
        g_autofree char *path = feed_path_in_cache(*feed, FEED_INDEX);
        json_array_append_new(indexes, json_string(path));
    }
    return json_pack("{sO so so sO sO so}", "min_age", settings_value(settings, "packages.min-age"),
                     "allow", approvals, "feeds", indexes, "ignored",
                     settings_value(settings, "packages.ignore-advisories"), "cache_size",
                     settings_value(settings, "packages.cache-size"), "authorizations",
                     registry_authorizations(part_network_registries(), part_secrets_stored()));
}

static void on_fetched(const char *kind, json_t *fields, void *supervisor)
{
    g_autoptr(GError) error = NULL;
    gboolean is_new = FALSE;
    gboolean is_recorded = ledger_add(supervisor_vm(supervisor), fields, &is_new, &error);
    part_network_reply(json_member_int(fields, "id"),
                       is_recorded ? json_true() : json_bytes(error->message));
    if (is_recorded && is_new)
        supervisor_audit(supervisor, "package",
                         json_pack("{ss? ss? ss}", "name", json_member_string(fields, "name"),
                                   "version", json_member_string(fields, "version"), "reason",
                                   "fetched"));
    last_fetch = g_get_real_time();
    feeds_refresh(supervisor_settings(supervisor), TRUE);
}

static void on_held(const char *kind, json_t *fields, void *supervisor)
{
    const char *name = json_member_string(fields, "name");
    const char *version = json_member_string(fields, "version");
    if (!name || !version || !json_member_string(fields, "reason") ||
        json_dumpb(fields, NULL, 0, 0) > MAX_EVENT_SIZE)
        return;
    g_autofree char *key = g_strconcat(name, "@", version, NULL);
    json_object_del(held, key);
    if (json_object_size(held) == MAX_HELD)
        json_object_del(held, json_object_iter_key(json_object_iter(held)));
    json_object_del(fields, "dropped");
    json_object_set_new(fields, "seen", json_integer(g_get_real_time()));
    json_object_set(held, key, fields);
}

static json_t *list_held(void)
{
    json_t *list = json_array();
    const char *key;
    json_t *event;
    json_object_foreach (held, key, event)
        json_array_append(list, event);
    return list;
}

static void report_held(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    supervisor_call_finish(call, list_held());
}

static void start_survey(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    static int last_id;
    g_hash_table_insert(surveys, GINT_TO_POINTER(++last_id), call);
    part_network_send(json_pack("{s{si sO?}}", "survey", "id", last_id, "packages",
                                json_object_get(params, "packages")));
}

static void on_survey(const char *kind, json_t *fields, void *supervisor)
{
    json_t *survey = json_object_get(fields, "survey");
    gpointer call;
    part_network_reply(json_member_int(fields, "id"), json_true());
    if (g_hash_table_steal_extended(surveys, GINT_TO_POINTER(json_member_int(survey, "id")), NULL,
                                    &call))
        supervisor_call_finish(call, json_incref(json_object_get(survey, "packages")));
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    held = json_object();
    turned_away = json_object();
    surveys = g_hash_table_new(NULL, NULL);
    part_network_handle("package-fetched", on_fetched, supervisor);
    part_network_handle("package-held", on_held, supervisor);
    part_network_handle("package-survey", on_survey, supervisor);
    return part_network_set("packages", guard_rules(supervisor_settings(supervisor)), error);
}

static char *format_approved_scripts(Supervisor *supervisor)
{
    return json_dumps(settings_value(supervisor_settings(supervisor), "packages.scripts"), 0);
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    g_free(approved_scripts);
    approved_scripts = format_approved_scripts(supervisor);
    wire_fields_add(fields, "file", WIRE_APPROVED_SCRIPTS "\n%s", approved_scripts);
    wire_fields_add(fields, "file", YARN_SHIM "\n%s", yarn_shim);
    wire_fields_add(fields, "file", "/etc/yarnrc\nyarn-path \"" YARN_SHIM "\"\n");
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    /* A variable, since a project's .npmrc could override a file. Yarn 2 and later have a shell of
     * their own, and run what a project's dependenciesMeta allows. */
    wire_fields_add(fields, "env", "npm_config_script_shell=" WIRE_SCRIPT_SHELL);
    wire_fields_add(fields, "env", "pnpm_config_script_shell=" WIRE_SCRIPT_SHELL);
    wire_fields_add(fields, "env", "YARN_ENABLE_SCRIPTS=false");
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    g_autofree char *scripts = format_approved_scripts(supervisor);
    /* The port keeps its order, so the file is there before any later command starts. */
    if (approved_scripts && !g_str_equal(scripts, approved_scripts)) {
        WireBuffer fields = {0};
        guest_setup(supervisor, &fields);
        guest_port_request(supervisor_guest_port(supervisor), "write-files", &fields, NULL, NULL);
        wire_buffer_clear(&fields);
    }
    json_object_clear(held);
    return part_network_set("packages", guard_rules(supervisor_settings(supervisor)), error);
}

static gboolean names_package(const Command *command, const json_t *event)
{
    for (char **word = command->argv; *word; word++) {
        if (strcasestr(*word, json_member_string(event, "name")))
            return TRUE;
    }
    return FALSE;
}

/* A resolver stops soon after the package that it lacks, so the latest come first, after those that
 * the command names. */
static void mention_held(Command *command)
{
    json_auto_t *events = list_held();
    guint count = 0;
    for (int is_named = TRUE; is_named >= FALSE; is_named--) {
        for (gsize i = json_array_size(events); i-- > 0;) {
            const json_t *event = json_array_get(events, i);
            const char *remedy = json_member_string(event, "remedy");
            if (json_member_int(event, "seen") >= command->started &&
                names_package(command, event) == is_named && ++count <= MAX_HELD_SHOWN)
                command_notice(command, "hidden from the install: %s%s%s",
                               json_member_string(event, "reason"), remedy ? "; to allow it: " : "",
                               remedy ?: "");
        }
    }
    if (count > MAX_HELD_SHOWN)
        command_notice(command, "more was hidden; 'vmctl packages ls --held' lists it");
}

static void mention_missing_feed(Supervisor *supervisor, Command *command)
{
    static gboolean has_looked;
    if (has_looked)
        return;
    has_looked = TRUE;
    json_auto_t *feeds = feeds_describe(supervisor_settings(supervisor));
    g_autofree char *summary = feeds_summarize(feeds);
    if (feeds_are_incomplete(feeds))
        command_notice(command, "packages were not checked for known malware: the feed is %s",
                       summary);
}

/* npm's registry answers 404 for a private package, so as not to show that it exists. */
static void audit(Supervisor *supervisor, const char *kind, json_t *details)
{
    gint64 status = g_str_equal(kind, "request") ? json_member_int(details, "status") : 0;
    GPtrArray *registries =
        status == 401 || status == 403 || status == 404 ? part_network_registries()->list : NULL;
    for (guint i = 0; registries && i < registries->len; i++) {
        const Registry *registry = registries->pdata[i];
        if (g_strcmp0(registry->host, json_member_string(details, "host")) == 0)
            json_object_set_new(turned_away, registry->host, json_integer(g_get_real_time()));
    }
}

static void mention_tokens(Command *command)
{
    const Registries *registries = part_network_registries();
    json_auto_t *passed_over = registry_authorizations(registries, part_secrets_stored());
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        if (json_member_int(turned_away, registry->host) < command->started ||
            json_object_get(passed_over, registry->url) || !registry_has_credentials(registry))
            continue;
        json_object_set_new(passed_over, registry->url, json_true());
        g_autofree char *remedy = text_format_command(
            (const char *const[]){"vmctl", "packages", "allow", "--token", registry->url, NULL});
        command_notice(command, "if %s wants your login, grant it to this VM: %s", registry->host,
                       remedy);
    }
}

static void command_ended(Supervisor *supervisor, Command *command)
{
    if (command->is_detached)
        return;
    if (command->status > 0 && json_object_size(held))
        mention_held(command);
    if (command->status > 0 && json_object_size(turned_away))
        mention_tokens(command);
    if (last_fetch >= command->started)
        mention_missing_feed(supervisor, command);
}

static void describe(Supervisor *supervisor, json_t *status)
{
    const Settings *settings = supervisor_settings(supervisor);
    gint64 min_age = settings_number(settings, "packages.min-age");
    json_t *feeds = feeds_describe(settings);
    g_autofree char *age = text_format_duration(min_age);
    g_autofree char *feed = feeds_summarize(feeds);
    json_object_set_new(json_object_get(status, "summaries"), "packages",
                        json_sprintf("minimum age %s, malware feed %s", age, feed));
    json_object_set_new(status, "packages",
                        json_pack("{sI so si}", "min_age", (json_int_t)min_age, "feeds", feeds,
                                  "held", (int)json_object_size(held)));
}

static void tick(Supervisor *supervisor)
{
    feeds_refresh(supervisor_settings(supervisor), FALSE);
}

const SupervisorPart part_packages = {
    .start = start,
    .guest_setup = guest_setup,
    .environment = environment,
    .reload = reload,
    .command_ended = command_ended,
    .audit = audit,
    .describe = describe,
    .tick = tick,
    .methods = (const SupervisorMethod[]){{"packages-held", report_held},
                                          {"packages-survey", start_survey},
                                          {0}},
};
