#include "core/vm-find.h"

#include "common/files.h"
#include "common/text.h"
#include "core/shareable.h"
#include "core/vm-control.h"
#include "images/base/image.h"
#include "share/git-repo.h"

#define ID_DIGITS 12

typedef struct {
    char *top;        /* the worktree, or the folder itself */
    char *repository; /* NULL if there is none */
    Vm *vm;           /* NULL if there is none yet */
} Place;

static void place_clear(Place *place)
{
    g_free(place->top);
    g_free(place->repository);
    g_clear_pointer(&place->vm, vm_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Place, place_clear)

char *vm_id_of_place(const char *place)
{
    return text_short_hash(place, ID_DIGITS);
}

/* That there is no VM is no failure. */
static gboolean try_place(Place *place, const char *path, GError **error)
{
    g_autofree char *id = vm_id_of_place(path);
    g_autoptr(GError) failure = NULL;
    place->vm = vm_open(id, &failure);
    if (place->vm || error_is(failure, VMCTL_ERROR_NOT_FOUND))
        return TRUE;
    g_propagate_error(error, g_steal_pointer(&failure));
    return FALSE;
}

static gboolean locate_plain_folder(Place *place, const char *folder, GError **error)
{
    place->top = g_strdup(folder);
    g_autofree char *path = g_strdup(folder);
    for (char *slash = path + strlen(path); slash && slash > path && !place->vm;
         slash = strrchr(path, '/')) {
        *slash = '\0';
        if (!try_place(place, path, error))
            return FALSE;
        if (place->vm)
            place->top[strlen(path)] = '\0';
    }
    return TRUE;
}

static gboolean locate(Place *place, const char *folder, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(GitRepo) repo = git_repo_find(folder, &failure);
    if (failure) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return FALSE;
    }
    if (!repo)
        return locate_plain_folder(place, folder, error);
    place->top = g_strdup(repo->worktree);
    place->repository = g_strdup(repo->common_dir);
    /* A worktree has a VM of its own if it is a fork's, or had one before it was a repository. */
    return try_place(place, place->top, error) &&
           (place->vm || try_place(place, place->repository, error));
}

static Vm *find_by_name(const char *name, GError **error)
{
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++) {
        Vm *vm = vms->pdata[i];
        if (g_str_equal(vm_name(vm), name) || g_str_equal(vm->id, name))
            return g_ptr_array_steal_index(vms, i);
    }
    error_set(error, VMCTL_ERROR_NOT_FOUND, "there is no VM '%s'; 'vmctl ls' lists them", name);
    return NULL;
}

Vm *vm_find(const VmTarget *target, GError **error)
{
    if (target->name)
        return find_by_name(target->name, error);
    g_auto(Place) place = {0};
    if (locate(&place, target->folder, error) && !place.vm)
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "%s has no VM; make one with 'vmctl up', or name one with --vm", place.top);
    return g_steal_pointer(&place.vm);
}

static json_t *new_share(const char *path)
{
    return json_pack("{so so sb}", "path", json_bytes(path), "guest_path", json_bytes(path),
                     "read_only", FALSE);
}

static json_t *new_record(const Place *place)
{
    return json_pack("{so so s[o]}", "repository", json_bytes(place->repository), "folder",
                     json_bytes(place->top), "shares", new_share(place->top));
}

static gboolean may_share(const Place *place, User *user, GError **error)
{
    if (!shareable_check(place->top, error))
        return FALSE;
    return place->repository || place->vm ||
           user_confirm(user, "%s is not a git repository. Show it to a VM?", place->top) ||
           error_set(error, VMCTL_ERROR_REFUSED,
                     "%s is not a git repository; share it all the same with 'vmctl up --yes'",
                     place->top);
}

static char *mapped_path(json_t *record, const char *path)
{
    char *best = NULL;
    gsize best_length = 0;
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(record, "shares"), index, share) {
        g_autofree char *host = json_member_dup_bytes(share, "path");
        g_autofree char *guest = json_member_dup_bytes(share, "guest_path");
        if (host && guest && strlen(host) > best_length && path_is_within(path, host)) {
            best_length = strlen(host);
            g_free(best);
            best = g_strconcat(guest, path + best_length, NULL);
        }
    }
    return best;
}

