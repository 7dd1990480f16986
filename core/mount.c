#include "core/mount.h"

#include "common/files.h"
#include "core/share-policy.h"
#include "core/shareable.h"
#include "core/vm-control.h"
#include "share/beneath.h"
#include "share/git-repo.h"

#include <fcntl.h>
#include <stdlib.h>

typedef struct {
    const char *path;
    gboolean read_only;
} Wanted;

/* The rules see paths from the top of a share down, so they cannot guard the top itself. */
static gboolean check_not_guarded(const Vm *vm, const Wanted *wanted, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return FALSE;
    g_autoptr(ShareRules) rules = share_policy_rules(settings, NULL);
    SharePathClass class = share_rules_classify(rules, wanted->path);
    g_autofree char *above = g_strdup(wanted->path);
    for (char *slash = above + strlen(above); slash > above; slash = strrchr(above, '/')) {
        *slash = '\0';
        auto_fd folder = open(above, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && beneath_is_git_folder(folder, NULL))
            class = SHARE_PATH_GIT;
    }

    if (class == SHARE_PATH_GIT)
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "%s is never shared, because it is in a git folder; share a worktree",
                         wanted->path);
    if (class == SHARE_PATH_HIDDEN)
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "%s is hidden; take it out of share.hide first", wanted->path);
    return class == SHARE_PATH_PLAIN || wanted->read_only ||
           error_set(error, VMCTL_ERROR_REFUSED,
                     "the host may run what is in %s unasked; share it with --ro", wanted->path);
}

/* What lies in a writable share can be written through that one, whatever its own mode. */
static gboolean check_overlap(const Wanted *wanted, const char *path, gboolean read_only,
                              GError **error)
{
    if (path_is_within(wanted->path, path) && (!read_only || wanted->read_only))
        return error_set(error, VMCTL_ERROR_EXISTS,
                         "%s is already shared, as part of %s; share.protect and share.hide narrow "
                         "a share",
                         wanted->path, path);
    if (path_is_within(path, wanted->path) && !wanted->read_only)
        return error_set(error, VMCTL_ERROR_EXISTS,
                         "%s holds the share %s; add it with --ro, or add a folder beside that one",
                         wanted->path, path);
    return TRUE;
}

static gboolean add_to_record(json_t *record, void *data, GError **error)
{
    const Wanted *wanted = data;
    if (!json_object_get(record, "shares"))
        json_object_set_new(record, "shares", json_array());
    json_t *shares = json_object_get(record, "shares");
    json_t *same = NULL;
    gsize index;
    json_t *share;
    json_array_foreach (shares, index, share) {
        g_autofree char *path = json_member_dup_bytes(share, "path");
        g_autofree char *guest_path = json_member_dup_bytes(share, "guest_path");
        if (g_strcmp0(path, wanted->path) == 0)
            same = share;
        else if (g_strcmp0(guest_path, wanted->path) == 0)
            return error_set(error, VMCTL_ERROR_EXISTS,
                             "the VM sees %s at that path; remove it first", path);
        else if (path && !check_overlap(wanted, path, json_member_bool(share, "read_only"), error))
            return FALSE;
    }
    if (!same) {
        same = json_pack("{so so}", "path", json_bytes(wanted->path), "guest_path",
                         json_bytes(wanted->path));
        json_array_append_new(shares, same);
    }
    json_object_set_new(same, "read_only", json_boolean(wanted->read_only));
    return TRUE;
}

static gboolean confirm_unless_repository(const char *path, User *user, GError **error)
{
    g_autoptr(GitRepo) repo = git_repo_find(path, NULL);
    return (repo && g_strcmp0(repo->worktree, path) == 0) ||
           user_confirm(user, "%s is not the top of a git repository. Show it to the VM?", path) ||
           error_set(error, VMCTL_ERROR_REFUSED,
                     "%s is not the top of a git repository; share it all the same with --yes",
                     path);
}

gboolean mount_add(Vm *vm, const char *path, gboolean read_only, User *user, GError **error)
{
    g_autofree char *real = realpath(path, NULL);
    if (!real)
        return error_errno(error, "cannot share %s", path);
    if (!g_file_test(real, G_FILE_TEST_IS_DIR))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "%s is not a folder; copy a single file with 'vmctl cp'", path);
    Wanted wanted = {real, read_only};
    json_auto_t *trial = json_deep_copy(vm->record);
    return shareable_check(real, error) && check_not_guarded(vm, &wanted, error) &&
           add_to_record(trial, &wanted, error) && confirm_unless_repository(real, user, error) &&
           vm_edit(vm, add_to_record, &wanted, error) && vm_announce_change(vm, error);
}

/* The folder may be gone, or have become a link, so the path is tried as typed too. */
static gboolean remove_from_record(json_t *record, void *typed, GError **error)
{
    g_autofree char *literal = g_canonicalize_filename(typed, NULL);
    g_autofree char *real = realpath(typed, NULL);
    g_autofree char *own = json_member_dup_bytes(record, "folder");
    json_t *shares = json_object_get(record, "shares");
    gsize index;
    json_t *share;
    json_array_foreach (shares, index, share) {
        g_autofree char *path = json_member_dup_bytes(share, "path");
        if (!path || (!g_str_equal(path, literal) && g_strcmp0(path, real) != 0))
            continue;
        if (g_strcmp0(path, own) == 0 && g_strcmp0(path, real) == 0)
            return error_set(error, VMCTL_ERROR_REFUSED,
                             "%s is the VM's own folder; remove the VM with 'vmctl rm'", path);
        return json_array_remove(shares, index) == 0;
    }
    return error_set(error, VMCTL_ERROR_NOT_FOUND,
                     "%s is not shared; 'vmctl mount ls' lists what is", literal);
}

gboolean mount_remove(Vm *vm, const char *path, GError **error)
{
    return vm_edit(vm, remove_from_record, (void *)path, error) && vm_announce_change(vm, error);
}

json_t *mount_list(const Vm *vm)
{
    json_t *list = json_array();
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), index, share) {
        g_autofree char *path = json_member_dup_bytes(share, "path");
        json_t *entry = json_copy(share);
        json_object_set_new(entry, "missing",
                            json_boolean(!path || !g_file_test(path, G_FILE_TEST_IS_DIR)));
        json_array_append_new(list, entry);
    }
    return list;
}
