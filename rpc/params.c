#include "rpc/params.h"

#define SECONDS_LIMIT 1e9

static const struct {
    const char *in_words;
    const char *schema_type;
} types[] = {
    [PARAM_TEXT] = {"a string without NULs", "string"},
    [PARAM_NAME] = {"a string without NULs", "string"},
    [PARAM_NAMES] = {"an array of strings without NULs", "array"},
    [PARAM_DATA] = {"a string, or {\"base64\": ...}", "string"},
    [PARAM_BOOL] = {"true or false", "boolean"},
    [PARAM_COUNT] = {"a whole number, 0 or more", "integer"},
    [PARAM_SECONDS] = {"a number of seconds above 0", "number"},
    [PARAM_VARIABLES] = {"an object from variables' names to strings", "object"},
    [PARAM_OBJECTS] = {"an array of objects", "array"},
};

json_t *rpc_data(const void *bytes, gsize length)
{
    if (length == 0 || g_utf8_validate_len(bytes, length, NULL))
        return json_stringn_nocheck(length ? bytes : "", length);
    g_autofree char *encoded = g_base64_encode(bytes, length);
    return json_pack("{ss}", "base64", encoded);
}

GBytes *rpc_data_bytes(const json_t *value)
{
    if (json_is_string(value))
        return g_bytes_new(json_string_value(value), json_string_length(value));
    const char *encoded = json_member_string(value, "base64");
    gsize length;
    guchar *bytes = encoded ? g_base64_decode(encoded, &length) : NULL;
    return encoded ? g_bytes_new_take(bytes, length) : NULL;
}

static gboolean is_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

/* GLib would decode anything, passing over what is not base64. */
static gboolean is_base64(const json_t *value)
{
    const json_t *encoded = json_object_get(value, "base64");
    if (!is_text(encoded) || json_string_length(encoded) % 4 != 0)
        return FALSE;
    const char *rest = json_string_value(encoded);
    rest += strspn(rest, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/");
    return g_strv_contains((const char *[]){"", "=", "==", NULL}, rest);
}

static gboolean is_name(const json_t *value)
{
    g_autoptr(GBytes) bytes = is_base64(value) ? rpc_data_bytes(value) : NULL;
    gsize length = 0;
    const void *data = bytes ? g_bytes_get_data(bytes, &length) : NULL;
    return is_text(value) || (data && !memchr(data, '\0', length));
}

static gboolean is_object(const json_t *value)
{
    return json_is_object(value);
}

static gboolean is_array_of(const json_t *value, gboolean (*is_entry)(const json_t *))
{
    for (gsize i = 0; i < json_array_size(value); i++) {
        if (!is_entry(json_array_get(value, i)))
            return FALSE;
    }
    return json_is_array(value);
}

static gboolean is_variables(json_t *value)
{
    const char *name;
    json_t *text;
    json_object_foreach (value, name, text) {
        if (!*name || strchr(name, '=') || !is_name(text))
            return FALSE;
    }
    return json_is_object(value);
}

static gboolean has_type(json_t *value, ParamType type)
{
    switch (type) {
    case PARAM_TEXT:
        return is_text(value);
    case PARAM_NAME:
        return is_name(value);
    case PARAM_NAMES:
        return is_array_of(value, is_name);
    case PARAM_DATA:
        return json_is_string(value) || is_base64(value);
    case PARAM_BOOL:
        return json_is_boolean(value);
    case PARAM_COUNT:
        return json_is_integer(value) && json_integer_value(value) >= 0;
    case PARAM_SECONDS:
        return json_number_value(value) > 0 && json_number_value(value) <= SECONDS_LIMIT;
    case PARAM_VARIABLES:
        return is_variables(value);
    case PARAM_OBJECTS:
        return is_array_of(value, is_object);
    }
    g_assert_not_reached();
}

static gboolean check_known(const Param *table, const char *name, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (const Param *param = table; param && param->name; param++) {
        if (g_str_equal(param->name, name))
            return TRUE;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", param->name);
    }
    return error_set(error, VMCTL_ERROR_INVALID, "there is no parameter \"%.80s\"; it takes %s",
                     name, known->len ? known->str : "none");
}

static gboolean check_members(const Param *table, json_t *params, GError **error)
{
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe (params, next, name, value) {
        if (!check_known(table, name, error))
            return FALSE;
        if (json_is_null(value))
            json_object_del(params, name);
    }
    for (const Param *param = table; param && param->name; param++) {
        value = json_object_get(params, param->name);
        if (value ? !has_type(value, param->type) : param->is_required)
            return error_set(error, VMCTL_ERROR_INVALID, "\"%s\" must be %s%s", param->name,
                             value ? "" : "given, as ", types[param->type].in_words);
    }
    return TRUE;
}

gboolean params_check(const Param *table, json_t *params, GError **error)
{
    if (!check_members(table, params, error))
        return FALSE;
    for (const Param *param = table; param && param->name; param++) {
        json_t *objects = param->members ? json_object_get(params, param->name) : NULL;
        for (gsize i = 0; i < json_array_size(objects); i++) {
            if (!check_members(param->members, json_array_get(objects, i), error))
                return FALSE;
        }
    }
    return TRUE;
}

static json_t *members_schema(const Param *table)
{
    json_t *properties = json_object();
    json_t *required = json_array();
    for (const Param *param = table; param && param->name; param++) {
        json_t *schema = json_pack("{ss ss}", "type", types[param->type].schema_type, "description",
                                   param->summary);
        if (param->type == PARAM_NAMES || param->type == PARAM_VARIABLES)
            json_object_set_new(schema,
                                param->type == PARAM_NAMES ? "items" : "additionalProperties",
                                json_pack("{ss}", "type", "string"));
        json_object_set_new(properties, param->name, schema);
        if (param->is_required)
            json_array_append_new(required, json_string(param->name));
    }
    return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", FALSE);
}

json_t *params_schema(const Param *table)
{
    json_t *schema = members_schema(table);
    for (const Param *param = table; param && param->name; param++) {
        if (param->members)
            json_object_set_new(json_object_get(json_object_get(schema, "properties"), param->name),
                                "items", members_schema(param->members));
    }
    return schema;
}
