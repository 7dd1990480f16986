/* A ref and the index that depends on it must move together. The index is locked as git locks it,
 * a draft of it is merged with the change, the ref is swapped, and the draft takes its place. The
 * lock is a link that names the VM and the commit, so that a later exchange can tell whether one
 * that a kill left behind is its own, and on which side of the swap it was left. */
#include "share/git-round.h"

#include "common/files.h"
#include "share/git-guard.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define REFLOG_MESSAGE "vmctl: from the VM"
#define LOCK_WAIT_MS 500
#define INDEX_LIMIT ((gsize)1 << 30)

typedef struct {
    char *index, *lock, *draft;
    char *mark; /* how this VM's locks begin */
    gboolean held;
} IndexPaths;

static IndexPaths index_paths(const GitRound *round, const GitTree *tree)
{
    char *index = g_build_filename(tree->repo->git_dir, "index", NULL);
    return (IndexPaths){index, g_strconcat(index, ".lock", NULL),
                        g_strconcat(index, ".vmctl", NULL),
                        g_strdup_printf("vmctl %s ", round->guest->vm_id), FALSE};
}

static void index_paths_clear(IndexPaths *paths)
{
    if (paths->held) {
        unlink(paths->draft);
        unlink(paths->lock);
    }
    g_free(paths->index);
    g_free(paths->lock);
    g_free(paths->draft);
    g_free(paths->mark);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(IndexPaths, index_paths_clear)

void git_move_recover(GitRound *round)
{
    for (guint i = 0; i < round->mirror->trees->len; i++) {
        const GitTree *tree = round->mirror->trees->pdata[i];
        g_auto(IndexPaths) paths = index_paths(round, tree);
        g_autofree char *mark = g_file_read_link(paths.lock, NULL);
        if (!mark || !g_str_has_prefix(mark, paths.mark))
            continue;
        paths.held = TRUE;
        g_autofree char *head =
            git_ask(tree->repo, GIT_ARGS("rev-parse", "--verify", "HEAD"), NULL);
        if (git_same(head, mark + strlen(paths.mark)))
            rename(paths.draft, paths.index);
    }
}

gboolean git_copy_index(const GitRepo *repo, const char *path, GError **error)
{
    g_autofree char *index = g_build_filename(repo->git_dir, "index", NULL);
    g_autofree char *stale_lock = g_strconcat(path, ".lock", NULL);
    unlink(stale_lock);
    unlink(path);
    /* Git never writes an index in place, so a second name is as good as a copy. */
    struct stat status;
    if (stat(index, &status) < 0 || link(index, path) == 0)
        return TRUE;
    gsize length;
    g_autofree char *bytes = file_read(index, INDEX_LIMIT, &length, error);
    return bytes && file_replace_volatile(path, bytes, length, error) &&
           (utimensat(AT_FDCWD, path, (struct timespec[]){status.st_mtim, status.st_mtim}, 0) ==
                0 ||
            error_errno(error, "cannot write %s", path));
}

static gboolean lock_index(IndexPaths *paths, const char *commit, GError **error)
{
    g_autofree char *mark = g_strconcat(paths->mark, commit, NULL);
    for (gint64 deadline = deadline_after(LOCK_WAIT_MS); symlink(mark, paths->lock) < 0;) {
        if (errno != EEXIST)
            return error_errno(error, "cannot lock %s", paths->index);
        if (g_get_monotonic_time() > deadline)
            return error_set(error, VMCTL_ERROR_BUSY, "git on the host holds %s", paths->lock);
        g_usleep(10 * G_TIME_SPAN_MILLISECOND);
    }
    return paths->held = TRUE;
}

static gboolean is_busy(const GitTree *tree)
{
    const char *const marks[] = {GIT_SYNC_BUSY_MARKS};
    for (gsize i = 0; i < G_N_ELEMENTS(marks); i++) {
        g_autofree char *path = g_build_filename(tree->repo->git_dir, marks[i], NULL);
        if (access(path, F_OK) == 0)
            return TRUE;
    }
    return FALSE;
}

static gboolean is_rebasing(const GitTree *tree, const char *branch)
{
    const char *const names[] = {"rebase-merge/head-name", "rebase-apply/head-name"};
    for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(tree->repo->git_dir, names[i], NULL);
        g_autofree char *text = file_read(path, PATH_MAX, NULL, NULL);
        if (text && g_str_equal(g_strchomp(text), branch))
            return TRUE;
    }
    return FALSE;
}

/* Finds the worktree that stands on @branch, if any. Fails if the branch is not ours to move. */
static gboolean find_holder(const GitRound *round, const char *branch, const GitTree **holder,
                            GError **error)
{
    *holder = NULL;
    for (guint i = 0; i < round->mirror->trees->len; i++) {
        const GitTree *tree = round->mirror->trees->pdata[i];
        g_autofree char *head = git_repo_head(tree->repo, NULL);
        if (is_rebasing(tree, branch))
            return error_set(error, VMCTL_ERROR_REFUSED, "the host is rebasing the branch");
        if (!git_same(head, branch))
            continue;
        if (*holder || !git_tree_follows(tree))
            return error_set(error, VMCTL_ERROR_REFUSED, "the branch is checked out in %s",
                             tree->repo->worktree);
        *holder = tree;
    }
    return TRUE;
}

