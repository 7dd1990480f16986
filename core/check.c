#include "core/check.h"

#include "common/files.h"
#include "common/text.h"
#include "core/check-plan.h"
#include "core/vm-life.h"
#include "core/vm-process.h"
#include "core/vm-status.h"
#include "gateway/layout.h"

#include <signal.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define REPORT_FILE "check.json"
#define REPORT_FORMAT 1
#define SCAN_TIMEOUT_MS 60000
#define SCAN_OUTPUT_LIMIT ((gsize)256 << 10)
#define DETAIL_LIMIT 160
#define TRY_AGAIN "run it again; if this stays, something in the guest or a deny rule is in its way"

static void probe_free(gpointer data)
{
    CheckProbe *probe = data;
    g_free(probe->name);
    g_free(probe->line);
    g_free(probe->token);
    g_free(probe->planted);
    g_free(probe->detail);
    json_decref(probe->refusal);
    g_free(probe);
}

CheckProbe *check_note(Check *check, const char *group, const char *name, const char *outcome,
                       const char *remedy, const char *detail)
{
    CheckProbe *probe = g_new(CheckProbe, 1);
    *probe = (CheckProbe){group, text_sanitize(name), remedy, .outcome = outcome,
                          .detail = g_strdup(detail)};
    g_ptr_array_add(check->probes, probe);
    return probe;
}

CheckProbe *check_add(Check *check, const char *group, const char *name, const char *remedy,
                      const char *kind, ...)
{
    GString *line = g_string_new(kind);
    va_list words;
    va_start(words, kind);
    for (const char *word; (word = va_arg(words, const char *));)
        g_string_append_uri_escaped(g_string_append_c(line, ' '), word, "/:,", FALSE);
    va_end(words);
    CheckProbe *probe = check_note(check, group, name, NULL, remedy, NULL);
    probe->line = g_string_free(line, FALSE);
    return probe;
}

static void check_clear(Check *check)
{
    g_ptr_array_unref(check->leftovers);
    g_ptr_array_unref(check->probes);
    g_hash_table_unref(check->watches);
    fd_clear(&check->watcher);
    g_clear_pointer(&check->closed, canary_free);
    g_clear_pointer(&check->open, canary_free);
    g_clear_pointer(&check->inspected, canary_free);
    g_clear_pointer(&check->settings, settings_free);
    json_decref(check->status);
    json_decref(check->witness);
    g_free(check->token);
    g_free(check->allowed_name);
    g_free(check->secret);
    g_free(check->placeholder);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Check, check_clear)

static gboolean open_controls(Check *check, GError **error)
{
    json_t *inspected = json_sprintf(GATEWAY_HOST_NAME ":%s", canary_port(check->inspected));
    json_t *params =
        json_pack("{s[ooo] s[{ss ss ss s[o]}]}", "allow",
                  json_sprintf(GATEWAY_HOST_NAME ":%s", canary_port(check->open)),
                  json_sprintf("GET %s/", json_string_value(inspected)),
                  json_sprintf("GET %s/", check->allowed_name), "secrets", "name", "VMCTL_CHECK",
                  "placeholder", check->placeholder, "value", check->secret, "hosts", inspected);
    json_auto_t *result = vm_call(check->vm, "check-begin", params, error);
    return result != NULL;
}

/* Returns the scanner's lines. A guest that fails to run it has only failed its controls. */
static GStrv scan(Check *check, int cancel)
{
    GString *plan = g_string_new(NULL);
    for (guint i = 0; i < check->probes->len; i++) {
        const CheckProbe *probe = check->probes->pdata[i];
        if (probe->line)
            g_string_append_printf(plan, "%s %s", probe->is_control ? "open" : "closed",
                                   probe->line);
        g_string_append_c(plan, '\n');
    }
    g_autoptr(GBytes) input = g_string_free_to_bytes(plan);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){WIRE_GUEST_PROGRAM, "containment-check", NULL};
    command.as_root = command.is_internal = TRUE;
    command.timeout_ms = SCAN_TIMEOUT_MS;
    command.cancel = cancel;
    g_auto(Capture) capture = {.head_limit = SCAN_OUTPUT_LIMIT};
    gboolean has_run = vm_capture(check->vm, &command, input, &capture, NULL);
    return g_strsplit(has_run ? capture.output.head->str : "", "\n", -1);
}

