#include "images/delta/layer.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "common/text.h"
#include "images/delta/qcow2.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LAYER_FORMAT 1
#define ID_DIGITS 32
#define CHAIN_LIMIT 1000

int layers_hold(GError **error)
{
    g_autofree char *folder = paths_data("layers", NULL);
    return folder_lock(folder, LOCK_SH, error);
}

char *layer_path(const char *id)
{
    return paths_data("layers", id, "layer.qcow2", NULL);
}

json_t *layer_load(const char *id, GError **error)
{
    g_autofree char *path = paths_data("layers", id, "layer.json", NULL);
    json_t *record = json_file_load(path, LAYER_FORMAT, error);
    if (!record)
        g_prefix_error(error, "the disk layer %s is missing or damaged: ", id);
    return record;
}

static gint64 modified_ns(const struct stat *status)
{
    return status->st_mtim.tv_sec * G_GINT64_CONSTANT(1000000000) + status->st_mtim.tv_nsec;
}

static gboolean refuse_altered(const char *path, GError **error)
{
    return error_set(error, VMCTL_ERROR_REFUSED,
                     "%s has been altered since it was sealed; restore it from a backup, or run "
                     "'vmctl image build' and then 'vmctl upgrade'",
                     path);
}

static gboolean verify(const char *id, json_t *record, GError **error)
{
    g_autofree char *path = layer_path(id);
    struct stat status;
    if (stat(path, &status) < 0)
        return error_errno(error, "cannot use the disk layer %s", path);
    if (status.st_size != json_member_int(record, "size"))
        return refuse_altered(path, error);
    const char *sealed = json_member_string(record, "sha256");
    if (!sealed || modified_ns(&status) == json_member_int(record, "modified"))
        return TRUE;

    /* A copy of the state folder has new times and the same content. */
    g_autofree char *sum = file_sha256(path, error);
    if (!sum)
        return FALSE;
    if (!g_str_equal(sum, sealed))
        return refuse_altered(path, error);
    g_autofree char *record_path = paths_data("layers", id, "layer.json", NULL);
    json_object_set_new(record, "modified", json_integer(modified_ns(&status)));
    return json_file_save(record_path, record, LAYER_FORMAT, error);
}

static GStrv descend(const char *top_id, gboolean checked_paths, GError **error)
{
    g_autoptr(GStrvBuilder) chain = g_strv_builder_new();
    g_autofree char *id = g_strdup(top_id);
    for (int depth = 0; id; depth++) {
        if (depth == CHAIN_LIMIT) {
            error_set(error, VMCTL_ERROR_INVALID, "the disk layer %s lies over more than %d others",
                      top_id, CHAIN_LIMIT);
            return NULL;
        }
        json_auto_t *record = layer_load(id, error);
        if (!record || (checked_paths && !verify(id, record, error)))
            return NULL;
        g_autofree char *path = layer_path(id);
        g_strv_builder_add(chain, checked_paths ? path : id);
        g_free(id);
        id = g_strdup(json_member_string(record, "parent"));
    }
    return g_strv_builder_end(chain);
}

GStrv layer_chain(const char *id, GError **error)
{
    return descend(id, TRUE, error);
}

GStrv layer_lineage(const char *id, GError **error)
{
    return descend(id, FALSE, error);
}

typedef struct {
    const char *source;
    const char *name; /* NULL: by content */
    const char *parent;
    json_t *details;
    gboolean hashed;
} Sealing;

static char *publish(Workshop *workshop, const Sealing *sealing, GError **error)
{
    const char *file = workshop_path(workshop, "layer/layer.qcow2");
    Qcow2Header header;
    struct stat status;
    if (!folder_make(workshop_path(workshop, "layer"), error) ||
        !qcow2_read_header(sealing->source, &header, error))
        return NULL;
    if (link(sealing->source, file) < 0 || chmod(file, 0400) < 0 || stat(file, &status) < 0) {
        error_errno(error, "cannot make a layer of %s", sealing->source);
        return NULL;
    }
    g_autofree char *sum = sealing->hashed ? file_sha256(file, error) : NULL;
    if ((sealing->hashed && !sum) || !file_sync(file, error))
        return NULL;

    g_autofree char *id = sealing->name ? g_strdup(sealing->name) : g_strndup(sum, ID_DIGITS);
    g_autofree char *folder = paths_data("layers", id, NULL);
    json_auto_t *record =
        json_pack("{s:s*, s:s*, s:I, s:I, s:I, s:I, s:O*}", "parent", sealing->parent, "sha256",
                  sum, "size", (json_int_t)status.st_size, "modified",
                  (json_int_t)modified_ns(&status), "virtual_size", (json_int_t)header.virtual_size,
                  "created", (json_int_t)time(NULL), "details", sealing->details);
    if (!json_file_save(workshop_path(workshop, "layer/layer.json"), record, LAYER_FORMAT, error) ||
        !qcow2_create_overlay(workshop_path(workshop, "layer/blank.qcow2"), id, header.virtual_size,
                              error) ||
        !workshop_publish(workshop, "layer", folder, error))
        return NULL;
    return g_steal_pointer(&id);
}

char *layer_seal_raw(Workshop *workshop, const char *name, json_t *details, GError **error)
{
    const char *raw = workshop_path(workshop, "disk.raw");
    const char *converted = workshop_path(workshop, "disk.qcow2");
    if (!qcow2_from_raw(raw, converted, error))
        return NULL;
    unlink(raw);
    return publish(workshop, &(Sealing){converted, name, NULL, details, TRUE}, error);
}

char *layer_seal(const char *top_path, const char *parent, json_t *details, GError **error)
{
    g_autoptr(Workshop) workshop = workshop_new(error);
    Sealing sealing = {top_path, NULL, parent, details, TRUE};
    return workshop ? publish(workshop, &sealing, error) : NULL;
}

char *layer_adopt(const char *top_path, const char *parent, GError **error)
{
    g_autoptr(Workshop) workshop = workshop_new(error);
    g_autofree char *name = text_random_hex(ID_DIGITS / 2);
    Sealing sealing = {top_path, name, parent, NULL, FALSE};
    return workshop ? publish(workshop, &sealing, error) : NULL;
}

/* A record that cannot be read stops the collection: the layers under it would look unused. */
static gboolean add_ancestors(GHashTable *ids, GError **error)
{
    g_autofree char **tops = (char **)g_hash_table_get_keys_as_array(ids, NULL);
    for (char **top = tops; *top; top++) {
        g_autofree char *folder = paths_data("layers", *top, NULL);
        if (access(folder, F_OK) < 0)
            continue;
        g_auto(GStrv) lineage = layer_lineage(*top, error);
        if (!lineage)
            return FALSE;
        for (char **id = lineage; *id; id++) {
            if (!g_hash_table_contains(ids, *id))
                g_hash_table_add(ids, g_strdup(*id));
        }
    }
    return TRUE;
}

gboolean layers_collect(LayerUsers users, gpointer data, gboolean wait, guint64 *freed,
                        GError **error)
{
    g_autofree char *all = paths_data("layers", NULL);
    auto_fd lock = folder_lock(all, LOCK_EX | (wait ? 0 : LOCK_NB), error);
    g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (lock < 0 || !users(used, data, error) || !add_ancestors(used, error))
        return FALSE;

    g_auto(GStrv) ids = folder_list(all);
    for (char **id = ids; *id; id++) {
        g_autofree char *folder = g_build_filename(all, *id, NULL);
        if (!g_hash_table_contains(used, *id) && !workshop_discard(folder, freed, error))
            return FALSE;
    }
    return TRUE;
}
