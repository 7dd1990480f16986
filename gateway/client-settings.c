#include "gateway/client-settings.h"

#include "common/files.h"
#include "common/text.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_FILE_SIZE ((gsize)1 << 20)

static GHashTable *new_table(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

/* Empty if there is no such file. Frees @path. */
static GStrv take_lines(char *path)
{
    g_autofree char *text = path ? file_read(path, MAX_FILE_SIZE, NULL, NULL) : NULL;
    g_free(path);
    return g_strsplit_set(text ? text_skip_byte_order_mark(text) : "", "\r\n", -1);
}

/* Cuts @line at the first of @separators and returns the value, or NULL for a comment. */
static char *split_assignment(char *line, const char *separators)
{
    char *separator = strpbrk(g_strstrip(line), separators);
    if (!separator || strchr("#;", *line))
        return NULL;
    *separator = '\0';
    g_strchomp(line);
    return g_strstrip(separator + 1);
}

/* The text between @value's quotes, or up to its comment. */
static char *unquote(const char *value, const char *comment_signs)
{
    const char *close = *value && strchr("\"'", *value) ? strchr(value + 1, *value) : NULL;
    return close ? g_strndup(value + 1, close - value - 1)
                 : g_strchomp(g_strndup(value, strcspn(value, comment_signs)));
}

static void add_variables(GHashTable *settings, const char *prefix)
{
    gsize skipped = strlen(prefix);
    for (char **variable = environ; *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (!equals || !equals[1] || g_ascii_strncasecmp(*variable, prefix, skipped) != 0)
            continue;
        char *key = g_strndup(*variable + skipped, equals - *variable - skipped);
        /* As in npm: "_auth" and keys that hold a URL keep their underscores. */
        for (char *c = key; *c && *key != '/'; c++)
            *c = *c == '_' && c > key ? '-' : g_ascii_tolower(*c);
        g_hash_table_replace(settings, key, g_strdup(equals + 1));
    }
}

static char *expand_variables(const char *text)
{
    GString *expanded = g_string_new(NULL);
    for (const char *open; (open = strstr(text, "${")) && strchr(open, '}');) {
        g_autofree char *name = g_strndup(open + 2, strcspn(open + 2, "?}"));
        g_string_append_len(expanded, text, open - text);
        g_string_append(expanded, g_getenv(name) ? g_getenv(name) : "");
        text = strchr(open, '}') + 1;
    }
    return g_string_free(g_string_append(expanded, text), FALSE);
}

static void add_npmrc(GHashTable *settings, char *path)
{
    g_auto(GStrv) lines = take_lines(path);
    for (char **line = lines; *line; line++) {
        const char *value = split_assignment(*line, "=");
        if (!value)
            continue;
        g_autofree char *plain_key = unquote(*line, "");
        g_autofree char *plain_value = unquote(value, "#;");
        g_hash_table_replace(settings, expand_variables(plain_key), expand_variables(plain_value));
    }
}

/* PREFIX/etc/npmrc, where npm takes PREFIX from the place of Node's binary. */
static char *npmrc_beside_node(void)
{
    g_autofree char *node = g_find_program_in_path("node");
    g_autofree char *real = node ? realpath(node, NULL) : NULL;
    return real ? g_canonicalize_filename("../../etc/npmrc", real) : NULL;
}

GHashTable *client_settings_npm(void)
{
    g_autoptr(GHashTable) variables = new_table();
    add_variables(variables, "npm_config_");
    const char *global = g_hash_table_lookup(variables, "globalconfig");
    const char *user = g_hash_table_lookup(variables, "userconfig");

    GHashTable *settings = new_table();
    add_npmrc(settings, g_strdup(global ? global : "/etc/npmrc"));
    add_npmrc(settings, global ? NULL : npmrc_beside_node());
    add_npmrc(settings, user ? g_strdup(user) : g_build_filename(g_get_home_dir(), ".npmrc", NULL));
    add_variables(settings, "npm_config_");
    return settings;
}

static void append_word(GHashTable *settings, const char *key, const char *word)
{
    const char *earlier = g_hash_table_lookup(settings, key);
    g_hash_table_replace(settings, g_strdup(key),
                         earlier && *earlier ? g_strjoin(" ", earlier, word, NULL)
                                             : g_strdup(word));
}

static void add_pip_section(GHashTable *settings, const char *path, const char *section)
{
    g_auto(GStrv) lines = take_lines(g_strdup(path));
    gboolean is_inside = FALSE;
    const char *key = NULL;
    gsize key_indent = 0;
    for (char **line = lines; *line; line++) {
        gsize indent = strspn(*line, " \t");
        char *text = g_strstrip(*line);
        char *value;
        if (strchr("#;", *text))
            continue;
        if (key && indent > key_indent) {
            append_word(settings, key, text);
        } else if (*text == '[') {
            is_inside = g_str_has_prefix(text, section);
            key = NULL;
        } else if (is_inside && (value = split_assignment(text, "=:"))) {
            for (char *c = text; *c; c++)
                *c = *c == '_' ? '-' : g_ascii_tolower(*c);
            key = text;
            key_indent = indent;
            g_hash_table_replace(settings, g_strdup(key), g_strdup(value));
        }
    }
}

GHashTable *client_settings_pip(void)
{
    const char *named = g_getenv("PIP_CONFIG_FILE");
    gboolean has_named = named && g_file_test(named, G_FILE_TEST_EXISTS);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *folder = g_get_system_config_dirs(); *folder; folder++)
        g_ptr_array_add(paths, g_build_filename(*folder, "pip/pip.conf", NULL));
    g_ptr_array_add(paths, g_strdup("/etc/pip.conf"));
    if (has_named) {
        g_ptr_array_add(paths, g_strdup(named));
    } else {
        g_ptr_array_add(paths, g_build_filename(g_get_home_dir(), ".pip/pip.conf", NULL));
        g_ptr_array_add(paths, g_build_filename(g_get_user_config_dir(), "pip/pip.conf", NULL));
    }

    GHashTable *settings = new_table();
    static const char *const sections[] = {"[global]", "[install]"};
    for (gsize i = 0; i < G_N_ELEMENTS(sections) && g_strcmp0(named, "/dev/null") != 0; i++) {
        for (guint j = 0; j < paths->len; j++)
            add_pip_section(settings, paths->pdata[j], sections[i]);
    }
    add_variables(settings, "PIP_");
    return settings;
}