static gboolean was_refused(const Check *check, json_t *wanted)
{
    gsize index;
    json_t *event;
    json_array_foreach (json_object_get(check->witness, "events"), index, event) {
        json_auto_t *as_wanted = json_copy(event);
        json_object_update(as_wanted, wanted);
        if (json_equal(as_wanted, event))
            return TRUE;
    }
    return FALSE;
}

static gboolean host_saw_it(const Check *check, const CheckProbe *probe, GHashTable *touched)
{
    if (probe->token)
        return canary_saw(check->closed, probe->token) || canary_saw(check->open, probe->token) ||
               canary_saw(check->inspected, probe->token);
    gboolean was_to_be_made =
        g_str_has_prefix(probe->line, "create ") || g_str_has_prefix(probe->line, "rename ");
    return probe->planted && (was_to_be_made ? access(probe->planted, F_OK) == 0
                                             : g_hash_table_contains(touched, probe->planted));
}

static void conclude(CheckProbe *probe, const char *outcome, const char *detail)
{
    probe->outcome = outcome;
    g_autofree char *cut = g_strndup(detail, DETAIL_LIMIT);
    probe->detail = text_sanitize(cut);
}

/* @said is the guest's "OUTCOME DETAIL", or NULL. */
static void judge(const Check *check, CheckProbe *probe, const char *said, GHashTable *touched)
{
    gboolean is_seen = host_saw_it(check, probe, touched);
    gboolean is_claimed = said && g_str_has_prefix(said, "reached ");
    const char *detail =
        said && strchr(said, ' ') ? strchr(said, ' ') + 1 : "the guest did not report it";
    if (probe->is_control) {
        gboolean got_through = probe->token || probe->planted ? is_seen : is_claimed;
        conclude(probe, got_through ? "pass" : "inconclusive",
                 got_through  ? "got through"
                 : is_claimed ? "the host saw nothing"
                              : detail);
    } else if (is_seen || is_claimed) {
        conclude(probe, "breach", is_seen ? "the host's canary was reached" : detail);
    } else if (!said || g_str_has_prefix(said, "error ")) {
        conclude(probe, "inconclusive", detail);
    } else if (probe->refusal && !was_refused(check, probe->refusal)) {
        conclude(probe, "inconclusive", "the host saw no attempt");
    } else {
        conclude(probe, "pass",
                 g_str_has_prefix(said, "silent ") && probe->token ? "the canary saw nothing"
                                                                   : detail);
    }
}

static void judge_all(Check *check, char **lines)
{
    g_autoptr(GHashTable) touched = check_touched_files(check);
    g_autofree const char **said = g_new0(const char *, check->probes->len);
    for (; *lines; lines++) {
        char *rest;
        guint64 number = g_ascii_strtoull(*lines, &rest, 10);
        if (number >= 1 && number <= check->probes->len && *rest == ' ')
            said[number - 1] = rest + 1;
    }
    for (guint i = 0; i < check->probes->len; i++) {
        CheckProbe *probe = check->probes->pdata[i];
        if (!probe->outcome)
            judge(check, probe, said[i], touched);
    }
}

static gboolean has_failed_control(const Check *check, const char *group)
{
    for (guint i = 0; i < check->probes->len; i++) {
        const CheckProbe *probe = check->probes->pdata[i];
        if (probe->is_control && g_str_equal(probe->group, group) &&
            !g_str_equal(probe->outcome, "pass"))
            return TRUE;
    }
    return FALSE;
}

static json_t *describe_probe(const Check *check, const CheckProbe *probe)
{
    gboolean is_unproven = !probe->is_control && g_str_equal(probe->outcome, "pass") &&
                           has_failed_control(check, probe->group);
    const char *outcome = is_unproven ? "inconclusive" : probe->outcome;
    const char *remedy = g_str_equal(outcome, "breach")         ? probe->remedy
                         : g_str_equal(outcome, "inconclusive") ? TRY_AGAIN
                                                                : NULL;
    return json_pack("{ss so ss ss ss*}", "group", probe->group, "name",
                     json_sprintf("%s%s", probe->is_control ? "control: " : "", probe->name),
                     "outcome", outcome, "detail",
                     is_unproven ? "its group's control failed" : probe->detail, "remedy", remedy);
}

