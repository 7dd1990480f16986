#include "core/storage.h"

#include "common/files.h"
#include "common/paths.h"
#include "core/recipe.h"
#include "core/vm.h"
#include "images/base/boot-set.h"
#include "images/base/image.h"
#include "images/delta/layer.h"

#include <sys/stat.h>

#define ID_CHARACTERS G_CSET_a_2_z G_CSET_DIGITS "-"

typedef struct {
    StorageCollection how;
    guint64 *freed;
} Collection;

static void add_id(GHashTable *ids, const char *id)
{
    if (id && *id && !id[strspn(id, ID_CHARACTERS)] && !g_hash_table_contains(ids, id))
        g_hash_table_add(ids, g_strdup(id));
}

static void add_strings(GHashTable *ids, json_t *value)
{
    add_id(ids, json_string_value(value));
    for (gsize i = 0; i < json_array_size(value); i++)
        add_strings(ids, json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        add_strings(ids, member);
}

static gboolean add_vms(GHashTable *ids, GError **error)
{
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++) {
        const Vm *vm = vms->pdata[i];
        if (json_object_get(vm->record, "damage"))
            return error_set(error, VMCTL_ERROR_REFUSED,
                             "the record of '%s' is damaged, so any image may be its; mend it, or "
                             "run 'vmctl --vm %s rm'",
                             vm_name(vm), vm_name(vm));
        add_strings(ids, vm->record);
    }
    return TRUE;
}

static gboolean add_images(GHashTable *ids, StorageCollection how, GError **error)
{
    g_auto(GStrv) names = image_names();
    for (char **name = names; *name; name++) {
        g_autoptr(Image) image = image_open(*name, error);
        if (!image)
            return FALSE;
        add_id(ids, image->layer);
    }
    g_auto(GStrv) recipes = recipe_layers();
    for (char **layer = recipes; how == STORAGE_TIDY && *layer; layer++) {
        json_auto_t *record = layer_load(*layer, NULL);
        const char *parent = json_member_string(record, "parent");
        if (parent && g_hash_table_contains(ids, parent))
            add_id(ids, *layer);
    }
    return TRUE;
}

static gboolean discard_unused(const char *kind, GHashTable *used, guint64 *freed, GError **error)
{
    g_autofree char *folder = paths_data(kind, NULL);
    g_auto(GStrv) ids = folder_list(folder);
    for (char **id = ids; *id; id++) {
        g_autofree char *path = g_build_filename(folder, *id, NULL);
        if (!g_hash_table_contains(used, *id) && !workshop_discard(path, freed, error))
            return FALSE;
    }
    return TRUE;
}

/* A boot set and its kernel keep each other. */
static gboolean collect_kernels(GHashTable *used, guint64 *freed, GError **error)
{
    g_autofree char *current = kernel_current();
    add_id(used, current);
    g_autofree char *folder = paths_data("boot", NULL);
    g_auto(GStrv) ids = folder_list(folder);
    for (char **id = ids; *id; id++) {
        g_autoptr(BootSet) set = boot_set_open(*id, NULL);
        if (set &&
            (g_hash_table_contains(used, *id) || g_hash_table_contains(used, set->kernel_id))) {
            add_id(used, *id);
            add_id(used, set->kernel_id);
        }
    }
    return discard_unused("boot", used, freed, error) &&
           discard_unused("kernels", used, freed, error);
}

/* The lock that keeps layers from being taken up meanwhile covers kernels too. */
static gboolean find_users(GHashTable *ids, gpointer data, GError **error)
{
    const Collection *collection = data;
    return add_images(ids, collection->how, error) && add_vms(ids, error) &&
           collect_kernels(ids, collection->freed, error);
}

gboolean storage_collect(StorageCollection how, guint64 *freed, GError **error)
{
    *freed += workshops_sweep();
    Collection collection = {how, freed};
    return layers_collect(find_users, &collection, how == STORAGE_PRUNE, freed, error);
}

gboolean storage_tidy(void)
{
    storage_collect(STORAGE_TIDY, &(guint64){0}, NULL);
    return TRUE;
}

static gboolean is_used_by(const Vm *vm, const char *id)
{
    const char *layer = json_member_string(json_object_get(vm->record, "disks"), "system");
    g_auto(GStrv) lineage = layer ? layer_lineage(layer, NULL) : NULL;
    return g_strcmp0(json_member_string(vm->record, "kernel"), id) == 0 ||
           (lineage && g_strv_contains((const char *const *)lineage, id));
}

static json_t *new_row(const char *kind, const char *folder_name, const char *id, GPtrArray *vms)
{
    json_t *users = json_array();
    for (guint i = 0; i < vms->len; i++) {
        if (is_used_by(vms->pdata[i], id))
            json_array_append_new(users, json_bytes(vm_name(vms->pdata[i])));
    }
    g_autofree char *folder = paths_data(folder_name, id, NULL);
    return json_pack("{ss so sI so}", "kind", kind, "id", json_bytes(id), "size",
                     (json_int_t)path_disk_usage(folder), "vms", users);
}

static void list_layers(json_t *rows, gboolean recipes, GPtrArray *vms)
{
    g_autofree char *folder = paths_data("layers", NULL);
    g_auto(GStrv) ids = folder_list(folder);
    for (char **id = ids; *id; id++) {
        json_auto_t *record = layer_load(*id, NULL);
        json_t *details = json_object_get(record, "details");
        json_auto_t *image = image_details(*id, NULL);
        const char *name = json_member_string(image, "image");
        if (!name || !json_object_get(details, recipes ? "recipe" : "image"))
            continue;
        g_autoptr(Image) current = image_open(name, NULL);
        json_t *row = new_row(recipes ? "recipe" : "image", "layers", *id, vms);
        json_object_update_new(row, json_pack("{ss sO* sb sO* sO* sO*}", "name", name, "created",
                                              json_object_get(record, "created"), "outdated",
                                              !current || image_is_outdated(*id), "source",
                                              json_object_get(details, "source"), "digest",
                                              json_object_get(details, "digest"), "recipe",
                                              json_object_get(details, "recipe")));
        json_array_append_new(rows, row);
    }
}

static void list_kernels(json_t *rows, GPtrArray *vms)
{
    g_autofree char *current = kernel_current();
    g_autofree char *folder = paths_data("kernels", NULL);
    g_auto(GStrv) ids = folder_list(folder);
    for (char **id = ids; *id; id++) {
        g_autofree char *release = kernel_release(*id);
        g_autofree char *path = paths_data("kernels", *id, "release", NULL);
        struct stat status;
        if (stat(path, &status) < 0)
            continue;
        json_t *row = new_row("kernel", "kernels", *id, vms);
        json_object_update_new(row, json_pack("{so sI sb}", "name", json_bytes(release), "created",
                                              (json_int_t)status.st_mtime, "outdated",
                                              g_strcmp0(current, *id) != 0));
        json_array_append_new(rows, row);
    }
}

json_t *storage_list(void)
{
    g_autoptr(GPtrArray) vms = vm_list();
    json_t *rows = json_array();
    list_layers(rows, FALSE, vms);
    list_layers(rows, TRUE, vms);
    list_kernels(rows, vms);
    return rows;
}
