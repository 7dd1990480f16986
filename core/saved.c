#include "core/saved.h"

#include "common/files.h"
#include "common/text.h"
#include "core/machine-args.h"

#include <stdint.h>
#include <sys/stat.h>

#define SAVED_FOLDERS "saved"

char *saved_new_name(void)
{
    return text_random_hex(6);
}

char *saved_folder(const Vm *vm, const char *name)
{
    return g_build_filename(vm->state_dir, SAVED_FOLDERS, name, NULL);
}

json_t *saved_load_machine(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, SAVED_MACHINE, NULL);
    return json_file_load(path, SAVED_FORMAT, error);
}

static gboolean names(json_t *entry, const char *name)
{
    return g_strcmp0(json_member_string(entry, "saved"), name) == 0;
}

guint64 saved_release(const Vm *vm, const char *folder)
{
    g_autofree char *name = g_path_get_basename(folder);
    const char *key;
    json_t *snapshot;
    json_object_foreach (json_object_get(vm->record, "snapshots"), key, snapshot) {
        if (names(snapshot, name))
            return 0;
    }
    if (names(json_object_get(vm->record, "wake"), name))
        return 0;
    guint64 size = path_disk_usage(folder);
    return folder_remove_tree(folder, NULL) ? size : 0;
}

guint64 saved_collect(const Vm *vm)
{
    guint64 freed = 0;
    g_autofree char *all = vm_path(vm, SAVED_FOLDERS);
    g_auto(GStrv) found = folder_list(all);
    for (char **name = found; *name; name++) {
        g_autofree char *folder = saved_folder(vm, *name);
        freed += saved_release(vm, folder);
    }
    return freed;
}

gboolean vm_is_hibernated(const Vm *vm)
{
    return json_object_get(vm->record, "wake") != NULL;
}

static json_t *describe_tops(const Vm *vm)
{
    json_t *tops = json_array();
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        g_autofree char *path = vm_disk_path(vm, machine_disk_names[disk]);
        struct stat top = {0};
        stat(path, &top);
        json_array_append_new(tops,
                              json_sprintf("%jd %jd.%ld", (intmax_t)top.st_size,
                                           (intmax_t)top.st_mtim.tv_sec, top.st_mtim.tv_nsec));
    }
    return tops;
}

gboolean saved_record_hibernation(Vm *vm, const char *name, const char *boot_set, GError **error)
{
    return vm_update(vm,
                     json_pack("{s{ss ss sO so}}", "wake", "saved", name, "boot_set", boot_set,
                               "disks", json_object_get(vm->record, "disks"), "tops",
                               describe_tops(vm)),
                     error);
}

char *saved_hibernation(const Vm *vm, GError **error)
{
    json_t *wake = json_object_get(vm->record, "wake");
    json_auto_t *tops = wake ? describe_tops(vm) : NULL;
    if (wake &&
        (!json_equal(tops, json_object_get(wake, "tops")) ||
         !json_equal(json_object_get(vm->record, "disks"), json_object_get(wake, "disks")))) {
        error_set(error, VMCTL_ERROR_STALE,
                  "its disks have been changed or copied since it hibernated");
        return NULL;
    }
    return g_strdup(json_member_string(wake, "saved"));
}

static gboolean drop_wake(json_t *record, void *unused, GError **error)
{
    json_object_del(record, "wake");
    return TRUE;
}

gboolean saved_forget_hibernation(Vm *vm, GError **error)
{
    return !vm_is_hibernated(vm) || vm_edit(vm, drop_wake, NULL, error);
}
