#include "core/vm-disks.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"
#include "core/builder.h"
#include "core/machine-args.h"
#include "core/recipe-proposal.h"
#include "core/recipe.h"
#include "images/base/kernel.h"
#include "images/delta/disk.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#define DISK_SIZE_UNIT ((guint64)1 << 20)

/* More than a guest writes between two of the supervisor's ticks, unless the disk is small. */
#define RESERVE_BYTES ((guint64)2 << 30)
#define RESERVE_DIVISOR 20

gboolean vm_check_room(const Vm *vm, guint64 bytes, GError **error)
{
    struct statvfs disk;
    if (statvfs(vm->state_dir, &disk) < 0)
        return TRUE;
    guint64 needed = bytes + MIN(RESERVE_BYTES, disk.f_blocks * disk.f_frsize / RESERVE_DIVISOR);
    if (disk.f_bavail * disk.f_frsize >= needed)
        return TRUE;
    g_autofree char *size = text_format_size(needed);
    return error_set(
        error, VMCTL_ERROR_FAILED,
        "the host's disk under %s has less than %s free; make room, for example with 'vmctl prune'",
        vm->state_dir, size);
}

gboolean vm_has_disks(const Vm *vm)
{
    return json_object_get(vm->record, "disks") != NULL;
}

static char *first_system_layer(Vm *vm, const Settings *settings, User *user, GError **error)
{
    if (builder_layer(vm))
        return g_strdup(builder_layer(vm));
    g_autoptr(Settings) agreed =
        recipe_propose(vm, settings, user, error) ? vm_settings(vm, error) : NULL;
    return agreed ? recipe_layer_ensure(agreed, user, error) : NULL;
}

static gboolean create(Vm *vm, const Settings *settings, guint64 data_size, User *user,
                       GError **error)
{
    auto_fd hold = layers_hold(error);
    if (hold < 0)
        return FALSE;
    g_autofree char *layer = first_system_layer(vm, settings, user, error);
    g_autofree char *kernel = layer ? kernel_ensure(user_progress(user), error) : NULL;
    g_autofree char *blank = kernel ? blank_data_layer_ensure(data_size, error) : NULL;
    g_autofree char *system = vm_disk_path(vm, "system");
    g_autofree char *data = vm_disk_path(vm, "data");

    /* A used data disk with no word of it in the record means that the record was lost. */
    struct stat status;
    if (blank && stat(data, &status) == 0 && (guint64)status.st_size > DISK_SIZE_UNIT)
        return error_set(error, VMCTL_ERROR_EXISTS,
                         "%s belongs to a VM whose record is gone; move it away or run 'vmctl rm'",
                         data);
    return blank && disk_create(system, layer, error) && disk_create(data, blank, error) &&
           vm_update(vm,
                     json_pack("{ss s{ss ss} sI}", "kernel", kernel, "disks", "system", layer,
                               "data", blank, "data_disk_size", (json_int_t)data_size),
                     error);
}

/* The guest grows the file system when it finds the disk larger. */
static gboolean grow(Vm *vm, guint64 size, GError **error)
{
    g_autofree char *program = program_find_host("qemu-img", "qemu-utils", error);
    g_autofree char *path = vm_disk_path(vm, "data");
    g_autofree char *bytes = g_strdup_printf("%" G_GUINT64_FORMAT, size);
    return program &&
           process_run((const char *[]){program, "resize", "-f", "qcow2", path, bytes, NULL}, NULL,
                       NULL, error) &&
           vm_update(
               vm,
               json_pack("{sI sb}", "data_disk_size", (json_int_t)size, "data_disk_grown", TRUE),
               error);
}

/* A restore records the snapshot's layers first, so that a kill leaves either state whole. */
static gboolean empty_tops(Vm *vm, GError **error)
{
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        const char *name = machine_disk_names[disk];
        g_autofree char *top = vm_disk_path(vm, name);
        if (!disk_create(top, json_member_string(json_object_get(vm->record, "disks"), name),
                         error))
            return FALSE;
    }
    return vm_update(vm, json_pack("{sb}", "tops_are_stale", FALSE), error);
}

gboolean vm_disks_mend(Vm *vm, GError **error)
{
    return !json_member_bool(vm->record, "tops_are_stale") || empty_tops(vm, error);
}

gboolean vm_disks_seal(Vm *vm, gboolean skips_empty, GError **error)
{
    if (!vm_disks_mend(vm, error))
        return FALSE;
    json_auto_t *layers = json_deep_copy(json_object_get(vm->record, "disks"));
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        const char *name = machine_disk_names[disk];
        const char *parent = json_member_string(layers, name);
        g_autofree char *top = vm_disk_path(vm, name);
        if (!disk_recover(top, parent, error))
            return FALSE;
        if (skips_empty && disk_is_blank(top, parent))
            continue;
        g_autofree char *layer = layer_adopt(top, parent, error);
        if (!layer)
            return FALSE;
        json_object_set_new(layers, name, json_string(layer));
    }
    if (!vm_update(vm, json_pack("{sO}", "disks", layers), error))
        return FALSE;
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        g_autofree char *top = vm_disk_path(vm, machine_disk_names[disk]);
        if (!disk_recover(top, json_member_string(layers, machine_disk_names[disk]), error))
            return FALSE;
    }
    return TRUE;
}

gboolean vm_disks_prepare(Vm *vm, const Settings *settings, gboolean is_waking, User *user,
                          GError **error)
{
    guint64 wanted =
        (guint64)settings_number(settings, "vm.disk") / DISK_SIZE_UNIT * DISK_SIZE_UNIT;
    if (!vm_has_disks(vm))
        return create(vm, settings, wanted, user, error);

    recipe_mention_change(vm, settings, user);
    if (!vm_disks_mend(vm, error))
        return FALSE;
    guint64 size = (guint64)json_member_int(vm->record, "data_disk_size");
    if (wanted < size) {
        g_autofree char *text = text_format_size(size);
        user_notice(user, "a disk cannot shrink, so '%s' keeps its %s whatever vm.disk says",
                    vm_name(vm), text);
    }
    return wanted <= size || is_waking || grow(vm, wanted, error);
}

GStrv vm_disk_chain(const Vm *vm, const char *disk, GError **error)
{
    const char *layer = json_member_string(json_object_get(vm->record, "disks"), disk);
    g_autofree char *top = vm_disk_path(vm, disk);
    if (!layer) {
        error_set(error, VMCTL_ERROR_NOT_FOUND, "'%s' has no disks yet; start it with 'vmctl up'",
                  vm_name(vm));
        return NULL;
    }
    g_auto(GStrv) layers = disk_recover(top, layer, error) ? layer_chain(layer, error) : NULL;
    if (!layers)
        return NULL;
    g_autoptr(GStrvBuilder) chain = g_strv_builder_new();
    g_strv_builder_add(chain, top);
    g_strv_builder_addv(chain, (const char **)layers);
    return g_strv_builder_end(chain);
}
