#include "core/env-file.h"

#include "common/files.h"
#include "common/text.h"

#define FILE_LIMIT ((gsize)1 << 20)
#define BLANKS " \t"
#define WORD_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-"

static void entry_free(gpointer data)
{
    EnvEntry *entry = data;
    g_free(entry->key);
    g_free(entry->written);
    g_free(entry->value);
    g_free(entry);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EnvEntry, entry_free)

static const char *skip_blanks(const char *at)
{
    return at + strspn(at, BLANKS);
}

static gboolean ends_line(const char *at)
{
    return !*at || *at == '\n' || *at == '#';
}

/* Returns the end of the value, or NULL if its quote is not closed. */
static const char *parse_quoted(const char *start, EnvEntry *entry)
{
    const char *at = start + 1;
    while (*at && *at != *start)
        at += *at == '\\' && *start == '"' && at[1] ? 2 : 1;
    if (!*at)
        return NULL;
    entry->written = g_strndup(start, (gsize)(at + 1 - start));
    g_autofree char *inside = g_strndup(start + 1, (gsize)(at - start - 1));
    /* Readers differ on escapes and on variables, except between single quotes. */
    if (*start == '\'' || (!strchr(inside, '\\') && !strstr(inside, "${")))
        entry->value = g_steal_pointer(&inside);
    return at + 1;
}

static const char *parse_bare(const char *start, EnvEntry *entry)
{
    const char *at = start;
    while (*at && *at != '\n' && !(*at == '#' && strchr(BLANKS, at[-1])))
        at++;
    entry->written = g_strchomp(g_strndup(start, (gsize)(at - start)));
    const char *text = entry->written;
    if (!strchr(text, '#') && !strstr(text, "${") && !strstr(text, "$(") && *text != '$')
        entry->value = g_strdup(text);
    return at;
}

/* Moves *@at to the comment or the end of the line. Returns what is wrong, or NULL. */
static const char *parse_assignment(const char **at, EnvEntry *entry)
{
    const char *key = *at;
    if (g_str_has_prefix(key, "export ") || g_str_has_prefix(key, "export\t"))
        key = skip_blanks(key + strlen("export"));
    gsize length = strspn(key, WORD_CHARACTERS);
    *at = skip_blanks(key + length);
    /* A key alone passes the caller's variable on, which the guest does not get. */
    if (length && ends_line(*at))
        return NULL;
    if (!length || **at != '=')
        return "is not KEY=VALUE; mend it, or start it with '#'";

    entry->key = g_strndup(key, length);
    const char *value = skip_blanks(*at + 1);
    const char *end =
        *value && strchr("\"'`", *value) ? parse_quoted(value, entry) : parse_bare(value, entry);
    if (!end)
        return "opens a quote that is never closed; close it";
    *at = skip_blanks(end);
    return ends_line(*at) ? NULL : "goes on after its closing quote; quote the whole value";
}

static void add_entry(GPtrArray *entries, GHashTable *by_key, EnvEntry *entry)
{
    EnvEntry *earlier = g_hash_table_lookup(by_key, entry->key);
    g_hash_table_replace(by_key, entry->key, entry);
    if (earlier)
        g_ptr_array_remove(entries, earlier);
    g_ptr_array_add(entries, entry);
}

/* With plain newlines and no byte order mark. PowerShell writes UTF-16. */
static GString *decode(const char *text, gsize length, GError **error)
{
    gboolean is_utf16 =
        length >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0);
    g_autofree char *plain =
        is_utf16 ? g_convert(text, (gssize)length, "UTF-8", "UTF-16", NULL, &length, NULL)
                 : g_strndup(text, length);
    if (!plain || strlen(plain) != length) {
        error_set(error, VMCTL_ERROR_INVALID, "it is not text; save it as UTF-8");
        return NULL;
    }
    GString *lines = g_string_new(text_skip_byte_order_mark(plain));
    g_string_replace(lines, "\r\n", "\n", 0);
    g_strdelimit(lines->str, "\r", '\n');
    return lines;
}

GPtrArray *env_file_parse(const char *text, gsize length, GError **error)
{
    g_autoptr(GString) lines = decode(text, length, error);
    if (!lines)
        return NULL;
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(entry_free);
    g_autoptr(GHashTable) by_key = g_hash_table_new(g_str_hash, g_str_equal);
    int line = 1;
    for (const char *start = lines->str; *start;) {
        g_autoptr(EnvEntry) entry = g_new0(EnvEntry, 1);
        entry->line = line;
        const char *at = skip_blanks(start);
        const char *fault = ends_line(at) ? NULL : parse_assignment(&at, entry);
        if (fault) {
            error_set(error, VMCTL_ERROR_INVALID, "line %d %s", line, fault);
            return NULL;
        }
        if (entry->key)
            add_entry(entries, by_key, g_steal_pointer(&entry));
        at += strcspn(at, "\n");
        for (at += *at != '\0'; start < at; start++)
            line += *start == '\n';
    }
    return g_steal_pointer(&entries);
}

GPtrArray *env_file_read(const char *path, GError **error)
{
    gsize length;
    g_autofree char *text = file_read(path, FILE_LIMIT, &length, error);
    GPtrArray *entries = text ? env_file_parse(text, length, error) : NULL;
    if (text && !entries)
        g_prefix_error(error, "%s: ", path);
    return entries;
}

char *env_file_quote(const char *value)
{
    if (!value[strspn(value, WORD_CHARACTERS ":/@,+=%")])
        return g_strdup(value);
    if (!strchr(value, '\''))
        return g_strconcat("'", value, "'", NULL);
    GString *quoted = g_string_new(value);
    g_string_replace(quoted, "\\", "\\\\", 0);
    g_string_replace(quoted, "\"", "\\\"", 0);
    return g_string_free(g_string_append_c(g_string_prepend_c(quoted, '"'), '"'), FALSE);
}
