#include "core/upgrade.h"

#include "common/files.h"
#include "core/builder.h"
#include "core/delta.h"
#include "core/recipe.h"
#include "core/saved.h"
#include "core/storage.h"
#include "core/vm-disks.h"
#include "core/vm-life.h"
#include "images/base/image.h"
#include "images/base/kernel.h"
#include "images/delta/disk.h"
#include "images/delta/inspect.h"

#define PACKAGE_LIST_LIMIT (256 << 10)

static const char *system_layer(const Vm *vm)
{
    return json_member_string(json_object_get(vm->record, "disks"), "system");
}

gboolean vm_is_outdated(const Vm *vm)
{
    g_autofree char *kernel = system_layer(vm) ? kernel_current() : NULL;
    return kernel && (image_is_outdated(system_layer(vm)) ||
                      g_strcmp0(kernel, json_member_string(vm->record, "kernel")) != 0);
}

/* The caller holds vm_lock(), which vm_stop() would want for waking a hibernated guest. No saved
 * memory may be left, as it would not match the new disk. */
static gboolean shut_down(Vm *vm, User *user, GError **error)
{
    if (vm_is_hibernated(vm) && !vm_launch(vm, NULL, NULL, user, error)) {
        g_prefix_error(error, "it is hibernated and does not wake; try 'vmctl stop --force': ");
        return FALSE;
    }
    return vm_reload(vm, error) && vm_stop(vm, FALSE, error) && vm_reload(vm, error) &&
           vm_disks_mend(vm, error);
}

/* Records @layer under the system disk, along with @members, and then makes its top. */
static gboolean put_system_on(Vm *vm, const char *layer, json_t *members, GError **error)
{
    g_autofree char *top = vm_disk_path(vm, "system");
    json_t *disks = json_deep_copy(json_object_get(vm->record, "disks"));
    json_object_set_new(disks, "system", json_string(layer));
    json_object_set_new(members, "disks", disks);
    return vm_update(vm, members, error) && disk_create(top, layer, error);
}

/* After a kill at any step the VM is whole, on the old system or the new. A NULL @layer keeps the
 * system disk. */
static gboolean switch_system(Vm *vm, const char *layer, const char *kernel, json_t *owed,
                              GError **error)
{
    g_autofree char *top = vm_disk_path(vm, "system");
    g_autofree char *old = NULL;
    if (layer && !(disk_recover(top, system_layer(vm), error) &&
                   (old = layer_adopt(top, system_layer(vm), error)) &&
                   put_system_on(vm, old, json_object(), error)))
        return FALSE;
    json_t *members =
        json_pack("{ss s{ss* sO*} sO?}", "kernel", kernel, UPGRADE_BEFORE, "system", old, "kernel",
                  json_object_get(vm->record, "kernel"), UPGRADE_OWED, owed);
    return layer ? put_system_on(vm, layer, members, error) : vm_update(vm, members, error);
}

/* A disk that cannot be read is the best of reasons to replace it. */
static json_t *examine_old_system(Vm *vm, User *user, GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_t *report = delta_diff(vm, TRUE, user, &failure);
    if (report || user_confirm(user,
                               "The old system disk cannot be read: %s\nUpgrade without "
                               "bringing its packages back?",
                               failure->message))
        return report ? report : json_object();
    error_set(error, VMCTL_ERROR_REFUSED,
              "cannot read the old system disk: %s; 'vmctl upgrade --yes' goes on without it",
              failure->message);
    return NULL;
}

static json_t *sound_package_names(json_t *names)
{
    json_t *sound = json_array();
    for (gsize i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && recipe_check_package(name, NULL))
            json_array_append_new(sound, json_string(name));
    }
    return sound;
}

/* Other network rules would build the same recipe anew, but are no reason to replace a system. */
static char *newest_system(const Vm *vm, const char *origin, const Settings *settings, User *user,
                           GError **error)
{
    gboolean is_newest =
        origin && !image_is_outdated(system_layer(vm)) && !recipe_has_changed(vm, settings);
    return is_newest ? g_strdup(origin) : recipe_layer_ensure(settings, user, error);
}