/* A tracked file is not hidden, so even an old commit of the host's could uncover one. */
static gboolean check_uncovers_nothing(const GitTree *tree, const char *from, const char *to,
                                       GError **error)
{
    g_autoptr(GString) added = git_run(
        tree->repo, GIT_ARGS("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", from, to),
        NULL, error);
    gsize offset = 0;
    for (const char *name; added && (name = git_next_field(added, &offset));) {
        g_autofree char *path = git_tree_share_path(tree, name);
        if (share_path_is_private(share_rules_classify(tree->share->rules, path)))
            return error_set(error, VMCTL_ERROR_REFUSED,
                             "git would track %s, which is hidden from the VM", name);
    }
    return added != NULL;
}

static gboolean draft_index(const GitTree *tree, const IndexPaths *paths, const char *from,
                            const char *to, GError **error)
{
    g_autofree char *variable = g_strconcat("GIT_INDEX_FILE=", paths->draft, NULL);
    g_autoptr(GError) failure = NULL;
    if (!git_copy_index(tree->repo, paths->draft, error))
        return FALSE;
    return git_do(tree->repo, GIT_ARGS("read-tree", "-m", "-i", from, to),
                  &(GitOptions){.environment = GIT_ARGS(variable)}, &failure) ||
           error_set(error, VMCTL_ERROR_REFUSED,
                     "changes staged on the host are in the way (%s); commit or unstage them",
                     failure->message);
}

static gboolean swap_ref(const GitRepo *repo, const char *name, const char *old_id,
                         const char *value, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const char *const *arguments =
        git_sync_is_symbolic(value) ? GIT_ARGS("symbolic-ref", "-m", REFLOG_MESSAGE, name, value)
        : value ? GIT_ARGS("update-ref", "--no-deref", "-m", REFLOG_MESSAGE, name, value,
                           old_id ? old_id : "")
                : GIT_ARGS("update-ref", "--no-deref", "-d", name, old_id);
    return git_do(repo, arguments, NULL, &failure) ||
           error_set(error, VMCTL_ERROR_BUSY, "%s", failure->message);
}

static gboolean check_unmoved(const GitRound *round, const GitTree *tree, const char *value,
                              GError **error)
{
    const char *head = git_table_get(round->host, tree->head_key);
    g_autofree char *head_now = git_repo_head(tree->repo, NULL);
    gboolean unmoved = git_same(head, head_now);
    const char *const branches[] = {head, value};
    for (int i = 0; unmoved && i < 2; i++) {
        if (!git_sync_is_symbolic(branches[i]))
            continue;
        g_autofree char *id =
            git_ask(tree->repo, GIT_ARGS("rev-parse", "--verify", "-q", branches[i]), NULL);
        unmoved = git_same(id, git_table_resolve(round->host, branches[i]));
    }
    return unmoved || error_set(error, VMCTL_ERROR_BUSY, "the host moved at the same moment");
}

/* Sets @name, which is @tree's HEAD or the branch that it stands on. */
static gboolean move_checked_out(GitRound *round, const GitTree *tree, const char *name,
                                 const char *value, gboolean forced, GError **error)
{
    const char *old_id = git_table_resolve(round->host, git_table_get(round->host, tree->head_key));
    const char *new_id = git_table_resolve(round->host, value);
    gboolean changes = !git_same(old_id, new_id);
    const char *from = old_id || !changes ? old_id : git_sync_empty_tree(new_id);
    const char *to = new_id || !changes ? new_id : git_sync_empty_tree(old_id);
    if (changes && !forced && !check_uncovers_nothing(tree, from, to, error))
        return FALSE;

    g_auto(IndexPaths) paths = index_paths(round, tree);
    if (!lock_index(&paths, changes ? to : GIT_SYNC_NONE, error) ||
        !check_unmoved(round, tree, value, error))
        return FALSE;
    if (is_busy(tree))
        return error_set(error, VMCTL_ERROR_REFUSED, "a merge or rebase is under way on the host");
    if ((changes && !draft_index(tree, &paths, from, to, error)) ||
        !swap_ref(tree->repo, name, old_id, value, error))
        return FALSE;
    return !changes || rename(paths.draft, paths.index) == 0 ||
           error_errno(error, "cannot replace %s", paths.index);
}

static gboolean move(GitRound *round, const char *key, const char *value, gboolean forced,
                     GError **error)
{
    const GitTree *tree = git_mirror_find_tree(round->mirror, key);
    const GitTree *holder = NULL;
    const char *branch = tree ? value : key;
    if (!tree && !git_sync_is_symbolic(key))
        return error_set(error, VMCTL_ERROR_NOT_FOUND, "its worktree is gone");
    if (git_sync_is_symbolic(branch) && !find_holder(round, branch, &holder, error))
        return FALSE;
    if (holder && (tree || !value))
        return error_set(error, VMCTL_ERROR_REFUSED, "the branch is checked out in %s",
                         holder->repo->worktree);
    if (holder && !git_same(git_table_get(round->host, holder->head_key), key))
        return error_set(error, VMCTL_ERROR_BUSY, "the host switched to it at the same moment");
    if (tree || holder)
        return move_checked_out(round, tree ? tree : holder, tree ? "HEAD" : key, value, forced,
                                error);
    return swap_ref(round->repo, key, git_table_get(round->host, key), value, error);
}

gboolean git_move(GitRound *round, const char *key, const char *value, gboolean forced,
                  GError **error)
{
    if (!git_keep(round, error) || !move(round, key, value, forced, error))
        return FALSE;
    git_table_set(round->host, key, value);
    return TRUE;
}
