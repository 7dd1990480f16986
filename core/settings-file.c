#include "core/settings-file.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/text.h"
#include "core/settings.h"

#include <stdlib.h>

char *settings_file_of_user(void)
{
    return paths_config(SETTINGS_FILE_NAME, NULL);
}

static GKeyFile *load(const char *path, GError **error)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_autoptr(GError) failure = NULL;
    gsize length;
    g_autofree char *text = file_read(path, SETTINGS_FILE_LIMIT, &length, &failure);
    if (error_is(failure, VMCTL_ERROR_NOT_FOUND))
        return g_steal_pointer(&file);
    if (!text) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }

    /* Text pasted from a web page has no-break spaces, and a pattern with one would match nothing.
     */
    g_autoptr(GString) plain = g_string_new(text_skip_byte_order_mark(text));
    g_string_replace(plain, "\u00a0", " ", 0);
    if (!g_utf8_validate_len(text, length, NULL))
        error_set(error, VMCTL_ERROR_INVALID, "%s is not UTF-8 text; save it as UTF-8", path);
    else if (!g_key_file_load_from_data(file, plain->str, plain->len, G_KEY_FILE_KEEP_COMMENTS,
                                        &failure))
        error_set(error, VMCTL_ERROR_INVALID,
                  "%s: %s; write a [group] line, then 'key = value' lines", path, failure->message);
    else
        return g_steal_pointer(&file);
    return NULL;
}

static const Setting *find_key(const char *group, const char *key, char **name, GError **error)
{
    g_autofree char *bare_group = g_strstrip(g_strdup(group));
    g_autofree char *written = g_strconcat(bare_group, ".", key, NULL);
    return setting_find(written, name, error);
}

static char *unquote(char *text)
{
    gsize length = strlen(g_strstrip(text));
    if (length < 2 || (*text != '"' && *text != '\'') ||
        strchr(text + 1, *text) != text + length - 1)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static gboolean read_key(GKeyFile *file, const char *group, const char *key, json_t *layer,
                         GError **error)
{
    g_autofree char *name = NULL;
    g_autofree char *written = g_key_file_get_value(file, group, key, NULL);
    const char *text = unquote(written);
    const Setting *setting = find_key(group, key, &name, error);
    if (setting && setting->type != SETTING_TEXT && strstr(text, " #"))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "%s: a comment follows the value; put it on a line of its own", name);
    json_auto_t *value = setting ? setting_parse(setting, text, error) : NULL;
    if (value)
        json_object_set_new(layer, name, json_string(text));
    return value != NULL;
}

json_t *settings_file_read(const char *path, GError **error)
{
    g_autoptr(GKeyFile) file = load(path, error);
    if (!file)
        return NULL;
    json_auto_t *layer = json_object();
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    for (char **group = groups; *group; group++) {
        g_auto(GStrv) keys = g_key_file_get_keys(file, *group, NULL, NULL);
        for (char **key = keys; *key; key++) {
            if (!read_key(file, *group, *key, layer, error)) {
                g_prefix_error(error, "%s: ", path);
                return NULL;
            }
        }
    }
    return g_steal_pointer(&layer);
}

static void remove_other_spellings(GKeyFile *file, const char *name, const char *kept)
{
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    for (char **group = groups; *group; group++) {
        g_auto(GStrv) keys = g_key_file_get_keys(file, *group, NULL, NULL);
        for (char **key = keys; *key; key++) {
            g_autofree char *found = NULL;
            g_autofree char *spelling = g_strconcat(*group, ".", *key, NULL);
            if (find_key(*group, *key, &found, NULL) && g_str_equal(found, name) &&
                g_strcmp0(spelling, kept) != 0)
                g_key_file_remove_key(file, *group, *key, NULL);
        }
    }
}

gboolean settings_file_set(const char *path, const char *name, const char *text, GError **error)
{
    if (text && strpbrk(text, "\r\n"))
        return error_set(error, VMCTL_ERROR_INVALID, "%s: a value must fit on one line", name);
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *lock_path = g_build_filename(folder, ".lock", NULL);
    auto_fd lock = folder_make(folder, error) ? file_lock(lock_path, TRUE, error) : -1;
    g_autoptr(GKeyFile) file = lock >= 0 ? load(path, error) : NULL;
    if (!file)
        return FALSE;

    g_auto(GStrv) parts = g_strsplit(name, ".", 2);
    remove_other_spellings(file, name, text ? name : NULL);
    if (text)
        g_key_file_set_value(file, parts[0], parts[1], text);
    gsize length;
    g_autofree char *content = g_key_file_to_data(file, &length, NULL);
    /* The file may be a link into the user's dotfiles, which must stay one. */
    g_autofree char *target = realpath(path, NULL);
    return file_replace(target ? target : path, content, length, error);
}