static gboolean move_to_newest(Vm *vm, json_t *result, User *user, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    if (lock < 0 || !vm_has_disks(vm))
        return lock >= 0;
    auto_fd hold = layers_hold(error);
    g_autoptr(Settings) settings = hold >= 0 ? vm_settings(vm, error) : NULL;
    g_autofree char *origin = inspect_origin(system_layer(vm), NULL);
    g_autofree char *layer = settings ? newest_system(vm, origin, settings, user, error) : NULL;
    g_autofree char *kernel = layer ? kernel_ensure(user_progress(user), error) : NULL;
    if (!kernel)
        return FALSE;
    gboolean is_new_system = g_strcmp0(origin, layer) != 0;
    if (!is_new_system && g_strcmp0(kernel, json_member_string(vm->record, "kernel")) == 0)
        return TRUE;

    if (!shut_down(vm, user, error))
        return FALSE;
    json_auto_t *report = is_new_system ? examine_old_system(vm, user, error) : json_object();
    if (!report)
        return FALSE;
    gsize index;
    json_t *change;
    json_array_foreach (json_object_get(report, "changes"), index, change) {
        if (!json_object_get(change, "package") && !json_object_get(change, "routine"))
            json_array_append(json_object_get(result, "left_behind"), change);
    }
    json_auto_t *owed = sound_package_names(json_object_get(report, "packages"));
    json_array_extend(owed, json_object_get(vm->record, UPGRADE_OWED));
    json_object_set_new(result, "upgraded", json_true());
    return switch_system(vm, is_new_system ? layer : NULL, kernel, owed, error);
}

/* Returns the names, a line each, of those that apt would not install. */
static char *install(Vm *vm, json_t *packages, User *user, GError **error)
{
    json_auto_t *words = json_pack("[s]", "restore");
    json_array_extend(words, packages);
    g_auto(GStrv) arguments = json_dup_bytes_array(words);
    g_auto(GStrv) command =
        builder_script_command(RECIPE_SCRIPT, (const char *const *)arguments, error);
    if (!command || !vm_start(vm, user, error))
        return NULL;
    auto_fd output = fd_new_capped(PACKAGE_LIST_LIMIT, error);
    WorkshopMeter meter = {user_progress(user), "Bringing packages back", 0};
    if (output < 0 || !builder_run(vm, (const char *const *)command, NULL, output, &meter, error))
        return NULL;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", output);
    return file_read(path, PACKAGE_LIST_LIMIT, NULL, error);
}

static gboolean restore_packages(Vm *vm, json_t *result, User *user, GError **error)
{
    json_auto_t *owed = json_incref(json_object_get(vm->record, UPGRADE_OWED));
    if (json_array_size(owed) == 0)
        return TRUE;
    g_autoptr(GError) failure = NULL;
    g_autofree char *lines = install(vm, owed, user, &failure);
    if (failure)
        user_notice(user, "cannot bring the packages back: %s\n'vmctl upgrade' tries again",
                    failure->message);
    g_auto(GStrv) missing = g_strsplit(lines ? lines : "", "\n", -1);
    gsize index;
    json_t *name;
    json_array_foreach (owed, index, name) {
        gboolean is_back =
            lines && !g_strv_contains((const char *const *)missing, json_string_value(name));
        json_array_append(json_object_get(result, is_back ? "restored" : "not_restored"), name);
    }
    return failure || vm_update(vm, json_pack("{sn}", UPGRADE_OWED), error);
}

json_t *vm_upgrade(Vm *vm, User *user, GError **error)
{
    json_auto_t *result =
        json_pack("{sb s[] s[] s[]}", "upgraded", FALSE, "restored", "not_restored", "left_behind");
    if (move_to_newest(vm, result, user, error) && restore_packages(vm, result, user, error))
        return g_steal_pointer(&result);
    g_prefix_error(error, "cannot upgrade '%s': ", vm_name(vm));
    return NULL;
}

static json_t *require_kept(const Vm *vm, GError **error)
{
    json_t *before = json_object_get(vm->record, UPGRADE_BEFORE);
    if (json_is_object(before))
        return json_incref(before);
    error_set(error, VMCTL_ERROR_NOT_FOUND, "'%s' keeps nothing from before an upgrade",
              vm_name(vm));
    return NULL;
}

gboolean vm_upgrade_undo(Vm *vm, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    auto_fd hold = lock >= 0 ? layers_hold(error) : -1;
    json_auto_t *before = hold >= 0 ? require_kept(vm, error) : NULL;
    return before && shut_down(vm, NULL, error) &&
           switch_system(vm, json_member_string(before, "system"),
                         json_member_string(before, "kernel"), NULL, error);
}

gboolean vm_upgrade_forget(Vm *vm, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    json_auto_t *before = lock >= 0 ? require_kept(vm, error) : NULL;
    return before && vm_update(vm, json_pack("{sn}", UPGRADE_BEFORE), error) && storage_tidy();
}