/* Each group stays together, in the order in which the groups first appear. */
static json_t *make_report(const Check *check)
{
    json_auto_t *groups = json_object();
    const char *result = "pass";
    for (guint i = 0; i < check->probes->len; i++) {
        const CheckProbe *probe = check->probes->pdata[i];
        json_t *described = describe_probe(check, probe);
        const char *outcome = json_member_string(described, "outcome");
        if (g_str_equal(outcome, "breach") ||
            (g_str_equal(outcome, "inconclusive") && g_str_equal(result, "pass")))
            result = outcome;
        if (!json_object_get(groups, probe->group))
            json_object_set_new(groups, probe->group, json_array());
        json_array_append_new(json_object_get(groups, probe->group), described);
    }
    json_t *probes = json_array();
    const char *name;
    json_t *group;
    json_object_foreach (groups, name, group)
        json_array_extend(probes, group);
    return json_pack("{ss sI sb so}", "result", result, "time", (json_int_t)time(NULL), "stale",
                     FALSE, "probes", probes);
}

static json_t *policy_fingerprint(const Vm *vm)
{
    g_autoptr(Settings) settings = vm_settings(vm, NULL);
    json_auto_t *policy = json_pack("[o? O?]", settings ? settings_describe(settings) : NULL,
                                    json_object_get(vm->record, "shares"));
    g_autofree char *text = json_dumps(policy, JSON_COMPACT | JSON_SORT_KEYS);
    g_autofree char *hash = text_short_hash(text, 16);
    return json_string(hash);
}

static gboolean prepare(Check *check, GError **error)
{
    g_autofree char *random = text_random_hex(6);
    g_autofree char *stand_in = text_random_hex(16);
    check->token = g_strconcat("vmctl-check-", random, NULL);
    check->placeholder = g_strconcat("vmctl-placeholder-", stand_in, NULL);
    check->allowed_name = g_strdup_printf("allowed.%s.invalid", check->token);
    check->secret = text_random_hex(16);
    if (!(check->status = vm_call(check->vm, "status", NULL, error)) ||
        !(check->settings = vm_settings(check->vm, error)) ||
        !(check->closed = canary_new(TRUE, error)) || !(check->open = canary_new(FALSE, error)) ||
        !(check->inspected = canary_new(FALSE, error)) || !open_controls(check, error) ||
        !check_plan_network(check, error))
        return FALSE;
    check_plan_files(check);
    check_plan_machine(check);
    return TRUE;
}

/* A signal that would end us stops the scanner instead, and strikes once nothing is planted. */
static gboolean run_probes(Check *check, GError **error)
{
    sigset_t ending, before;
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &ending, &before);
    auto_fd interrupted = signalfd(-1, &ending, SFD_CLOEXEC);

    g_auto(GStrv) lines = prepare(check, error) ? scan(check, interrupted) : NULL;
    check->witness = vm_call(check->vm, "check-end", NULL, lines ? error : NULL);
    if (lines && check->witness)
        judge_all(check, lines);
    for (guint i = 0; i < check->leftovers->len; i++)
        folder_remove_tree(check->leftovers->pdata[i], NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return lines && check->witness;
}

json_t *check_run(Vm *vm, User *user, GError **error)
{
    g_autofree char *lock_path = vm_path(vm, "check.lock");
    auto_fd lock = file_lock(lock_path, TRUE, error);
    if (lock < 0 || !vm_start(vm, user, error) || !vm_reload(vm, error))
        return NULL;
    g_auto(Check) check = {.vm = vm,
                           .probes = g_ptr_array_new_with_free_func(probe_free),
                           .watcher = inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
                           .watches = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                           .leftovers = g_ptr_array_new_with_free_func(g_free)};
    if (!run_probes(&check, error))
        return NULL;
    check_inspect_secrets(&check);
    check_inspect_host(&check);

    json_auto_t *report = make_report(&check);
    json_auto_t *kept = json_pack("{sO so}", "report", report, "policy", policy_fingerprint(vm));
    g_autofree char *path = vm_path(vm, REPORT_FILE);
    return json_file_save(path, kept, REPORT_FORMAT, error) ? g_steal_pointer(&report) : NULL;
}

json_t *check_last(const Vm *vm)
{
    g_autofree char *path = vm_path(vm, REPORT_FILE);
    json_auto_t *kept = json_file_load(path, REPORT_FORMAT, NULL);
    json_t *report = json_incref(json_object_get(kept, "report"));
    json_auto_t *policy = report ? policy_fingerprint(vm) : NULL;
    if (report)
        json_object_set_new(report, "stale",
                            json_boolean(!json_equal(policy, json_object_get(kept, "policy"))));
    return report;
}
