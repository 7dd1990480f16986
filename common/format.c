#include "common/format.h"

#include "common/files.h"
#include "common/text.h"

char *format_member_path(const json_t *object, const char *key)
{
    g_autofree char *path = json_member_dup_bytes(object, key);
    const char *home = g_get_home_dir();
    if (path && strlen(home) > 1 && path_is_within(path, home))
        return g_strconcat("~", path + strlen(home), NULL);
    return g_strdup(path ? path : "-");
}

char *format_member_size(const json_t *object, const char *key)
{
    return json_is_integer(json_object_get(object, key))
               ? text_format_size((guint64)json_member_int(object, key))
               : g_strdup("-");
}

char *format_member_age(const json_t *object, const char *key)
{
    gint64 then = json_member_int(object, key);
    return then ? text_format_duration(MAX(0, time(NULL) - then)) : g_strdup("-");
}
