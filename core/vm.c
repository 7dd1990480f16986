#include "core/vm.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/text.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_LIMIT 40
#define TRASH_PREFIX ".trash-"
#define RECORD_LOCK "record.lock"

/* A throwaway VM holds no lock for a moment after it is made. */
#define THROWAWAY_GRACE_SECONDS 5

static Vm *vm_new(const char *id)
{
    Vm *vm = g_new0(Vm, 1);
    vm->id = g_strdup(id);
    vm->state_dir = paths_data("vms", id, NULL);
    return vm;
}

void vm_free(Vm *vm)
{
    g_free(vm->id);
    g_free(vm->state_dir);
    json_decref(vm->record);
    g_free(vm);
}

const char *vm_name(const Vm *vm)
{
    const char *name = json_member_string(vm->record, "name");
    return name ? name : vm->id;
}

gboolean vm_is_throwaway(const Vm *vm)
{
    return json_member_bool(vm->record, "throwaway");
}

gboolean vm_is_sandbox(const Vm *vm)
{
    const char *owner = json_member_string(vm->record, "owner");
    return owner && !g_str_equal(owner, VM_OWNER_USER);
}

char *vm_path(const Vm *vm, const char *file)
{
    return g_build_filename(vm->state_dir, file, NULL);
}

char *vm_disk_path(const Vm *vm, const char *disk)
{
    return g_strdup_printf("%s/%s.qcow2", vm->state_dir, disk);
}

gboolean vm_reload(Vm *vm, GError **error)
{
    g_autofree char *path = vm_path(vm, VM_RECORD);
    json_t *record = json_file_load(path, VM_FORMAT, error);
    if (!record)
        return FALSE;
    /* Without its members it would pass for a sound record of a VM that has nothing. */
    if (!json_member_string(record, "name")) {
        json_decref(record);
        return error_set(error, VMCTL_ERROR_INVALID,
                         "%s is damaged; restore it from a backup, or give the "
                         "VM up with 'vmctl --vm %s rm'",
                         path, vm->id);
    }
    json_decref(vm->record);
    vm->record = record;
    return TRUE;
}

Vm *vm_open(const char *id, GError **error)
{
    g_autoptr(Vm) vm = vm_new(id);
    return vm_reload(vm, error) ? g_steal_pointer(&vm) : NULL;
}

Vm *vm_open_damaged(const char *id)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Vm) vm = vm_new(id);
    if (!vm_reload(vm, &error) && error_is(error, VMCTL_ERROR_NOT_FOUND))
        return NULL;
    if (error)
        vm->record =
            json_pack("{so so}", "name", json_bytes(id), "damage", json_bytes(error->message));
    return g_steal_pointer(&vm);
}

static int compare_names(gconstpointer one, gconstpointer other)
{
    return strcmp(vm_name(*(Vm *const *)one), vm_name(*(Vm *const *)other));
}

GPtrArray *vm_list(void)
{
    GPtrArray *vms = g_ptr_array_new_with_free_func((GDestroyNotify)vm_free);
    g_autofree char *folder = paths_data("vms", NULL);
    g_auto(GStrv) ids = folder_list(folder);
    for (char **id = ids; *id; id++) {
        Vm *vm = **id == '.' ? NULL : vm_open_damaged(*id);
        if (vm)
            g_ptr_array_add(vms, vm);
    }
    g_ptr_array_sort(vms, compare_names);
    return vms;
}

char *vm_plain_name(const char *wanted)
{
    g_autofree char *valid = g_utf8_make_valid(wanted, -1);
    g_autofree char *ascii = g_str_to_ascii(valid, "C");
    g_autoptr(GString) name = g_string_new(NULL);
    for (const char *at = ascii; *at && name->len < NAME_LIMIT; at++) {
        if (!g_ascii_isalnum(*at))
            continue;
        if (name->len > 0 && !g_ascii_isalnum(at[-1]))
            g_string_append_c(name, '-');
        g_string_append_c(name, g_ascii_tolower(*at));
    }
    return g_strdup(name->len ? name->str : "vm");
}

static char *free_name(const char *wanted)
{
    g_autoptr(GPtrArray) vms = vm_list();
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < vms->len; i++)
        g_hash_table_add(taken, (char *)vm_name(vms->pdata[i]));

    g_autofree char *stem = vm_plain_name(wanted);
    char *name = g_strdup(stem);
    for (int number = 2; g_hash_table_contains(taken, name); number++) {
        g_free(name);
        name = g_strdup_printf("%s-%d", stem, number);
    }
    return name;
}

static gboolean save(Vm *vm, json_t *record, GError **error)
{
    g_autofree char *path = vm_path(vm, VM_RECORD);
    return json_member_bool(record, "throwaway")
               ? json_file_save_volatile(path, record, VM_FORMAT, error)
               : json_file_save(path, record, VM_FORMAT, error);
}

static int lock_all_vms(GError **error)
{
    g_autofree char *folder = paths_data("vms", NULL);
    g_autofree char *path = paths_data("vms", ".lock", NULL);
    return folder_make(folder, error) ? file_lock(path, TRUE, error) : -1;
}

