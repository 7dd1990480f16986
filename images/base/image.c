#include "images/base/image.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/text.h"
#include "images/delta/layer.h"

#include <errno.h>
#include <unistd.h>

#define IMAGE_FORMAT 1
#define NAME_LIMIT 64
#define SUFFIX ".json"

gboolean image_check_name(const char *name, GError **error)
{
    gsize length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-");
    if (g_ascii_isalnum(*name) && !name[length] && length <= NAME_LIMIT)
        return TRUE;
    g_autofree char *shown = text_sanitize(name);
    return error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' cannot name an image; start with a letter or digit and use up to %d "
                     "of those, '.', '_' and '-'",
                     shown, NAME_LIMIT);
}

gboolean image_check_own_name(const char *name, GError **error)
{
    if (g_str_equal(name, BASE_IMAGE))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "'" BASE_IMAGE "' is vmctl's own image; choose another name");
    return image_check_name(name, error);
}

static char *record_path(const char *name, GError **error)
{
    g_autofree char *file = g_strconcat(name, SUFFIX, NULL);
    return image_check_name(name, error) ? paths_data("images", file, NULL) : NULL;
}

static gboolean require(const char *name, const char *path, GError **error)
{
    return access(path, F_OK) == 0 || errno != ENOENT ||
           error_set(error, VMCTL_ERROR_NOT_FOUND,
                     "there is no image '%s'; see 'vmctl image ls', or make it with "
                     "'vmctl image import' or 'vmctl image build'",
                     name);
}

static Image *image_new(const char *name, const char *layer)
{
    Image *image = g_new(Image, 1);
    *image = (Image){g_strdup(name), g_strdup(layer)};
    return image;
}

Image *image_open(const char *name, GError **error)
{
    g_autofree char *path = record_path(name, error);
    json_auto_t *record =
        path && require(name, path, error) ? json_file_load(path, IMAGE_FORMAT, error) : NULL;
    const char *layer = json_member_string(record, "layer");
    if (record && !layer)
        error_set(error, VMCTL_ERROR_INVALID, "%s is damaged; run 'vmctl image rm %s'", path, name);
    return layer ? image_new(name, layer) : NULL;
}

Image *image_save(const char *name, const char *layer, GError **error)
{
    g_autofree char *folder = paths_data("images", NULL);
    g_autofree char *path = record_path(name, error);
    json_auto_t *record = json_pack("{s:s}", "layer", layer);
    if (!path || !folder_make(folder, error) || !json_file_save(path, record, IMAGE_FORMAT, error))
        return NULL;
    return image_new(name, layer);
}

gboolean image_remove(const char *name, GError **error)
{
    g_autofree char *path = record_path(name, error);
    return path && require(name, path, error) &&
           (unlink(path) == 0 || error_errno(error, "cannot remove %s", path));
}

GStrv image_names(void)
{
    g_autofree char *folder = paths_data("images", NULL);
    g_auto(GStrv) files = folder_list(folder);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (char **file = files; *file; file++) {
        if (!g_str_has_suffix(*file, SUFFIX))
            continue;
        (*file)[strlen(*file) - strlen(SUFFIX)] = '\0';
        if (image_check_name(*file, NULL))
            g_strv_builder_add(names, *file);
    }
    return g_strv_builder_end(names);
}

void image_free(Image *image)
{
    g_free(image->name);
    g_free(image->layer);
    g_free(image);
}

json_t *image_details(const char *layer, GError **error)
{
    g_auto(GStrv) lineage = layer_lineage(layer, error);
    if (!lineage)
        return NULL;
    const char *bottom = lineage[g_strv_length(lineage) - 1];
    json_auto_t *record = layer_load(bottom, error);
    if (!record)
        return NULL;
    json_t *details = json_pack("{s:s}", "layer", bottom);
    json_object_update(details, json_object_get(record, "details"));
    return details;
}

gboolean image_is_outdated(const char *layer)
{
    json_auto_t *details = image_details(layer, NULL);
    const char *name = json_member_string(details, "image");
    g_autoptr(Image) current = name ? image_open(name, NULL) : NULL;
    return current && !g_str_equal(current->layer, json_member_string(details, "layer"));
}
