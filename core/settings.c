#include "core/settings.h"

#include "common/text.h"
#include "core/settings-file.h"

struct Settings {
    json_t *entries; /* as settings_describe() gives them */
};

static gboolean is_variable_name(const char *key)
{
    return *key && !g_ascii_isdigit(*key) &&
           strspn(key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_") == strlen(key);
}

static gboolean refuse_unknown(const char *name, const char *folded, GError **error)
{
    g_autoptr(GString) siblings = g_string_new(NULL);
    gsize group_length = strcspn(folded, ".") + 1;
    for (const Setting *setting = settings_table; setting->name; setting++) {
        if (strncmp(setting->name, folded, group_length) == 0)
            g_string_append_printf(siblings, "%s%s", siblings->len ? ", " : "", setting->name);
    }
    return error_set(error, VMCTL_ERROR_INVALID, "there is no setting '%s'; %s%s", name,
                     siblings->len ? "its group has " : "'vmctl config get' lists them all",
                     siblings->str);
}

const Setting *setting_find(const char *name, char **canonical_name, GError **error)
{
    g_autofree char *folded = g_strdelimit(g_ascii_strdown(name, -1), "_", '-');
    for (const Setting *setting = settings_table; setting->name; setting++) {
        int fixed = (int)strcspn(setting->name, "*");
        gboolean is_open = setting->name[fixed] == '*';
        if (strncmp(setting->name, folded, (gsize)fixed + !is_open) != 0)
            continue;
        if (is_open && !is_variable_name(name + fixed)) {
            error_set(error, VMCTL_ERROR_INVALID,
                      "'%s' cannot be a name; use letters, digits and '_'", name + fixed);
            return NULL;
        }
        if (canonical_name)
            *canonical_name = g_strdup_printf("%.*s%s", fixed, setting->name, name + fixed);
        return setting;
    }
    refuse_unknown(name, folded, error);
    return NULL;
}

static gboolean is_one_of(const char *word, const char *choices)
{
    g_auto(GStrv) words = g_strsplit(choices, ", ", -1);
    return g_strv_contains((const char *const *)words, word);
}

static json_t *parse_word(const Setting *setting, const char *text, GError **error)
{
    g_autofree char *word = g_strstrip(g_ascii_strdown(text, -1));
    gboolean is_bool = setting->type == SETTING_BOOL;
    if (is_bool && is_one_of(word, "true, yes, on, 1"))
        return json_true();
    if (is_bool && is_one_of(word, "false, no, off, 0"))
        return json_false();
    if (!is_bool && is_one_of(word, setting->choices))
        return json_string(word);
    error_set(error, VMCTL_ERROR_INVALID, "'%s' is not one of: %s", text,
              is_bool ? "true, false" : setting->choices);
    return NULL;
}

static json_t *parse_size(const Setting *setting, const char *text, GError **error)
{
    guint64 bytes;
    if (!text_parse_size(text, &bytes, error))
        return NULL;
    if (bytes >= (guint64)setting->minimum && bytes <= (guint64)setting->maximum)
        return json_integer((json_int_t)bytes);
    g_autofree char *least = text_format_size((guint64)setting->minimum);
    g_autofree char *most = text_format_size((guint64)setting->maximum);
    error_set(error, VMCTL_ERROR_INVALID, "'%s' is out of range; give a size from %s to %s", text,
              least, most);
    return NULL;
}

static json_t *parse_number(const Setting *setting, const char *text, GError **error)
{
    gint64 number;
    if (g_ascii_string_to_signed(text, 10, setting->minimum, setting->maximum, &number, NULL))
        return json_integer(number);
    error_set(error, VMCTL_ERROR_INVALID,
              "'%s' is not a whole number from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT, text,
              setting->minimum, setting->maximum);
    return NULL;
}

static json_t *parse_list(const Setting *setting, const char *text, GError **error)
{
    json_auto_t *list = json_array();
    g_auto(GStrv) entries = g_strsplit_set(text, ";,", -1);
    for (char **entry = entries; *entry; entry++) {
        if (!*g_strstrip(*entry))
            continue;
        if (setting->check && !setting->check(*entry + (**entry == '!'), error))
            return NULL;
        json_array_append_new(list, json_string(*entry));
    }
    return g_steal_pointer(&list);
}

static json_t *parse(const Setting *setting, const char *text, GError **error)
{
    gint64 seconds;
    switch (setting->type) {
    case SETTING_TEXT:
        return !setting->check || setting->check(text, error) ? json_string(text) : NULL;
    case SETTING_CHOICE:
    case SETTING_BOOL:
        return parse_word(setting, text, error);
    case SETTING_NUMBER:
        return parse_number(setting, text, error);
    case SETTING_SIZE:
        return parse_size(setting, text, error);
    case SETTING_DURATION:
        return text_parse_duration(text, &seconds, error) ? json_integer(seconds) : NULL;
    case SETTING_LIST:
        return parse_list(setting, text, error);
    }
    g_assert_not_reached();
}

json_t *setting_parse(const Setting *setting, const char *text, GError **error)
{
    json_t *value = NULL;
    if (g_utf8_validate(text, -1, NULL))
        value = parse(setting, text, error);
    else
        error_set(error, VMCTL_ERROR_INVALID, "the value is not UTF-8; write it as that");
    if (!value)
        g_prefix_error(error, "%s: ", setting->name);
    return value;
}

/* jansson's objects keep their order, so one serves as an ordered set. */
static json_t *extend_list(json_t *earlier, json_t *later, GString *text)
{
    json_auto_t *set = json_object();
    gsize index;
    const char *key;
    json_t *entry;
    for (json_t **list = (json_t *[]){earlier ? earlier : later, later, NULL}; *list; list++) {
        json_array_foreach (*list, index, entry) {
            key = json_string_value(entry);
            if (*key == '!')
                json_object_del(set, key + 1);
            else
                json_object_set(set, key, entry);
        }
    }
    json_t *joined = json_array();
    g_string_truncate(text, 0);
    json_object_foreach (set, key, entry) {
        json_array_append(joined, entry);
        g_string_append_printf(text, "%s%s", text->len ? "; " : "", key);
    }
    return joined;
}

static gboolean apply(Settings *settings, const char *name, const char *text, const char *source,
                      GError **error)
{
    const Setting *setting = setting_find(name, NULL, error);
    json_auto_t *value = setting ? setting_parse(setting, text ? text : "", error) : NULL;
    if (!value)
        return FALSE;
    g_autoptr(GString) shown = g_string_new(text);
    json_t *earlier = json_object_get(json_object_get(settings->entries, name), "value");
    json_t *in_force =
        setting->type == SETTING_LIST ? extend_list(earlier, value, shown) : json_incref(value);
    json_object_set_new(
        settings->entries, name,
        json_pack("{so ss ss}", "value", in_force, "text", shown->str, "source", source));
    return TRUE;
}

static gboolean apply_layer(Settings *settings, json_t *layer, const char *source, GError **error)
{
    const char *name;
    json_t *text;
    json_object_foreach (layer, name, text) {
        if (!apply(settings, name, json_string_value(text), source, error))
            return FALSE;
    }
    return TRUE;
}

static void keep_what_grants_nothing(json_t *layer)
{
    const char *name;
    json_t *text;
    void *next;
    json_object_foreach_safe (layer, next, name, text) {
        if (!is_one_of(name, "vm.cpus, vm.memory, vm.disk, vm.image, vm.sudo, network.deny, "
                             "share.hide, share.protect, packages.min-age, "
                             "packages.feed, packages.cache-size"))
            json_object_del(layer, name);
    }
}

static Settings *load(json_t *trusted, json_t *own, gboolean is_sandbox, GError **error)
{
    g_autoptr(Settings) settings = g_new0(Settings, 1);
    settings->entries = json_object();
    for (const Setting *setting = settings_table; setting->name; setting++) {
        if (setting->default_text &&
            !apply(settings, setting->name, setting->default_text, "default", error))
            return NULL;
    }
    g_autofree char *path = settings_file_of_user();
    json_auto_t *users = settings_file_read(path, error);
    if (is_sandbox)
        keep_what_grants_nothing(users);
    if (users && apply_layer(settings, users, "user", error) &&
        apply_layer(settings, trusted, "project", error) && apply_layer(settings, own, "vm", error))
        return g_steal_pointer(&settings);
    return NULL;
}

Settings *settings_load(json_t *trusted, json_t *own, GError **error)
{
    return load(trusted, own, FALSE, error);
}

Settings *settings_load_for_sandbox(json_t *own, GError **error)
{
    return load(NULL, own, TRUE, error);
}

void settings_withhold(json_t *trusted, json_t *own, gboolean is_fork)
{
    g_autoptr(Settings) inherited = settings_load(trusted, NULL, NULL);
    for (const Setting *setting = settings_table; setting->name; setting++) {
        if (setting->heirs == HEIRS_ALL || (setting->heirs == HEIRS_FORKS && is_fork))
            continue;
        json_object_del(own, setting->name);
        json_t *value = inherited ? settings_value(inherited, setting->name) : NULL;
        g_autoptr(GString) text = g_string_new(NULL);
        for (gsize i = 0; i < json_array_size(value); i++)
            g_string_append_printf(text, "!%s; ", json_string_value(json_array_get(value, i)));
        if (text->len || json_string_length(value))
            json_object_set_new(own, setting->name, json_string(text->str));
    }
}

void settings_free(Settings *settings)
{
    json_decref(settings->entries);
    g_free(settings);
}

json_t *settings_value(const Settings *settings, const char *name)
{
    json_t *value = json_object_get(json_object_get(settings->entries, name), "value");
    g_assert(value);
    return value;
}

const char *settings_text(const Settings *settings, const char *name)
{
    return json_string_value(settings_value(settings, name));
}

gboolean settings_bool(const Settings *settings, const char *name)
{
    return json_is_true(settings_value(settings, name));
}

gint64 settings_number(const Settings *settings, const char *name)
{
    return json_integer_value(settings_value(settings, name));
}

GStrv settings_list(const Settings *settings, const char *name)
{
    return json_dup_bytes_array(settings_value(settings, name));
}

json_t *settings_group(const Settings *settings, const char *group)
{
    json_t *members = json_object();
    g_autofree char *prefix = g_strconcat(group, ".", NULL);
    const char *name;
    json_t *entry;
    json_object_foreach (settings->entries, name, entry) {
        if (g_str_has_prefix(name, prefix))
            json_object_set(members, name + strlen(prefix), json_object_get(entry, "value"));
    }
    return members;
}

json_t *settings_describe(const Settings *settings)
{
    return json_deep_copy(settings->entries);
}
