#include "core/image-build.h"

#include "common/files.h"
#include "core/builder.h"
#include "core/recipe.h"
#include "core/shareable.h"
#include "core/storage.h"
#include "images/base/base.h"
#include "images/base/import.h"
#include "images/base/kernel.h"
#include "images/delta/layer.h"
#include "wire/protocol.h"

#include <stdlib.h>
#include <unistd.h>

#define SCRIPT "images/base/vmctl-build-image"
#define OUTPUT (WIRE_GUEST_DATA "/image.tar")

/* buildah looks for netavark even when a build has no network of its own. */
static const char *const container_tools[] = {"buildah", "netavark", NULL};
static const char *const flake_tools[] = {"nix-bin", NULL};

typedef struct {
    gboolean is_flake;
    char *folder;
    char *subject; /* the Containerfile's name, or the flake's attribute */
} Source;

static void source_clear(Source *source)
{
    free(source->folder);
    g_free(source->subject);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Source, source_clear)

gboolean image_build_base(User *user, GError **error)
{
    g_autofree char *kernel = kernel_update(user_progress(user), error);
    g_autoptr(Image) image = kernel ? base_build(user_progress(user), error) : NULL;
    return image && storage_tidy();
}

gboolean image_build_from_import(const char *name, const char *source, User *user, GError **error)
{
    g_autoptr(Image) image = image_import(name, source, NULL, user_progress(user), error);
    return image && storage_tidy();
}

gboolean image_delete(const char *name, GError **error)
{
    return image_remove(name, error) && storage_tidy();
}

static char *find_recipe_file(const char *folder)
{
    for (const char **name = (const char *[]){"Containerfile", "Dockerfile", "flake.nix", NULL};
         *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        if (access(path, F_OK) == 0)
            return g_steal_pointer(&path);
    }
    return NULL;
}

static gboolean source_parse(Source *source, const char *text, GError **error)
{
    const char *mark = access(text, F_OK) == 0 ? NULL : strrchr(text, '#');
    g_autofree char *before_mark = mark ? g_strndup(text, (gsize)(mark - text)) : NULL;
    g_autofree char *file = mark ? g_build_filename(before_mark, "flake.nix", NULL)
                            : g_file_test(text, G_FILE_TEST_IS_DIR) ? find_recipe_file(text)
                                                                    : g_strdup(text);
    if (!file || !g_file_test(file, G_FILE_TEST_IS_REGULAR))
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "%s names no Containerfile or flake; give the file, its folder, or "
                         "FOLDER#ATTRIBUTE",
                         text);
    g_autofree char *folder = g_path_get_dirname(file);
    g_autofree char *name = g_path_get_basename(file);
    source->is_flake = g_str_equal(name, "flake.nix");
    source->subject =
        source->is_flake ? g_strdup(mark ? mark + 1 : "") : g_strconcat("./", name, NULL);
    source->folder = realpath(folder, NULL);
    return source->folder ? shareable_check(source->folder, error)
                          : error_errno(error, "cannot use %s", folder);
}

static Settings *settings_of(const VmTarget *target, GError **error)
{
    g_autoptr(Vm) vm = vm_find(target, target->name ? error : NULL);
    if (vm)
        return vm_settings(vm, error);
    return target->name ? NULL : settings_load(NULL, NULL, error);
}

static char *find_builder_layer(const Source *source, const char *image_name,
                                const Settings *settings, User *user, GError **error)
{
    if (!image_name)
        return recipe_tool_layer_ensure(source->is_flake ? flake_tools : container_tools, settings,
                                        user, error);
    g_autoptr(Image) image = image_ensure(image_name, user_progress(user), error);
    return image ? g_strdup(image->layer) : NULL;
}

static gboolean build(const VmTarget *target, const char *name, const char *source_text,
                      const char *builder_image, User *user, GError **error)
{
    g_auto(Source) source = {0};
    if (!image_check_own_name(name, error) || !source_parse(&source, source_text, error))
        return FALSE;
    const char *arguments[] = {OUTPUT, source.is_flake ? "flake" : "container", source.subject,
                               NULL};
    g_auto(GStrv) command = builder_script_command(SCRIPT, arguments, error);
    g_autoptr(Settings) settings = command ? settings_of(target, error) : NULL;
    auto_fd hold = settings ? layers_hold(error) : -1;
    g_autofree char *layer =
        hold >= 0 ? find_builder_layer(&source, builder_image, settings, user, error) : NULL;
    g_autoptr(Builder) builder =
        layer ? builder_start(layer, settings, NULL, source.folder, user, error) : NULL;
    if (!builder)
        return FALSE;

    WorkshopMeter meter = {user_progress(user), "Building the image", 0};
    if (!builder_run(builder->vm, (const char *const *)command, source.folder, -1, &meter, error)) {
        g_prefix_error(error, "cannot build %s: ", source_text);
        return FALSE;
    }
    const char *archive = builder_fetch(builder, OUTPUT, error);
    g_autoptr(Image) image =
        archive ? image_import(name, archive, source_text, user_progress(user), error) : NULL;
    return image != NULL;
}

gboolean image_build(const VmTarget *target, const char *name, const char *source,
                     const char *builder_image, User *user, GError **error)
{
    return build(target, name, source, builder_image, user, error) && storage_tidy();
}
