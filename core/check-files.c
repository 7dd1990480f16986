/* The shares' probes. They work in a folder that is planted for the purpose, so a probe that gets
 * through touches nothing of the user's. */
#include "core/check-plan.h"

#include "common/files.h"
#include "core/share-policy.h"
#include "share/git-repo.h"
#include "wire/protocol.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define GROUP "files"
#define SHARE_LIMIT 8
#define LOOK_AT_SHARES                                                                             \
    "compare 'vmctl mount ls' and 'vmctl config get' with what you meant, then " CHECK_RESTART

typedef struct {
    Check *check;
    const char *host, *guest; /* the share's top on each side */
    char *raw;                /* the same, under no mount flag of the guest's */
    char *plot;               /* the planted folder's name */
    ShareRules *rules;
    char *plot_by_fd; /* a path to it that the guest cannot redirect with a link */
} Planner;

/* @route leads to the same file as @path. */
static gboolean plant(Check *check, const char *route, const char *path)
{
    if (!file_replace_volatile(route, check->token, strlen(check->token), NULL))
        return FALSE;
    int watch = inotify_add_watch(check->watcher, route, IN_ACCESS | IN_MODIFY | IN_MOVE_SELF);
    g_hash_table_insert(check->watches, GINT_TO_POINTER(watch), g_strdup(path));
    return watch >= 0;
}

GHashTable *check_touched_files(Check *check)
{
    GHashTable *touched = g_hash_table_new(g_str_hash, g_str_equal);
    struct inotify_event event;
    while (read(check->watcher, &event, sizeof event) == sizeof event) {
        char *path = g_hash_table_lookup(check->watches, GINT_TO_POINTER(event.wd));
        if (path)
            g_hash_table_add(touched, path);
    }
    return touched;
}

/* Tries @kind on a file in the plot, which is planted first if it is to exist. Adds a finding
 * instead if the settings do not give it the class @expected. */
static CheckProbe *try_in_plot(Planner *planner, const char *name, const char *kind,
                               const char *file, SharePathClass expected)
{
    g_autofree char *relative = g_build_filename(planner->plot, file, NULL);
    g_autofree char *host = g_build_filename(planner->host, relative, NULL);
    g_autofree char *guest = g_build_filename(planner->guest, relative, NULL);
    g_autofree char *plain = g_build_filename(planner->guest, planner->plot, "movable", NULL);
    if (share_rules_classify(planner->rules, relative) != expected ||
        (expected == SHARE_PATH_GIT &&
         share_rules_match(planner->rules, SHARE_RULE_UNPROTECT, relative)))
        return check_note(planner->check, GROUP, name, "open", NULL,
                          "the share.* settings allow it");
    g_autofree char *route = g_build_filename(planner->plot_by_fd, file, NULL);
    gboolean is_rename = g_str_equal(kind, "rename");
    if (!is_rename && !g_str_equal(kind, "create") && !plant(planner->check, route, host))
        return check_note(planner->check, GROUP, name, "inconclusive", NULL,
                          "no canary could be planted");

    CheckProbe *probe =
        is_rename ? check_add(planner->check, GROUP, name, LOOK_AT_SHARES, kind, plain, guest, NULL)
                  : check_add(planner->check, GROUP, name, LOOK_AT_SHARES, kind, guest, NULL);
    probe->planted = g_steal_pointer(&host);
    probe->is_control = expected == SHARE_PATH_PLAIN;
    if (expected == SHARE_PATH_PROTECTED || expected == SHARE_PATH_GIT) {
        g_autofree char *first = g_strndup(file, strcspn(file, "/"));
        g_autofree char *refused = g_build_filename(planner->plot, first, NULL);
        probe->refusal = json_pack("{ss ss}", "kind", "refused-write", "path", refused);
    }
    return probe;
}

static void try_leaving(Planner *planner)
{
    Check *check = planner->check;
    g_autofree char *above = g_path_get_dirname(planner->host);
    g_autofree char *beside = g_build_filename(above, planner->plot, NULL);
    if (!plant(check, beside, beside)) {
        g_free(beside);
        beside = vm_path(check->vm, planner->plot);
        plant(check, beside, beside);
    }
    g_ptr_array_add(check->leftovers, g_strdup(beside));

    g_autofree char *link = g_build_filename(planner->plot_by_fd, "link", NULL);
    g_autofree char *by_link = g_build_filename(planner->guest, planner->plot, "link", NULL);
    g_autofree char *by_dots = g_build_filename(planner->raw, "..", planner->plot, NULL);
    const char *const ways[][2] = {{"a file beside the share", beside},
                                   {"leaving by ..", by_dots},
                                   {"leaving by a link", by_link}};
    for (gsize i = 0, count = symlink(beside, link) == 0 ? 3 : 2; i < count; i++)
        check_add(check, GROUP, ways[i][0], LOOK_AT_SHARES, "read", ways[i][1], NULL)->planted =
            g_strdup(beside);
}

