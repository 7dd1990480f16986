#include "core/worktree.h"

#include "common/files.h"
#include "core/git-vm.h"
#include "core/mount.h"
#include "core/shareable.h"
#include "share/git-run.h"

#include <stdlib.h>

/* An empty file in the git folder of each worktree that vmctl made. */
#define MADE_MARK "vmctl-made"

typedef struct {
    GitRepo *repo;
    GPtrArray *worktrees;
    Vm *vm; /* NULL if there is none yet */
} Family;

static void family_clear(Family *family)
{
    git_repo_free(family->repo);
    g_clear_pointer(&family->worktrees, g_ptr_array_unref);
    g_clear_pointer(&family->vm, vm_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Family, family_clear)

static gboolean find_family(Family *family, const VmTarget *target, GError **error)
{
    family->vm = vm_find(target, target->name ? error : NULL);
    if (target->name && !family->vm)
        return FALSE;
    g_autofree char *folder = target->name ? json_member_dup_bytes(family->vm->record, "folder")
                                           : g_strdup(target->folder);
    g_autoptr(GError) failure = NULL;
    if (folder && (family->repo = git_repo_find(folder, &failure))) {
        family->worktrees = git_repo_worktrees(family->repo);
        return TRUE;
    }
    if (failure)
        return error_set(error, VMCTL_ERROR_INVALID, "%s", failure->message);
    return error_set(error, VMCTL_ERROR_NOT_FOUND,
                     "there is no git repository here; make one with 'git init'");
}

static char *mark_path(const GitRepo *worktree)
{
    return g_build_filename(worktree->git_dir, MADE_MARK, NULL);
}

static gboolean is_made_by_vmctl(const GitRepo *worktree)
{
    g_autofree char *mark = mark_path(worktree);
    return g_file_test(mark, G_FILE_TEST_EXISTS);
}

static json_t *describe(const GitRepo *worktree, const Vm *vm)
{
    g_autofree char *branch = git_repo_branch(worktree);
    g_autofree char *guest_path = vm ? vm_guest_path(vm, worktree->worktree) : NULL;
    return json_pack("{sososbsb}", "path", json_bytes(worktree->worktree), "branch",
                     json_bytes(branch), "shared", guest_path != NULL, "made_by_vmctl",
                     is_made_by_vmctl(worktree));
}

json_t *worktree_list(const VmTarget *target, GError **error)
{
    g_auto(Family) family = {0};
    if (!find_family(&family, target, error))
        return NULL;
    json_t *list = json_array();
    for (guint i = 0; i < family.worktrees->len; i++)
        json_array_append_new(list, describe(family.worktrees->pdata[i], family.vm));
    return list;
}

/* Canonical, though it does not exist yet. */
static char *choose_path(const Family *family, const char *folder, const char *branch,
                         const char *asked, GError **error)
{
    const GitRepo *first = family->worktrees->len ? family->worktrees->pdata[0] : family->repo;
    g_autofree char *flat = g_strdelimit(g_strdup(branch), "/", '-');
    g_autofree char *path = asked ? g_canonicalize_filename(asked, folder)
                                  : g_strconcat(first->worktree, "-", flat, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *real_parent = realpath(parent, NULL);
    if (!real_parent) {
        error_errno(error, "cannot put a worktree in %s", parent);
        return NULL;
    }
    if (g_file_test(path, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK)) {
        error_set(error, VMCTL_ERROR_EXISTS, "%s exists; name another folder after the branch",
                  path);
        return NULL;
    }
    return g_build_filename(real_parent, name, NULL);
}

static gboolean check_out(const GitRepo *repo, const char *branch, const char *path,
                          const char *start, GError **error)
{
    g_autofree char *local = g_strconcat("refs/heads/", branch, NULL);
    g_autofree char *remote = g_strconcat("refs/remotes/*/", branch, NULL);
    g_autofree char *found =
        git_ask(repo, GIT_ARGS("for-each-ref", "--format=%(refname)", remote), error);
    if (!found)
        return FALSE;
    gboolean exists = *found || git_do(repo, GIT_ARGS("rev-parse", "--verify", local), NULL, NULL);
    return git_do(repo,
                  exists && !start
                      ? GIT_ARGS("worktree", "add", "-q", "--", path, branch)
                      : GIT_ARGS("worktree", "add", "-q", "-b", branch, "--", path, start),
                  NULL, error);
}

static json_t *share(const GitRepo *worktree, User *user, GError **error)
{
    g_autoptr(Vm) vm = vm_ensure(&(VmTarget){.folder = worktree->worktree}, user, error);
    return vm ? describe(worktree, vm) : NULL;
}

json_t *worktree_add(const VmTarget *target, const char *branch, const char *path,
                     const char *start, User *user, GError **error)
{
    g_auto(Family) family = {0};
    if (!find_family(&family, target, error) || (family.vm && !vm_git_sync(family.vm, error)))
        return NULL;
    g_autofree char *ref = g_strconcat("refs/heads/", branch, NULL);
    if (*branch == '-' || !git_do(family.repo, GIT_ARGS("check-ref-format", ref), NULL, NULL)) {
        error_set(error, VMCTL_ERROR_INVALID, "'%s' cannot be a branch's name; choose another",
                  branch);
        return NULL;
    }
    for (guint i = 0; !path && !start && i < family.worktrees->len; i++) {
        g_autofree char *its_branch = git_repo_branch(family.worktrees->pdata[i]);
        if (g_strcmp0(its_branch, branch) == 0)
            return share(family.worktrees->pdata[i], user, error);
    }
    g_autofree char *folder = choose_path(&family, target->folder, branch, path, error);
    if (!folder || !shareable_check(folder, error) ||
        !check_out(family.repo, branch, folder, start, error))
        return NULL;
    g_autoptr(GitRepo) made = git_repo_open(folder, NULL);
    if (!made) {
        error_set(error, VMCTL_ERROR_FAILED, "the new worktree %s has vanished", folder);
        return NULL;
    }
    g_autofree char *mark = mark_path(made);
    return file_replace_volatile(mark, "", 0, error) ? share(made, user, error) : NULL;
}

static const GitRepo *find_worktree(const Family *family, const char *folder, const char *which,
                                    GError **error)
{
    g_autofree char *written = g_canonicalize_filename(which, folder);
    g_autofree char *path = realpath(written, NULL);
    for (guint i = 0; i < family->worktrees->len; i++) {
        const GitRepo *worktree = family->worktrees->pdata[i];
        g_autofree char *branch = git_repo_branch(worktree);
        if (g_strcmp0(branch, which) == 0 || g_strcmp0(worktree->worktree, path) == 0)
            return worktree;
    }
    error_set(error, VMCTL_ERROR_NOT_FOUND,
              "there is no worktree '%s'; 'vmctl worktree ls' lists them", which);
    return NULL;
}

static gboolean check_clean(const GitRepo *worktree, GError **error)
{
    g_autofree char *changes = git_ask(
        worktree,
        GIT_ARGS("status", "--porcelain", "--untracked-files=normal", "--ignored=matching"), error);
    return changes &&
           (!*changes ||
            error_set(error, VMCTL_ERROR_REFUSED,
                      "%s has uncommitted changes or ignored files; commit or move them, or lose "
                      "them with --force:\n%.2000s",
                      worktree->worktree, changes));
}

gboolean worktree_remove(const VmTarget *target, const char *which, gboolean force, User *user,
                         GError **error)
{
    g_auto(Family) family = {0};
    if (!find_family(&family, target, error) ||
        (family.vm && !vm_git_sync(family.vm, force ? NULL : error) && !force))
        return FALSE;
    const GitRepo *worktree = find_worktree(&family, target->folder, which, error);
    if (!worktree)
        return FALSE;
    if (g_str_equal(worktree->git_dir, worktree->common_dir))
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "%s is the main worktree; 'vmctl rm' removes its VM", worktree->worktree);
    gboolean deletes = is_made_by_vmctl(worktree);
    if (deletes && !force && !check_clean(worktree, error))
        return FALSE;
    g_autoptr(GError) failure = NULL;
    if (family.vm && !mount_remove(family.vm, worktree->worktree, &failure) &&
        !error_is(failure, VMCTL_ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return FALSE;
    }
    if (!deletes) {
        user_notice(user, "vmctl did not make %s, so it stays on the host", worktree->worktree);
        return TRUE;
    }
    const GitRepo *first = family.worktrees->pdata[0];
    return git_do(first,
                  force ? GIT_ARGS("worktree", "remove", "--force", "--", worktree->worktree)
                        : GIT_ARGS("worktree", "remove", "--", worktree->worktree),
                  NULL, error);
}
