#include "core/fork.h"

#include "common/files.h"
#include "common/text.h"
#include "core/git-vm.h"
#include "core/saved.h"
#include "core/shareable.h"
#include "core/snapshot-files.h"
#include "core/snapshot.h"
#include "core/upgrade.h"
#include "core/vm-find.h"
#include "core/vm-life.h"
#include "images/delta/layer.h"
#include "share/git-run.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX_LIMIT ((gsize)1 << 30)

/* What a fork has of its own, or not at all. The rest of the record is policy, and is inherited. */
static const char *const uninherited[] = {"name",      "created", "machine_id",
                                          "snapshots", "wake",    UPGRADE_BEFORE};

/* The copied processes hold the parent's placeholders, and the copied disks its packages. */
static const char *const inherited_files[] = {"secrets.json", "packages.jsonl"};

typedef struct {
    Vm *parent;
    const char *name;
    char *original, *copy; /* the worktrees; NULL if there is none to copy */
    GitRepo *repo;
    gboolean has_made_copy;
} Fork;

static void fork_clear(Fork *fork)
{
    g_free(fork->original);
    g_free(fork->copy);
    g_clear_pointer(&fork->repo, git_repo_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fork, fork_clear)

static gboolean check_name(const char *name, GError **error)
{
    g_autofree char *plain = vm_plain_name(name);
    g_autoptr(Vm) taken = vm_find(&(VmTarget){.name = name}, NULL);
    if (!g_str_equal(plain, name))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "a VM's name has only small letters, digits and '-'; try '%s'", plain);
    return !taken || error_set(error, VMCTL_ERROR_EXISTS,
                               "there is a VM '%s' already; choose another name", name);
}

static gboolean plan_copy(Fork *fork, GError **error)
{
    fork->original = vm_is_throwaway(fork->parent)
                         ? NULL
                         : json_member_dup_bytes(fork->parent->record, "folder");
    if (!fork->original)
        return TRUE;
    fork->copy = g_strconcat(fork->original, "-", fork->name, NULL);
    fork->repo = git_repo_open(fork->original, NULL);
    g_autofree char *id = vm_id_of_place(fork->copy);
    g_autoptr(Vm) earlier = vm_open(id, NULL);
    if (earlier || access(fork->copy, F_OK) == 0)
        return error_set(error, VMCTL_ERROR_EXISTS,
                         "%s, or a VM of it, exists already; choose another name, or if a fork "
                         "was cut short, remove its worktree and branch with git",
                         fork->copy);
    return shareable_check(fork->copy, error);
}

/* With the index, what was staged in the original is staged in the copy. */
static gboolean copy_index(const Fork *fork, GError **error)
{
    g_autoptr(GitRepo) made = git_repo_open(fork->copy, NULL);
    g_autofree char *from = g_build_filename(fork->repo->git_dir, "index", NULL);
    g_autofree char *to = g_build_filename(made ? made->git_dir : "", "index", NULL);
    gsize length;
    g_autofree char *index = made ? file_read(from, INDEX_LIMIT, &length, NULL) : NULL;
    return !index || file_replace_volatile(to, index, length, error);
}

static gboolean make_copy(Fork *fork, GError **error)
{
    if (!fork->copy)
        return TRUE;
    fork->has_made_copy = fork->repo ? git_do(fork->repo,
                                              GIT_ARGS("worktree", "add", "-q", "--no-checkout",
                                                       "-b", fork->name, "--", fork->copy, "HEAD"),
                                              NULL, error)
                                     : mkdir(fork->copy, 0777) == 0 ||
                                           error_errno(error, "cannot create %s", fork->copy);
    g_autoptr(GHashTable) paths =
        fork->has_made_copy ? snapshot_files_list(fork->parent, fork->original, TRUE, error) : NULL;
    return paths &&
           snapshot_files_copy(fork->parent, fork->original, fork->copy, NULL, paths, error) &&
           (!fork->repo || copy_index(fork, error));
}

