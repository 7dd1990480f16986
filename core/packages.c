#include "core/packages.h"

#include "common/process.h"
#include "core/config.h"
#include "core/packages-ledger.h"
#include "core/packages-project.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "gateway/packages-feed.h"
#include "wire/install-scripts.h"

#define SURVEY_BATCH_SIZE 200

static GPtrArray *open_indexes(const Settings *settings, GError **error)
{
    g_autoptr(GPtrArray) indexes =
        g_ptr_array_new_with_free_func((GDestroyNotify)malware_index_free);
    g_auto(GStrv) feeds = feed_list(settings_text(settings, "packages.feed"));
    for (char **feed = feeds; *feed; feed++) {
        g_autofree char *path = feed_path(*feed, FEED_INDEX);
        g_autoptr(GError) failure = NULL;
        MalwareIndex *index = malware_index_open(path, &failure);
        if (index) {
            g_ptr_array_add(indexes, index);
        } else if (!error_is(failure, VMCTL_ERROR_NOT_FOUND)) {
            error_set(error, VMCTL_ERROR_FAILED, "%s; run 'vmctl packages update'",
                      failure->message);
            return NULL;
        }
    }
    return g_steal_pointer(&indexes);
}

static gboolean is_wanted(const json_t *entry, Ecosystem ecosystem, const char *package)
{
    const char *version = NULL;
    return !package ||
           (package_approval_covers(package, json_member_string(entry, "registry") ?: "", ecosystem,
                                    json_member_string(entry, "name"), &version) &&
            (!version || package_version_compare(ecosystem, version,
                                                 json_member_string(entry, "version")) == 0));
}

static gboolean list_vm(const Vm *vm, const char *package, json_t *list, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    g_autoptr(GPtrArray) indexes = settings ? open_indexes(settings, error) : NULL;
    json_auto_t *entries = indexes ? ledger_read(vm, error) : NULL;
    gsize i;
    json_t *entry;
    json_array_foreach (entries, i, entry) {
        Ecosystem ecosystem;
        if (!ecosystem_parse(json_member_string(entry, "ecosystem"), &ecosystem) ||
            !is_wanted(entry, ecosystem, package))
            continue;
        g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
        for (guint j = 0; j < indexes->len; j++)
            malware_index_find(indexes->pdata[j], ecosystem, json_member_string(entry, "name"),
                               lines);
        g_autofree char *advisory =
            malware_match(lines, ecosystem, json_member_string(entry, "version"),
                          settings_value(settings, "packages.ignore-advisories"));
        json_object_set_new(entry, "vm", json_string(vm_name(vm)));
        if (advisory)
            json_object_set_new(entry, "malware", json_string(advisory));
        json_array_append(list, entry);
    }
    if (!entries)
        g_prefix_error(error, "%s: ", vm_name(vm));
    return entries != NULL;
}

json_t *packages_list(const Vm *vm, const char *package, GError **error)
{
    g_autofree char *wanted = package ? package_approval_canonical(package, error) : NULL;
    json_auto_t *list = json_array();
    if ((package && !wanted) || (vm && !list_vm(vm, wanted, list, error)))
        return NULL;
    g_autoptr(GPtrArray) vms = vm ? NULL : vm_list();
    for (guint i = 0; vms && i < vms->len; i++) {
        if (!list_vm(vms->pdata[i], wanted, list, error))
            return NULL;
    }
    return g_steal_pointer(&list);
}

json_t *packages_held(const Vm *vm, GError **error)
{
    return vm_is_alive(vm) ? vm_call(vm, "packages-held", NULL, error) : json_array();
}

static gboolean add_all(Vm *vm, const char *setting, const char *const *entries, User *user,
                        GError **error)
{
    for (; *entries; entries++) {
        if (!config_list_add(vm, setting, *entries, user, error))
            return FALSE;
    }
    return TRUE;
}

gboolean packages_allow(Vm *vm, const char *const *packages, User *user, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (; *packages; packages++) {
        g_autofree char *approval = package_approval_canonical(*packages, error);
        if (!approval)
            return FALSE;
        g_strv_builder_add(builder, approval);
    }
    g_auto(GStrv) approvals = g_strv_builder_end(builder);
    return add_all(vm, "packages.allow", (const char *const *)approvals, user, error);
}

/* @packages again, with the gateway's verdicts. */
static json_t *survey(const Vm *vm, json_t *packages, User *user, GError **error)
{
    json_auto_t *judged = json_array();
    gsize count = json_array_size(packages);
    for (gsize start = 0; start < count; start += SURVEY_BATCH_SIZE) {
        progress_report(user_progress(user), "Asking the registries",
                        (double)start / (double)count);
        json_t *batch = json_array();
        for (gsize i = start; i < MIN(count, start + SURVEY_BATCH_SIZE); i++)
            json_array_append(batch, json_array_get(packages, i));
        json_auto_t *answer =
            vm_call(vm, "packages-survey", json_pack("{so}", "packages", batch), error);
        if (!answer) {
            progress_end(user_progress(user));
            return NULL;
        }
        json_array_extend(judged, answer);
    }
    progress_end(user_progress(user));
    return g_steal_pointer(&judged);
}

