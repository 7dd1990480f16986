#include "core/env-import.h"

#include "common/files.h"
#include "core/env-file.h"
#include "core/secrets.h"
#include "core/share-policy.h"
#include "core/vm-exec.h"
#include "share/git-run.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define HEADING "# The guest's own, from 'vmctl secret import'. The host has another.\n"

typedef struct {
    GPtrArray *entries;
    json_t *outcomes;     /* by key, in the file's order */
    json_t *hosts;        /* by key, arrays */
    json_t *replacements; /* by key */
} Plan;

static void plan_clear(Plan *plan)
{
    g_clear_pointer(&plan->entries, g_ptr_array_unref);
    json_decref(plan->outcomes);
    json_decref(plan->hosts);
    json_decref(plan->replacements);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

static const EnvEntry *find_entry(const Plan *plan, const char *key)
{
    for (guint i = 0; i < plan->entries->len; i++) {
        if (g_str_equal(((EnvEntry *)plan->entries->pdata[i])->key, key))
            return plan->entries->pdata[i];
    }
    return NULL;
}

static gboolean refuse_key(const char *key, GError **error)
{
    return error_set(error, VMCTL_ERROR_NOT_FOUND,
                     "the file has no key '%s'; write KEY, KEY@HOST or KEY=VALUE", key);
}

static gboolean decide(Plan *plan, const char *key, const char *outcome, GError **error)
{
    const char *earlier = json_member_string(plan->outcomes, key) ?: outcome;
    if (!g_str_equal(earlier, "left out") && !g_str_equal(earlier, outcome))
        return error_set(error, VMCTL_ERROR_INVALID, "%s is chosen in two ways; keep one", key);
    json_object_set_new(plan->outcomes, key, json_string(outcome));
    return TRUE;
}

static gboolean choose_one(Plan *plan, const char *choice, GError **error)
{
    g_autofree char *key = g_strndup(choice, strcspn(choice, "@="));
    const char *rest = choice + strlen(key);
    if (*rest == '=') {
        g_autofree char *line = g_strconcat(key, "=", NULL);
        g_autoptr(GPtrArray) parsed = env_file_parse(line, strlen(line), NULL);
        if (!parsed || parsed->len != 1 || !g_str_equal(((EnvEntry *)parsed->pdata[0])->key, key))
            return refuse_key(key, error);
        json_object_set_new(plan->replacements, key, json_bytes(rest + 1));
        return decide(plan, key, "replaced", error);
    }
    if (!find_entry(plan, key))
        return refuse_key(key, error);
    if (*rest == '@' && !json_object_get(plan->hosts, key))
        json_object_set_new(plan->hosts, key, json_array());
    if (*rest == '@')
        json_array_append_new(json_object_get(plan->hosts, key), json_bytes(rest + 1));
    return decide(plan, key, *rest ? "placeholder" : "copied", error);
}

static gboolean choose_matching(Plan *plan, const char *pattern, GError **error)
{
    gboolean has_match = FALSE;
    for (guint i = 0; i < plan->entries->len; i++) {
        const EnvEntry *entry = plan->entries->pdata[i];
        if (g_utf8_validate(pattern, -1, NULL) && g_pattern_match_simple(pattern, entry->key)) {
            has_match = TRUE;
            decide(plan, entry->key, "copied", NULL);
        }
    }
    return has_match || refuse_key(pattern, error);
}

static gboolean is_pattern(const char *choice)
{
    return strchr(choice, '*') && !strpbrk(choice, "@=");
}

static gboolean choose(Plan *plan, const char *const *choices, GError **error)
{
    for (guint i = 0; i < plan->entries->len; i++)
        decide(plan, ((EnvEntry *)plan->entries->pdata[i])->key, "left out", NULL);
    for (const char *const *choice = choices; *choice; choice++) {
        if (!is_pattern(*choice) && !choose_one(plan, *choice, error))
            return FALSE;
    }
    for (const char *const *choice = choices; *choice; choice++) {
        if (is_pattern(*choice) && !choose_matching(plan, *choice, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean store_secrets(const Plan *plan, Vm *vm, User *user, GError **error)
{
    json_auto_t *changes = json_object();
    const char *key;
    json_t *list;
    json_object_foreach (plan->hosts, key, list) {
        const EnvEntry *entry = find_entry(plan, key);
        if (!entry->value)
            return error_set(error, VMCTL_ERROR_INVALID,
                             "programs differ on what %s on line %d means, for its '$', '#' or "
                             "'\\'; put the value itself between single quotes",
                             key, entry->line);
        g_auto(GStrv) hosts = json_dup_bytes_array(list);
        json_t *change = secret_change(key, &(SecretSource){.value = entry->value},
                                       (const char *const *)hosts, error);
        if (!change)
            return FALSE;
        json_object_set_new(changes, key, change);
    }
    return !json_object_size(changes) || secrets_apply(vm, changes, user, error);
}

static GString *format_guest_file(const Plan *plan, json_t *secrets)
{
    GString *text = g_string_new(HEADING);
    const char *key;
    json_t *outcome;
    json_object_foreach (plan->outcomes, key, outcome) {
        g_autofree char *value =
            json_object_get(plan->hosts, key)
                ? json_member_dup_bytes(json_object_get(secrets, key), "placeholder")
                : json_member_dup_bytes(plan->replacements, key);
        g_autofree char *written = value ? env_file_quote(value) : NULL;
        if (written || g_str_equal(json_string_value(outcome), "copied"))
            g_string_append_printf(text, "%s=%s\n", key,
                                   written ? written : find_entry(plan, key)->written);
    }
    return text;
}

static gboolean is_tracked(const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GitRepo) repo = git_repo_find(folder, NULL);
    g_autofree char *listed =
        repo ? git_ask(repo, GIT_ARGS("ls-files", "--recurse-submodules", "--", path), NULL) : NULL;
    return repo && (!listed || *listed);
}

/* What the guest writes at any other path would replace the host's file. */
static gboolean check_private(const Vm *vm, const char *path, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return FALSE;
    g_autofree char *top = vm_share_around(vm, path);
    g_autoptr(ShareRules) rules = share_policy_rules(settings, NULL);
    const char *inside = top ? path + strlen(top) + 1 : path;
    if (!share_path_is_private(share_rules_classify(rules, inside)))
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "the guest sees the host's %s; add it to the setting share.hide first",
                         path);
    return !is_tracked(path) ||
           error_set(error, VMCTL_ERROR_REFUSED,
                     "git tracks %s, so the guest sees it; 'git rm --cached' it first", path);
}

/* The host's name for the place where the guest's file goes. */
static char *find_destination(const Vm *vm, const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *real_folder = realpath(folder, NULL);
    g_autofree char *real = g_build_filename(real_folder ? real_folder : folder, name, NULL);
    g_autofree char *share = vm_share_around(vm, real);
    g_autofree char *top = json_member_dup_bytes(vm->record, "folder");
    if (!share && !top) {
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "'%s' has no project to put a .env in; use 'vmctl secret set'", vm_name(vm));
        return NULL;
    }
    g_autofree char *destination =
        share ? g_steal_pointer(&real) : g_build_filename(top, ".env", NULL);
    return check_private(vm, destination, error) ? g_steal_pointer(&destination) : NULL;
}

static gboolean write_in_guest(Vm *vm, const char *path, const GString *text, User *user,
                               GError **error)
{
    auto_fd content = memfd_create("env", MFD_CLOEXEC);
    if (content < 0 || !fd_write_all(content, text->str, text->len) ||
        lseek(content, 0, SEEK_SET) < 0)
        return error_errno(error, "cannot hold the guest's file");
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){"tee", path, NULL};
    command.input = content;
    int status = vm_exec(vm, &command, user, error);
    return status == 0 ||
           (status > 0 &&
            error_set(error, VMCTL_ERROR_FAILED,
                      "the guest could not write %s; remove what it has there", path));
}

json_t *env_import(Vm *vm, const char *path, const char *const *choices, User *user, GError **error)
{
    g_auto(Plan) plan = {env_file_read(path, error), json_object(), json_object(), json_object()};
    g_autofree char *destination =
        plan.entries && choose(&plan, choices, error) ? find_destination(vm, path, error) : NULL;
    json_auto_t *secrets =
        destination && store_secrets(&plan, vm, user, error) ? secrets_load(vm, error) : NULL;
    if (!secrets)
        return NULL;
    g_autofree char *guest_path = vm_guest_path(vm, destination);
    g_autoptr(GString) text = format_guest_file(&plan, secrets);
    if (!write_in_guest(vm, guest_path ? guest_path : destination, text, user, error))
        return NULL;
    return json_pack("{so sO}", "path", json_bytes(destination), "keys", plan.outcomes);
}