char *vm_share_around(const Vm *vm, const char *path)
{
    char *best = NULL;
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), index, share) {
        g_autofree char *top = json_member_dup_bytes(share, "path");
        if (top && path_is_within(path, top) && (!best || strlen(top) > strlen(best))) {
            g_free(best);
            best = g_steal_pointer(&top);
        }
    }
    return best;
}

char *vm_guest_path(const Vm *vm, const char *path)
{
    return mapped_path(vm->record, path);
}

static gboolean has_share(json_t *record, const char *path)
{
    json_auto_t *wanted = json_bytes(path);
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(record, "shares"), index, share) {
        if (json_equal(json_object_get(share, "path"), wanted))
            return TRUE;
    }
    return FALSE;
}

static gboolean add_share(json_t *record, void *path, GError **error)
{
    if (!has_share(record, path))
        json_array_append_new(json_object_get(record, "shares"), new_share(path));
    return TRUE;
}

Vm *vm_ensure(const VmTarget *target, User *user, GError **error)
{
    if (target->name)
        return find_by_name(target->name, error);
    g_auto(Place) place = {0};
    if (!locate(&place, target->folder, error))
        return NULL;
    if (place.vm && has_share(place.vm->record, place.top))
        return g_steal_pointer(&place.vm);
    if (!may_share(&place, user, error))
        return NULL;

    if (!place.vm) {
        g_autofree char *id = vm_id_of_place(place.repository ? place.repository : place.top);
        g_autofree char *name = g_path_get_basename(place.top);
        json_t *record = new_record(&place);
        json_object_set_new(record, "name", json_bytes(name));
        if (!(place.vm = vm_create(id, record, error)))
            return NULL;
    }
    if (!has_share(place.vm->record, place.top) &&
        !(vm_edit(place.vm, add_share, place.top, error) && vm_announce_change(place.vm, error)))
        return NULL;
    return g_steal_pointer(&place.vm);
}

static gboolean locate_named(Place *place, const char *name, GError **error)
{
    if (!(place->vm = find_by_name(name, error)))
        return FALSE;
    place->top = json_member_dup_bytes(place->vm->record, "folder");
    place->repository = json_member_dup_bytes(place->vm->record, "repository");
    return TRUE;
}

Vm *vm_create_throwaway(const VmTarget *target, const char *image, User *user, GError **error)
{
    g_auto(Place) place = {0};
    if (!(target->name ? locate_named(&place, target->name, error)
                       : locate(&place, target->folder, error)))
        return NULL;
    if (place.repository && !shareable_check(place.top, error))
        return NULL;
    gboolean is_shared = place.top && may_share(&place, user, NULL);
    if (place.top && !is_shared)
        user_notice(user, "%s is not a repository, so the VM does not see it", place.top);

    json_t *parent = place.vm ? place.vm->record : NULL;
    json_t *settings = parent ? json_deep_copy(json_object_get(parent, "settings")) : json_object();
    settings_withhold(json_object_get(parent, "trusted"), settings, FALSE);
    if (image)
        json_object_set_new(settings, "vm.image", json_bytes(image));
    json_t *record = is_shared ? new_record(&place) : json_object();
    json_object_update_new(record,
                           json_pack("{sb so* sO*}", "throwaway", TRUE, "settings", settings,
                                     "trusted", json_object_get(parent, "trusted")));
    return vm_create(NULL, record, error);
}

char *vm_guest_working_folder(const Vm *vm, const char *folder)
{
    g_autofree char *own = json_member_dup_bytes(vm->record, "folder");
    char *path = folder ? vm_guest_path(vm, folder) : NULL;
    if (!path && own)
        path = vm_guest_path(vm, own);
    if (path)
        return path;
    const char *layer = json_member_string(json_object_get(vm->record, "disks"), "system");
    json_auto_t *image = layer ? image_details(layer, NULL) : NULL;
    const char *images_own = json_member_string(image, "working_folder");
    return g_strdup(images_own ? images_own : g_get_home_dir());
}
