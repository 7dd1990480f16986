/* recipes/KEY is a folder to lock while that recipe is built, and holds the name of its layer. */
#include "core/recipe.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/text.h"
#include "core/builder.h"
#include "images/base/base.h"
#include "images/delta/inspect.h"
#include "images/delta/layer.h"

#include <unistd.h>

#define RECIPE_FORMAT 1
#define KEY_DIGITS 32

/* Where uv gets its builds of Python. */
#define PYTHON_HOSTS                                                                               \
    "releases.astral.sh; github.com; release-assets.githubusercontent.com; "                       \
    "objects.githubusercontent.com"

gboolean recipe_check_package(const char *text, GError **error)
{
    return g_regex_match_simple("^[a-z0-9][a-z0-9_.+-]*(:[a-z0-9]+)?(=[a-zA-Z0-9.+:~-]+)?(?<!-)\\z",
                                text, G_REGEX_RAW, 0) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' is not a package's name; write NAME or NAME=VERSION, with ';' between",
                     text);
}

gboolean recipe_check_version(const char *text, GError **error)
{
    return !*text ||
           g_regex_match_simple("^[0-9]{1,3}(\\.[0-9]{1,3}){0,2}\\z", text, G_REGEX_RAW, 0) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' is not a version; write up to three numbers, such as 22 or 3.12.4",
                     text);
}

/* Only what is asked for is in it, so an empty one is no recipe. */
static json_t *recipe_of(const Settings *settings)
{
    json_t *recipe = json_object();
    g_auto(GStrv) packages = settings_list(settings, "vm.packages");
    qsort((void *)packages, g_strv_length(packages), sizeof *packages, text_compare);
    if (*packages)
        json_object_set_new(recipe, "packages", json_bytes_array((const char *const *)packages));
    for (const char **name = (const char *[]){"vm.node", "vm.python", "vm.setup", NULL}; *name;
         name++) {
        if (*settings_text(settings, *name))
            json_object_set(recipe, *name + strlen("vm."), settings_value(settings, *name));
    }
    return recipe;
}

static GStrv command_of(json_t *recipe, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, "layer");
    for (const char **key = (const char *[]){"node", "python", "setup", NULL}; *key; key++) {
        const char *text = json_member_string(recipe, *key);
        g_strv_builder_add(builder, text ? text : "");
    }
    json_t *packages = json_object_get(recipe, "packages");
    for (gsize i = 0; i < json_array_size(packages); i++)
        g_strv_builder_add(builder, json_string_value(json_array_get(packages, i)));
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    return builder_script_command(RECIPE_SCRIPT, (const char *const *)arguments, error);
}

/* What a command can fetch is among its inputs, so a project never inherits what another's looser
 * rules let in. Debian's packages are the same under any rules. */
static char *key_of(const char *layer, json_t *recipe, char **command, const Settings *settings)
{
    gboolean only_packages = json_object_size(recipe) == 1 && json_object_get(recipe, "packages");
    json_auto_t *inputs =
        json_pack("[s o o]", layer, json_bytes_array((const char *const *)command),
                  only_packages ? json_null() : builder_policy(settings));
    g_autofree char *text = json_dumps(inputs, JSON_SORT_KEYS);
    return text_short_hash(text, KEY_DIGITS);
}

static char *cached_layer(const char *key)
{
    g_autofree char *path = paths_data("recipes", key, "recipe.json", NULL);
    json_auto_t *record = json_file_load(path, RECIPE_FORMAT, NULL);
    const char *layer = json_member_string(record, "layer");
    g_autofree char *file = layer ? layer_path(layer) : NULL;
    return file && access(file, F_OK) == 0 ? g_strdup(layer) : NULL;
}

static char *build(const char *layer, json_t *recipe, char **command, const Settings *settings,
                   User *user, GError **error)
{
    const char *hosts = json_object_get(recipe, "python") ? PYTHON_HOSTS : NULL;
    g_autoptr(Builder) builder = builder_start(layer, settings, hosts, NULL, user, error);
    WorkshopMeter meter = {user_progress(user), "Building the recipe", 0};
    json_auto_t *details = json_pack("{sO}", "recipe", recipe);
    char *built =
        builder && builder_run(builder->vm, (const char *const *)command, NULL, -1, &meter, error)
            ? builder_seal(builder, details, error)
            : NULL;
    if (!built)
        g_prefix_error(error,
                       "cannot build the recipe (vm.packages, vm.node, vm.python, vm.setup): ");
    return built;
}

static char *ensure(const char *image_name, json_t *recipe, const Settings *settings, User *user,
                    GError **error)
{
    g_autoptr(Image) image = image_ensure(image_name, user_progress(user), error);
    if (!image || json_object_size(recipe) == 0)
        return image ? g_strdup(image->layer) : NULL;
    g_auto(GStrv) command = command_of(recipe, error);
    if (!command)
        return NULL;
    g_autofree char *key = key_of(image->layer, recipe, command, settings);
    g_autofree char *layer = cached_layer(key);
    if (layer)
        return g_steal_pointer(&layer);

    g_autofree char *folder = paths_data("recipes", key, NULL);
    auto_fd turn = folder_lock_patiently(folder, user_progress(user), error);
    progress_end(user_progress(user));
    if (turn < 0 || (layer = cached_layer(key)))
        return g_steal_pointer(&layer);
    layer = build(image->layer, recipe, command, settings, user, error);
    g_autofree char *path = g_build_filename(folder, "recipe.json", NULL);
    json_auto_t *record = json_pack("{ss?}", "layer", layer);
    return layer && json_file_save(path, record, RECIPE_FORMAT, error) ? g_steal_pointer(&layer)
                                                                       : NULL;
}

char *recipe_layer_ensure(const Settings *settings, User *user, GError **error)
{
    json_auto_t *recipe = recipe_of(settings);
    return ensure(settings_text(settings, "vm.image"), recipe, settings, user, error);
}

char *recipe_tool_layer_ensure(const char *const *packages, const Settings *settings, User *user,
                               GError **error)
{
    json_auto_t *recipe = json_pack("{so}", "packages", json_bytes_array(packages));
    return ensure(BASE_IMAGE, recipe, settings, user, error);
}

gboolean recipe_has_changed(const Vm *vm, const Settings *settings)
{
    const char *layer = json_member_string(json_object_get(vm->record, "disks"), "system");
    g_autofree char *origin = layer ? inspect_origin(layer, NULL) : NULL;
    json_auto_t *record = origin ? layer_load(origin, NULL) : NULL;
    json_auto_t *image = record ? image_details(origin, NULL) : NULL;
    json_t *had = json_object_get(json_object_get(record, "details"), "recipe");
    json_auto_t *wanted = recipe_of(settings);
    return image &&
           ((had ? !json_equal(had, wanted) : json_object_size(wanted) > 0) ||
            !json_equal(json_object_get(image, "image"), settings_value(settings, "vm.image")));
}

void recipe_mention_change(const Vm *vm, const Settings *settings, User *user)
{
    if (recipe_has_changed(vm, settings))
        user_notice(user, "the image or recipe of '%s' has changed; 'vmctl upgrade' applies that",
                    vm_name(vm));
}

GStrv recipe_layers(void)
{
    g_autofree char *folder = paths_data("recipes", NULL);
    g_auto(GStrv) keys = folder_list(folder);
    g_autoptr(GStrvBuilder) layers = g_strv_builder_new();
    for (char **key = keys; *key; key++) {
        g_autofree char *layer = cached_layer(*key);
        if (layer)
            g_strv_builder_add(layers, layer);
    }
    return g_strv_builder_end(layers);
}
