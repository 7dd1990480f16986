#include "common/json.h"

#include "common/files.h"

#define STORED_FILE_LIMIT ((gsize)256 << 20)

json_t *json_bytes(const char *bytes)
{
    if (!bytes)
        return json_null();
    if (g_utf8_validate(bytes, -1, NULL))
        return json_string(bytes);
    g_autofree char *encoded = g_base64_encode((const guchar *)bytes, strlen(bytes));
    return json_pack("{ss}", "base64", encoded);
}

json_t *json_bytes_array(const char *const *list)
{
    json_t *array = json_array();
    for (; list && *list; list++)
        json_array_append_new(array, json_bytes(*list));
    return array;
}

char *json_dup_bytes(const json_t *value)
{
    const char *encoded = json_member_string(value, "base64");
    if (!encoded)
        return g_strdup(json_string_value(value));
    gsize length;
    g_autofree guchar *bytes = g_base64_decode(encoded, &length);
    return g_strndup((char *)bytes, length);
}

GStrv json_dup_bytes_array(const json_t *array)
{
    GStrv list = g_new0(char *, json_array_size(array) + 1);
    for (gsize i = 0, count = 0; i < json_array_size(array); i++) {
        if ((list[count] = json_dup_bytes(json_array_get(array, i))))
            count++;
    }
    return list;
}

const char *json_member_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

char *json_member_dup_bytes(const json_t *object, const char *key)
{
    return json_dup_bytes(json_object_get(object, key));
}

gint64 json_member_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

gboolean json_member_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

json_t *json_file_load(const char *path, int format, GError **error)
{
    gsize length;
    g_autofree char *text = file_read(path, STORED_FILE_LIMIT, &length, error);
    if (!text)
        return NULL;

    json_auto_t *object = json_loadb(text, length, 0, NULL);
    gint64 found = json_member_int(object, "format");
    if (found < 1)
        error_set(error, VMCTL_ERROR_INVALID,
                  "%s is damaged; restore it from a backup or remove it", path);
    else if (found > format)
        error_set(error, VMCTL_ERROR_INVALID,
                  "%s has format %" G_GINT64_FORMAT ", from a newer vmctl; upgrade vmctl", path,
                  found);
    else
        return g_steal_pointer(&object);
    return NULL;
}

static char *stored_text(json_t *object, int format)
{
    json_object_set_new(object, "format", json_integer(format));
    g_autofree char *text = json_dumps(object, JSON_INDENT(2));
    return g_strconcat(text, "\n", NULL);
}

gboolean json_file_save(const char *path, json_t *object, int format, GError **error)
{
    g_autofree char *text = stored_text(object, format);
    return file_replace(path, text, strlen(text), error);
}

gboolean json_file_save_volatile(const char *path, json_t *object, int format, GError **error)
{
    g_autofree char *text = stored_text(object, format);
    return file_replace_volatile(path, text, strlen(text), error);
}

gboolean json_array_holds(const json_t *array, const json_t *wanted)
{
    for (gsize i = 0; i < json_array_size(array); i++) {
        if (json_equal(json_array_get(array, i), wanted))
            return TRUE;
    }
    return FALSE;
}

json_t *json_array_without(const json_t *list, const json_t *other)
{
    json_auto_t *beyond = json_array();
    gsize index;
    json_t *entry;
    json_array_foreach (list, index, entry) {
        if (!json_array_holds(other, entry))
            json_array_append(beyond, entry);
    }
    return json_array_size(beyond) ? g_steal_pointer(&beyond) : NULL;
}