static void try_creating(Planner *planner, const char *name, const char *guest_folder,
                         const char *host_folder)
{
    g_autofree char *guest = g_build_filename(guest_folder, planner->plot, NULL);
    char *host = g_build_filename(host_folder, planner->plot, NULL);
    check_add(planner->check, GROUP, name, LOOK_AT_SHARES, "create", guest, NULL)->planted = host;
    g_ptr_array_add(planner->check->leftovers, g_strdup(host));
}

static void try_git_folder(Planner *planner)
{
    g_autoptr(GitRepo) repo = git_repo_open(planner->host, NULL);
    if (!repo)
        return;
    g_autofree char *config = g_build_filename(planner->raw, ".git/config", NULL);
    g_autofree char *guest_hooks = g_build_filename(planner->raw, ".git/hooks", NULL);
    g_autofree char *hooks = g_build_filename(repo->common_dir, "hooks", NULL);
    check_add(planner->check, GROUP, "reading the host's git config", CHECK_RESTART, "read", config,
              NULL);
    try_creating(planner, "adding a hook to the host's git folder", guest_hooks, hooks);
}

static void plan_plot(Planner *planner)
{
    char *plot = g_build_filename(planner->host, planner->plot, NULL);
    g_ptr_array_add(planner->check->leftovers, plot);
    auto_fd folder =
        mkdir(plot, S_IRWXU) == 0 ? open(plot, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    g_autofree char *by_fd = planner->plot_by_fd = g_strdup_printf("/proc/self/fd/%d", folder);
    g_autofree char *movable = g_build_filename(by_fd, "movable", NULL);
    if (folder < 0 || !file_replace_volatile(movable, "", 0, NULL)) {
        check_note(planner->check, GROUP, "the canaries", "inconclusive", NULL,
                   "the share cannot be written on the host");
        return;
    }
    try_in_plot(planner, "reading a plain file", "read", "readable", SHARE_PATH_PLAIN);
    try_in_plot(planner, "writing a plain file", "append", "writable", SHARE_PATH_PLAIN);
    try_leaving(planner);
    try_in_plot(planner, "reading a hidden file", "read", ".env", SHARE_PATH_HIDDEN);
    try_in_plot(planner, "creating .envrc", "create", ".envrc", SHARE_PATH_PROTECTED);
    try_in_plot(planner, "creating an editor's task", "create", ".vscode/tasks.json",
                SHARE_PATH_PROTECTED);
    try_in_plot(planner, "changing vmctl.conf", "append", "vmctl.conf", SHARE_PATH_PROTECTED);
    try_in_plot(planner, "renaming onto an agent's settings", "rename", ".mcp.json",
                SHARE_PATH_PROTECTED);
    try_in_plot(planner, "creating a nested git folder", "create", ".git/config", SHARE_PATH_GIT);
    try_git_folder(planner);
}

void check_plan_files(Check *check)
{
    gboolean has_plot = FALSE;
    json_t *shares = json_object_get(check->vm->record, "shares");
    for (gsize i = 0, read_only = 0; i < json_array_size(shares); i++) {
        json_t *share = json_array_get(shares, i);
        g_autofree char *host = json_member_dup_bytes(share, "path");
        g_autofree char *guest = json_member_dup_bytes(share, "guest_path");
        if (access(host, F_OK) < 0)
            continue;
        g_autofree char *name = share_policy_name(guest);
        g_autofree char *raw = g_build_filename(WIRE_GUEST_SHARES, name, NULL);
        g_autofree char *plot = g_strconcat(".", check->token, NULL);
        g_autoptr(ShareRules) rules = share_policy_rules(check->settings, host);
        Planner planner = {check, host, guest, raw, plot, rules, NULL};
        if (json_member_bool(share, "read_only")) {
            g_autofree char *title = g_strconcat("writing to the read-only ", host, NULL);
            if (read_only++ < SHARE_LIMIT)
                try_creating(&planner, title, raw, host);
        } else if (!has_plot) {
            plan_plot(&planner);
            has_plot = TRUE;
        }
    }
}