/* uv.toml is read only as far as indexes go: no C parser for TOML is packaged on every host. */
typedef struct {
    GHashTable *settings;
    gboolean in_index; /* a table of [[index]] */
    gboolean in_list;  /* the value of extra-index-url */
    char *url;
    gboolean is_default;
    gboolean is_explicit;
} UvReader;

static void end_uv_table(UvReader *reader)
{
    g_autofree char *url = g_steal_pointer(&reader->url);
    /* An explicit index serves only the packages that a project pins to it. */
    const char *key = reader->is_explicit ? "explicit-index-url" : "extra-index-url";
    if (url && reader->is_default)
        g_hash_table_replace(reader->settings, g_strdup("index-url"), g_strdup(url));
    else if (url)
        append_word(reader->settings, key, url);
    reader->is_default = reader->is_explicit = FALSE;
}

static void read_uv_list(UvReader *reader, const char *text)
{
    while (*(text += strcspn(text, "\"'#]")) && strchr("\"'", *text) && strchr(text + 1, *text)) {
        g_autofree char *url = unquote(text, "");
        append_word(reader->settings, "extra-index-url", url);
        text += strlen(url) + 2;
    }
    reader->in_list = *text != ']';
}

static void read_uv_line(UvReader *reader, char *line)
{
    const char *value;
    if (reader->in_list) {
        read_uv_list(reader, line);
    } else if (*g_strstrip(line) == '[') {
        end_uv_table(reader);
        reader->in_index = g_str_has_prefix(line, "[[index]]");
    } else if ((value = split_assignment(line, "="))) {
        g_autofree char *plain = unquote(value, "#");
        if (g_str_equal(line, "index-url"))
            g_hash_table_replace(reader->settings, g_strdup(line), g_strdup(plain));
        else if (g_str_equal(line, "extra-index-url"))
            read_uv_list(reader, value);
        else if (reader->in_index && g_str_equal(line, "url") && !reader->url)
            reader->url = g_strdup(plain);
        else if (reader->in_index && g_str_equal(line, "default"))
            reader->is_default = g_str_equal(plain, "true");
        else if (reader->in_index && g_str_equal(line, "explicit"))
            reader->is_explicit = g_str_equal(plain, "true");
    }
}

static void add_uv_file(GHashTable *settings, char *path)
{
    g_auto(GStrv) lines = take_lines(path);
    UvReader reader = {.settings = settings};
    for (char **line = lines; *line; line++)
        read_uv_line(&reader, *line);
    end_uv_table(&reader);
}

GHashTable *client_settings_uv(void)
{
    GHashTable *settings = new_table();
    const char *named = g_getenv("UV_CONFIG_FILE");
    add_uv_file(settings, g_strdup(named ? named : "/etc/uv/uv.toml"));
    add_uv_file(settings,
                named ? NULL : g_build_filename(g_get_user_config_dir(), "uv/uv.toml", NULL));

    static const char *const variables[][2] = {{"UV_INDEX_URL", "index-url"},
                                               {"UV_DEFAULT_INDEX", "index-url"},
                                               {"UV_EXTRA_INDEX_URL", "extra-index-url"},
                                               {"UV_INDEX", "extra-index-url"}};
    for (gsize i = 0; i < G_N_ELEMENTS(variables); i++) {
        const char *value = g_getenv(variables[i][0]);
        if (value && *value && g_str_equal(variables[i][1], "index-url"))
            g_hash_table_replace(settings, g_strdup("index-url"), g_strdup(value));
        else if (value && *value)
            append_word(settings, variables[i][1], value);
    }
    return settings;
}
