#include "core/review.h"

#include "common/files.h"
#include "core/git-vm.h"
#include "core/share-policy.h"
#include "share/changes.h"
#include "share/git-review.h"

static gboolean review_mirror(const VmGit *git, const GitMirror *mirror, GitReview *review,
                              gboolean mark_done, json_t *report, GError **error)
{
    json_auto_t *state = git_exchange_pending(&git->guest, mirror, error);
    if (!state)
        return FALSE;
    g_auto(GStrv) ids = json_dup_bytes_array(json_object_get(state, "commits"));
    json_auto_t *commits =
        git_review_add_commits(review, mirror->first, (const char *const *)ids, error);
    json_array_extend(json_object_get(report, "pending"), json_object_get(state, "pending"));
    json_array_extend(json_object_get(report, "commits"), commits);
    return commits && (!mark_done || git_exchange_mark_reviewed(&git->guest, mirror,
                                                                (const char *const *)ids, error));
}

static gboolean review_share(const Vm *vm, const VmGit *git, const GitShare *share,
                             gboolean mark_done, json_t *report, GError **error)
{
    g_autofree char *name = share_policy_name(share->guest_path);
    g_autoptr(ShareChanges) changes = share_changes_load(vm->state_dir, name, error);
    if (!changes)
        return FALSE;
    g_autoptr(GitReview) review = git_review_new(git->layout, share);
    for (guint i = 0; i < changes->paths->len; i++)
        git_review_add_path(review, changes->paths->pdata[i]);
    for (guint i = 0; i < git->layout->mirrors->len; i++) {
        const GitMirror *mirror = git->layout->mirrors->pdata[i];
        if (mirror->first->share == share &&
            !review_mirror(git, mirror, review, mark_done, report, error))
            return FALSE;
    }
    json_auto_t *files = git_review_files(review);
    json_array_extend(json_object_get(report, "files"), files);
    if (changes->is_incomplete || git_review_is_cut_short(review))
        json_object_set_new(report, "incomplete", json_true());
    return !mark_done || share_changes_clear(vm->state_dir, name, changes, error);
}

static void put_risky_first(json_t *report)
{
    json_t *sorted = json_array();
    for (int risky = 1; risky >= 0; risky--) {
        gsize index;
        json_t *file;
        json_array_foreach (json_object_get(report, "files"), index, file) {
            if ((json_member_string(file, "risk") != NULL) == risky)
                json_array_append(sorted, file);
        }
    }
    json_object_set_new(report, "files", sorted);
}

json_t *vm_review(const Vm *vm, gboolean mark_done, GError **error)
{
    /* A guest that spoils the exchange must not keep its changes from being shown. */
    g_autoptr(GError) failure = NULL;
    vm_git_sync(vm, &failure);
    g_autoptr(VmGit) git = vm_git_open(vm, error);
    if (!git)
        return NULL;
    json_auto_t *report =
        json_pack("{s[]s[]s[]sbsbso}", "pending", "files", "commits", "incomplete", FALSE, "done",
                  mark_done, "failure", json_bytes(failure ? failure->message : NULL));
    for (guint i = 0; i < git->layout->shares->len; i++) {
        if (!review_share(vm, git, git->layout->shares->pdata[i], mark_done, report, error))
            return NULL;
    }
    put_risky_first(report);
    return json_incref(report);
}

static gboolean has_waiting(const VmGit *git, const GitMirror *mirror, const char *name)
{
    json_auto_t *state = git_exchange_pending(&git->guest, mirror, NULL);
    gsize index;
    json_t *entry;
    json_array_foreach (json_object_get(state, "pending"), index, entry) {
        if (g_str_equal(json_member_string(entry, "name"), name) &&
            g_str_equal(json_member_string(entry, "state"), "waiting"))
            return TRUE;
    }
    return FALSE;
}

static const GitMirror *choose_mirror(const VmGit *git, const char *folder, const char *name,
                                      GError **error)
{
    const GitMirror *any = NULL;
    const GitMirror *nearest = NULL;
    guint count = 0;
    for (guint i = 0; i < git->layout->mirrors->len; i++) {
        const GitMirror *mirror = git->layout->mirrors->pdata[i];
        if (!has_waiting(git, mirror, name))
            continue;
        any = mirror;
        count++;
        /* Submodules come after their superprojects. */
        if (folder && path_is_within(folder, mirror->first->repo->worktree))
            nearest = mirror;
    }
    if (count == 0)
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "nothing called '%s' waits for review; 'vmctl review' lists what does", name);
    else if (count > 1 && !nearest)
        error_set(error, VMCTL_ERROR_INVALID,
                  "'%s' waits in several repositories; run this in the one that you mean", name);
    return count == 1 ? any : nearest;
}

gboolean vm_review_settle(const Vm *vm, const char *folder, const char *name, const char *commit,
                          gboolean accept, GError **error)
{
    g_autoptr(VmGit) git = vm_git_open(vm, error);
    const GitMirror *mirror = git ? choose_mirror(git, folder, name, error) : NULL;
    return mirror && git_exchange_settle(&git->guest, mirror, name, commit, accept, error) &&
           vm_git_sync(vm, error);
}