Vm *vm_create(const char *id, json_t *record, GError **error)
{
    json_auto_t *given = record;
    g_autofree char *random = text_random_hex(6);
    g_autofree char *random_id =
        g_strconcat(json_member_bool(given, "throwaway") ? VM_THROWAWAY_PREFIX : "", random, NULL);
    g_autoptr(Vm) vm = vm_new(id ? id : random_id);
    auto_fd lock = lock_all_vms(error);
    if (lock < 0)
        return NULL;
    g_autofree char *path = vm_path(vm, VM_RECORD);
    if (access(path, F_OK) == 0)
        return vm_open(vm->id, error);

    g_autofree char *wanted = json_member_dup_bytes(given, "name");
    g_autofree char *name = wanted ? free_name(wanted) : g_strdup(vm->id);
    g_autofree char *machine_id = text_random_hex(16);
    vm->record = json_pack("{ss ss sI ss s[] s{} s{}}", "name", name, "owner", VM_OWNER_USER,
                           "created", (json_int_t)time(NULL), "machine_id", machine_id, "shares",
                           "trusted", "settings");
    json_object_del(given, "name");
    json_object_update(vm->record, given);
    if (!folder_make(vm->state_dir, error) || !save(vm, vm->record, error))
        return NULL;
    return g_steal_pointer(&vm);
}

static int lock_and_reload(Vm *vm, const char *file, GError **error)
{
    g_autofree char *path = vm_path(vm, file);
    for (;;) {
        g_autoptr(GError) failure = NULL;
        auto_fd lock = file_lock(path, TRUE, &failure);
        if (lock >= 0 && vm_reload(vm, &failure)) {
            /* While we waited, the VM may have been removed and another made in its place. */
            struct stat held, current;
            if (fstat(lock, &held) == 0 && stat(path, &current) == 0 &&
                held.st_ino == current.st_ino)
                return g_steal_fd(&lock);
            continue;
        }
        if (error_is(failure, VMCTL_ERROR_NOT_FOUND))
            error_set(error, VMCTL_ERROR_NOT_FOUND,
                      "'%s' has just been removed; run the command again", vm_name(vm));
        else
            g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
}

int vm_lock(Vm *vm, GError **error)
{
    return lock_and_reload(vm, VM_OPERATION_LOCK, error);
}

gboolean vm_edit(Vm *vm, VmEditFunc edit, void *data, GError **error)
{
    auto_fd lock = lock_and_reload(vm, RECORD_LOCK, error);
    if (lock < 0)
        return FALSE;
    json_auto_t *edited = json_deep_copy(vm->record);
    if (!edit(edited, data, error) || (!json_equal(edited, vm->record) && !save(vm, edited, error)))
        return FALSE;
    json_decref(vm->record);
    vm->record = g_steal_pointer(&edited);
    return TRUE;
}

static gboolean set_members(json_t *record, void *members, GError **error)
{
    json_object_update(record, members);
    return TRUE;
}

gboolean vm_update(Vm *vm, json_t *members, GError **error)
{
    json_auto_t *owned = members;
    return vm_edit(vm, set_members, owned, error);
}

Settings *vm_settings(const Vm *vm, GError **error)
{
    if (!vm)
        return settings_load(NULL, NULL, error);
    if (vm_is_sandbox(vm))
        return settings_load_for_sandbox(json_object_get(vm->record, "settings"), error);
    return settings_load(json_object_get(vm->record, "trusted"),
                         json_object_get(vm->record, "settings"), error);
}

gboolean vm_delete_folder(const Vm *vm, GError **error)
{
    /* One rename makes the VM vanish whole. */
    g_autofree char *random = text_random_hex(6);
    g_autofree char *name = g_strconcat(TRASH_PREFIX, random, NULL);
    g_autofree char *trash = paths_data("vms", name, NULL);
    if (rename(vm->state_dir, trash) < 0)
        return error_errno(error, "cannot remove %s", vm->state_dir);
    return folder_remove_tree(trash, error);
}

static gboolean is_abandoned_throwaway(const Vm *vm)
{
    g_autofree char *operation = vm_path(vm, VM_OPERATION_LOCK);
    g_autofree char *supervisor = vm_path(vm, VM_SUPERVISOR_LOCK);
    struct stat status;
    return g_str_has_prefix(vm->id, VM_THROWAWAY_PREFIX) && stat(vm->state_dir, &status) == 0 &&
           (access(supervisor, F_OK) == 0 ||
            status.st_mtime + THROWAWAY_GRACE_SECONDS < time(NULL)) &&
           !file_is_locked(operation) && !file_is_locked(supervisor);
}

guint64 vm_collect_leftovers(void)
{
    guint64 freed = 0;
    g_autofree char *folder = paths_data("vms", NULL);
    g_auto(GStrv) ids = folder_list(folder);
    for (char **id = ids; *id; id++) {
        g_autoptr(Vm) vm = vm_new(*id);
        if (g_str_has_prefix(*id, TRASH_PREFIX) || is_abandoned_throwaway(vm)) {
            guint64 size = path_disk_usage(vm->state_dir);
            freed += folder_remove_tree(vm->state_dir, NULL) ? size : 0;
        }
    }
    return freed;
}
