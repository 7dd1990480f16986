#include "core/git-vm.h"

#include "core/share-policy.h"
#include "core/vm-control.h"
#include "core/vm-status.h"
#include "wire/git-sync.h"

GitLayout *vm_git_layout_new(const Vm *vm, const Settings *settings)
{
    GitLayout *layout = git_layout_new(vm_is_sandbox(vm) ? NULL : GIT_SYNC_STORE);
    gsize index;
    json_t *listed;
    json_array_foreach (json_object_get(vm->record, "shares"), index, listed) {
        g_autofree char *path = json_member_dup_bytes(listed, "path");
        g_autofree char *guest_path = json_member_dup_bytes(listed, "guest_path");
        if (!path || !guest_path)
            continue;
        g_autoptr(ShareRules) rules = share_policy_rules(settings, path);
        git_layout_add_share(layout, path, guest_path, json_member_bool(listed, "read_only"),
                             rules);
    }
    return layout;
}

char *vm_git_state_folder(const Vm *vm)
{
    return vm_path(vm, "git");
}

VmGit *vm_git_open(const Vm *vm, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return NULL;
    VmGit *git = g_new0(VmGit, 1);
    git->state_folder = vm_git_state_folder(vm);
    git->guest = (GitGuest){.vm_id = vm->id, .state_folder = git->state_folder};
    git->layout = vm_git_layout_new(vm, settings);
    git_layout_discover(git->layout);
    return git;
}

void vm_git_free(VmGit *git)
{
    git_layout_unref(git->layout);
    g_free(git->state_folder);
    g_free(git);
}

gboolean vm_git_sync(const Vm *vm, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (vm_is_alive(vm))
        json_decref(vm_call(vm, "git.sync", NULL, &failure));
    if (!failure || error_is(failure, VMCTL_ERROR_CLOSED))
        return TRUE;
    g_propagate_error(error, g_steal_pointer(&failure));
    return FALSE;
}

char *vm_git_describe_pending(const json_t *entry)
{
    const char *state = json_member_string(entry, "state");
    const char *name = json_member_string(entry, "name");
    const char *reason = json_member_string(entry, "reason");
    if (g_str_equal(state, "waiting"))
        return g_strdup_printf("'%s' waits for 'vmctl review': %s", name, reason);
    if (g_str_equal(state, "stranded"))
        return g_strdup_printf("'%s' has moved in the VM only: %s", name, reason);
    return g_strdup_printf("'%s' has moved on the host only: %s", name, reason);
}

static void add_mirror_losses(const VmGit *git, const GitMirror *mirror, GStrvBuilder *losses)
{
    json_auto_t *state = git_exchange_pending(&git->guest, mirror, NULL);
    const char *worktree = mirror->first->repo->worktree;
    gint64 stashes = json_member_int(state, "stashes");
    g_autofree char *stash_line = g_strdup_printf("%" G_GINT64_FORMAT " git stash%s in %s", stashes,
                                                  stashes == 1 ? "" : "es", worktree);
    if (stashes > 0)
        g_strv_builder_add(losses, stash_line);
    gsize index;
    json_t *entry;
    json_array_foreach (json_object_get(state, "pending"), index, entry) {
        const char *ref = json_member_string(entry, "ref");
        const char *name = json_member_string(entry, "name");
        g_autofree char *line = NULL;
        if (ref)
            line = g_strdup_printf("the unreviewed '%s' in %s, whose commits stay at %s", name,
                                   worktree, ref);
        else if (g_str_equal(json_member_string(entry, "state"), "stranded"))
            line = g_strdup_printf("the commits of '%s' in %s (%s)", name, worktree,
                                   json_member_string(entry, "reason"));
        if (line)
            g_strv_builder_add(losses, line);
    }
}

void vm_git_add_losses(const Vm *vm, GStrvBuilder *losses)
{
    gboolean is_current = vm_git_sync(vm, NULL);
    g_autoptr(VmGit) git = vm_git_open(vm, NULL);
    if (!git || !g_file_test(git->state_folder, G_FILE_TEST_IS_DIR))
        return;
    for (guint i = 0; i < git->layout->mirrors->len; i++)
        add_mirror_losses(git, git->layout->mirrors->pdata[i], losses);
    g_autofree char *mark = g_build_filename(git->state_folder, VM_GIT_SETTLED, NULL);
    if (git->layout->mirrors->len > 0 &&
        !(vm_is_running(vm) ? is_current : g_file_test(mark, G_FILE_TEST_EXISTS)))
        g_strv_builder_add(losses, "any commits that it made after its last exchange with the "
                                   "host; 'vmctl up' fetches them");
}

/* A fork is on the same repository, and its stashes and reflogs may be this VM's. */
static GStrv list_heirs(const Vm *vm)
{
    g_autoptr(GStrvBuilder) heirs = g_strv_builder_new();
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++) {
        const Vm *other = vms->pdata[i];
        if (!g_str_equal(other->id, vm->id) && json_object_get(other->record, "forked_from") &&
            json_equal(json_object_get(other->record, "repository"),
                       json_object_get(vm->record, "repository")))
            g_strv_builder_add(heirs, other->id);
    }
    return g_strv_builder_end(heirs);
}

void vm_git_release(const Vm *vm)
{
    g_auto(GStrv) heirs = list_heirs(vm);
    g_autoptr(VmGit) git = vm_git_open(vm, NULL);
    for (guint i = 0; git && i < git->layout->mirrors->len; i++)
        git_exchange_release(&git->guest, git->layout->mirrors->pdata[i],
                             (const char *const *)heirs, NULL);
}