static void remove_copy(const Fork *fork)
{
    if (!fork->has_made_copy)
        return;
    if (fork->repo &&
        git_do(fork->repo, GIT_ARGS("worktree", "remove", "--force", "--", fork->copy), NULL, NULL))
        git_do(fork->repo, GIT_ARGS("branch", "-q", "-D", "--", fork->name), NULL, NULL);
    folder_remove_tree(fork->copy, NULL);
}

/* The parent's other folders are not copied, so the fork may read them but not change them. */
static void redirect_shares(const Fork *fork, json_t *record)
{
    json_auto_t *original = json_bytes(fork->original);
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(record, "shares"), index, share) {
        if (json_equal(json_object_get(share, "path"), original))
            json_object_set_new(share, "path", json_bytes(fork->copy));
        else
            json_object_set_new(share, "read_only", json_true());
    }
    json_object_set_new(record, "folder", json_bytes(fork->copy));
}

static Vm *create_child(const Fork *fork, json_t *captured, GError **error)
{
    json_t *record = json_deep_copy(fork->parent->record);
    for (gsize i = 0; i < G_N_ELEMENTS(uninherited); i++)
        json_object_del(record, uninherited[i]);
    settings_withhold(json_object_get(record, "trusted"), json_object_get(record, "settings"),
                      TRUE);
    g_autofree char *generation = text_random_hex(8);
    json_object_update_new(record, json_pack("{ss* ss sO sb ss}", "name", fork->name, "forked_from",
                                             vm_name(fork->parent), "disks",
                                             json_object_get(captured, "disks"), "tops_are_stale",
                                             TRUE, "generation", generation));
    if (fork->copy)
        redirect_shares(fork, record);
    g_autofree char *id = fork->copy ? vm_id_of_place(fork->copy) : NULL;
    return vm_create(id, record, error);
}

static gboolean inherit_files(const Vm *parent, const Vm *child, GError **error)
{
    g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (gsize i = 0; i < G_N_ELEMENTS(inherited_files); i++)
        g_hash_table_add(paths, g_strdup(inherited_files[i]));
    return snapshot_files_copy(child, parent->state_dir, child->state_dir, NULL, paths, error) &&
           snapshot_files_copy_private(child, parent->state_dir, child->state_dir, FALSE, error);
}

static gboolean hand_over_memory(const Vm *parent, const Vm *child, const char *saved,
                                 GError **error)
{
    g_autofree char *from = saved_folder(parent, saved);
    g_autofree char *to = saved_folder(child, saved);
    g_autofree char *above = g_path_get_dirname(to);
    return folder_make(above, error) &&
           (rename(from, to) == 0 || error_errno(error, "cannot move %s", from));
}

Vm *vm_fork(Vm *parent, const char *name, Link **tether, User *user, GError **error)
{
    g_auto(Fork) fork = {.parent = parent, .name = name};
    if (vm_is_throwaway(parent) ? !tether : !name) {
        error_set(error, VMCTL_ERROR_REFUSED,
                  "'%s' is a throwaway VM; fork a project's VM, by name", vm_name(parent));
        return NULL;
    }
    auto_fd lock = !name || check_name(name, error) ? snapshot_lock(parent, user, error) : -1;
    auto_fd hold = lock >= 0 && plan_copy(&fork, error) && vm_git_sync(parent, error)
                       ? layers_hold(error)
                       : -1;
    if (hold < 0)
        return NULL;

    g_autofree char *saved = saved_new_name();
    json_auto_t *captured = snapshot_capture(parent, saved, FALSE, error);
    g_autoptr(Vm) child =
        captured && make_copy(&fork, error) ? create_child(&fork, captured, error) : NULL;
    auto_fd child_lock = child ? vm_lock(child, error) : -1;
    gboolean has_memory = json_object_get(captured, "boot_set") != NULL;
    gboolean is_running = child_lock >= 0 && inherit_files(parent, child, error) &&
                          (!has_memory || hand_over_memory(parent, child, saved, error)) &&
                          vm_launch(child, has_memory ? saved : NULL, tether, user, error);
    saved_collect(parent);
    if (is_running)
        return g_steal_pointer(&child);

    if (child && vm_halt(child, NULL))
        vm_delete_folder(child, NULL);
    remove_copy(&fork);
    g_prefix_error(error, "cannot fork '%s': ", vm_name(parent));
    return NULL;
}