/* Tells the user of what does not pass, and returns the approvals that would help. */
static GStrv review(json_t *judged, User *user, guint *unknown_count)
{
    g_autoptr(GStrvBuilder) approvals = g_strv_builder_new();
    gsize i;
    json_t *package;
    json_array_foreach (judged, i, package) {
        const char *verdict = json_member_string(package, "verdict") ?: "unknown";
        const char *reason = json_member_string(package, "reason");
        g_autofree char *approval = g_strdup_printf(
            "%s:%s@%s", json_member_string(package, "ecosystem"),
            json_member_string(package, "name"), json_member_string(package, "version"));
        if (g_str_equal(verdict, "young") || g_str_equal(verdict, "undated")) {
            user_notice(user, "%s", reason);
            g_strv_builder_add(approvals, approval);
        } else if (g_str_equal(verdict, "malware")) {
            user_notice(user, "%s, and stays refused", reason);
        } else if (g_str_equal(verdict, "unknown")) {
            user_notice(user, "%s is passed over: %s", approval, reason);
            ++*unknown_count;
        }
    }
    return g_strv_builder_end(approvals);
}

gboolean packages_allow_lockfiles(Vm *vm, const char *const *lockfiles, const char *folder,
                                  User *user, GError **error)
{
    json_auto_t *packages = lockfiles_read(lockfiles, folder, error);
    json_auto_t *judged =
        packages && vm_start(vm, user, error) ? survey(vm, packages, user, error) : NULL;
    if (!judged)
        return FALSE;
    guint unknown_count = 0;
    g_auto(GStrv) approvals = review(judged, user, &unknown_count);
    guint count = g_strv_length(approvals);
    if (unknown_count && unknown_count == json_array_size(judged))
        return error_set(error, VMCTL_ERROR_FAILED,
                         "no entry could be dated; check the registries with 'vmctl net ls'");
    if (!count) {
        user_notice(user, "none of %zu entries is too young",
                    json_array_size(judged) - unknown_count);
        return TRUE;
    }
    if (!user_confirm(user, "Approve these %u of %zu entries?", count, json_array_size(judged)))
        return error_set(error, VMCTL_ERROR_REFUSED, "nothing was approved; --yes approves them");
    return packages_allow(vm, (const char *const *)approvals, user, error);
}

gboolean packages_allow_scripts(Vm *vm, const char *const *packages, User *user, GError **error)
{
    for (const char *const *each = packages; *each; each++) {
        if (!package_check_script_approval(*each, error))
            return FALSE;
    }
    return add_all(vm, "packages.scripts", packages, user, error);
}

gboolean packages_run_skipped_scripts(const Vm *vm, const char *const *packages,
                                      const WireCommand *streams, User *user, GError **error)
{
    if (!vm_is_alive(vm)) {
        user_notice(user, "'npm rebuild' or 'pnpm rebuild' in the VM runs what was skipped");
        return TRUE;
    }
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, WIRE_GUEST_PROGRAM, WIRE_RUN_SKIPPED_SCRIPTS, NULL);
    for (; *packages; packages++) {
        g_autofree char *name = g_strndup(*packages, 1 + strcspn(*packages + 1, "@"));
        g_strv_builder_add(builder, name);
    }
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    WireCommand command = *streams;
    command.argv = (const char *const *)argv;
    int status = vm_exec_if_running(vm, &command, user, error);
    return status == 0 ||
           (status > 0 && error_set(error, VMCTL_ERROR_FAILED,
                                    "the scripts are approved, but one failed; mend the cause "
                                    "and run this again"));
}

static gboolean update_feed(const char *feed, GError **error)
{
    g_autofree char *program = program_find(FEED_PROGRAM, error);
    g_auto(GStrv) environment = feed_environment(feed);
    g_autoptr(GError) failure = NULL;
    if (!program)
        return FALSE;
    if (process_run((const char *[]){program, NULL}, (const char *const *)environment, NULL,
                    &failure))
        return TRUE;
    json_auto_t *state = feed_describe(feed);
    return error_set(error, VMCTL_ERROR_FAILED,
                     "cannot update the malware feed %s (packages.feed names it): %s",
                     json_member_string(state, "feed"),
                     json_member_string(state, "failure") ?: failure->message);
}

json_t *packages_update(const Vm *vm, User *user, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return NULL;
    g_auto(GStrv) feeds = feed_list(settings_text(settings, "packages.feed"));
    g_autoptr(GError) failure = NULL;
    if (!*feeds)
        error_set(&failure, VMCTL_ERROR_INVALID, "packages.feed is none; set it to osv or a URL");
    json_auto_t *states = json_array();
    for (char **feed = feeds; *feed; feed++) {
        progress_report(user_progress(user), "Fetching the malware feed", -1);
        update_feed(*feed, failure ? NULL : &failure);
        json_array_append_new(states, feed_describe(*feed));
    }
    progress_end(user_progress(user));
    json_auto_t *fetched = failure ? NULL : packages_list(NULL, NULL, &failure);
    if (!fetched) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    json_t *malware = json_array();
    gsize i;
    json_t *entry;
    json_array_foreach (fetched, i, entry) {
        if (json_object_get(entry, "malware"))
            json_array_append(malware, entry);
    }
    return json_pack("{sO so}", "feeds", states, "malware", malware);
}
