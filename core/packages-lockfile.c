/* The releases that lockfiles pin. Programs write these files, each in one layout, so a pattern
 * finds the entries; one that is missed is merely not approved. */
#include "core/packages-project.h"

#include "common/files.h"
#include "gateway/packages-name.h"

#define MAX_LOCKFILE_SIZE ((gsize)64 << 20)
#define NPM_NAME "(?:@[\\w.~-]+/)?[\\w.~-]+"
#define NPM_VERSION "(\\d+\\.\\d+\\.\\d+[A-Za-z0-9.+-]*)"
#define TOML_ENTRY                                                                                 \
    "^name = \"(.+)\"\\nversion = \"(.+)\"$(?!\\nsource = \\{ (?:editable|virtual|directory|git))"

typedef struct {
    const char *file; /* a glob */
    Ecosystem ecosystem;
    const char *pattern; /* captures a name and a version; NULL for npm's JSON */
} Format;

static const Format formats[] = {
    {"package-lock.json", ECOSYSTEM_NPM, NULL},
    {"npm-shrinkwrap.json", ECOSYSTEM_NPM, NULL},
    {"pnpm-lock.yaml", ECOSYSTEM_NPM, "^  ['\"]?/?(" NPM_NAME ")[@/]" NPM_VERSION},
    {"yarn.lock", ECOSYSTEM_NPM,
     "^\"?(?>" NPM_NAME "@npm:(?=" NPM_NAME "@))?+(" NPM_NAME ")@(?!workspace:|link:|file:|portal:)"
     ".*:\\n  version:? \"?" NPM_VERSION},
    {"uv.lock", ECOSYSTEM_PYPI, TOML_ENTRY},
    {"poetry.lock", ECOSYSTEM_PYPI, TOML_ENTRY},
    {"pdm.lock", ECOSYSTEM_PYPI, TOML_ENTRY},
    {"pylock*.toml", ECOSYSTEM_PYPI, TOML_ENTRY},
    {"*requirements*.txt", ECOSYSTEM_PYPI,
     "^[ \\t]*([\\w.-]+)(?:\\[.*?\\])?[ \\t]*===?[ \\t]*([\\w.!+-]++)(?!\\*)"},
};

static void add_entry(json_t *entries, Ecosystem ecosystem, const char *written,
                      const char *version)
{
    g_autofree char *name = package_name_canonical(ecosystem, written);
    if (!name || !package_version_is_valid(version) || !g_ascii_isdigit(*version))
        return;
    g_autofree char *key = g_strjoin(" ", ecosystem_name(ecosystem), name, version, NULL);
    json_object_set_new(entries, key,
                        json_pack("{ss ss ss}", "ecosystem", ecosystem_name(ecosystem), "name",
                                  name, "version", version));
}

/* The first format of npm's lockfile, which is a tree. The JSON parser has bounded its depth. */
static void read_npm_tree(json_t *entries, json_t *parent)
{
    const char *name;
    json_t *node;
    json_object_foreach (json_object_get(parent, "dependencies"), name, node) {
        const char *version = json_member_string(node, "version") ?: "";
        const char *at = g_str_has_prefix(version, "npm:") ? strrchr(version, '@') : NULL;
        g_autofree char *real =
            at ? g_strndup(version + strlen("npm:"), at - version - strlen("npm:")) : NULL;
        if (!json_member_bool(node, "bundled"))
            add_entry(entries, ECOSYSTEM_NPM, real ?: name, at ? at + 1 : version);
        read_npm_tree(entries, node);
    }
}

static gboolean read_npm_lockfile(json_t *entries, const char *path, const char *text,
                                  GError **error)
{
    json_error_t failure;
    json_auto_t *lock = json_loads(text, 0, &failure);
    if (!lock)
        return error_set(error, VMCTL_ERROR_INVALID, "%s is not JSON (line %d: %s); mend it", path,
                         failure.line, failure.text);
    if (!json_object_get(lock, "packages"))
        read_npm_tree(entries, lock);
    const char *place;
    json_t *node;
    json_object_foreach (json_object_get(lock, "packages"), place, node) {
        const char *modules = g_strrstr(place, "node_modules/");
        if (modules && !json_member_bool(node, "link") && !json_member_bool(node, "inBundle"))
            add_entry(entries, ECOSYSTEM_NPM,
                      json_member_string(node, "name") ?: modules + strlen("node_modules/"),
                      json_member_string(node, "version"));
    }
    return TRUE;
}

static gboolean read_lockfile(json_t *entries, const char *path, const Format *format,
                              GError **error)
{
    g_autofree char *text = project_file_read(path, MAX_LOCKFILE_SIZE, error);
    if (!text || !format->pattern)
        return text && read_npm_lockfile(entries, path, text, error);
    g_autoptr(GRegex) regex =
        g_regex_new(format->pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *version = g_match_info_fetch(match, 2);
        add_entry(entries, format->ecosystem, name, version);
    }
    return TRUE;
}

/* A text file that the user @has_named is taken for requirements, whatever it is called. */
static const Format *format_of(const char *path, gboolean has_named)
{
    g_autofree char *base = g_path_get_basename(path);
    g_autofree char *name = g_ascii_strdown(base, -1);
    if (has_named && g_str_has_suffix(name, ".txt"))
        return format_of("requirements.txt", FALSE);
    for (gsize i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_pattern_match_simple(formats[i].file, name))
            return &formats[i];
    }
    return NULL;
}

static void refuse(const char *what, const char *problem, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (gsize i = 0; i < G_N_ELEMENTS(formats); i++)
        g_string_append_printf(known, "%s%s", i ? ", " : "", formats[i].file);
    error_set(error, VMCTL_ERROR_INVALID, "%s %s; name one of: %s", what, problem, known->str);
}

json_t *lockfiles_read(const char *const *paths, const char *folder, GError **error)
{
    json_auto_t *entries = json_object();
    g_auto(GStrv) found = *paths ? NULL : folder_list(folder);
    guint count = 0;
    for (const char *const *name = found ? (const char *const *)found : paths; *name; name++) {
        g_autofree char *path = g_canonicalize_filename(*name, folder);
        const Format *format = format_of(path, !found);
        if (!format && !found) {
            refuse(path, "is no lockfile that vmctl knows", error);
            return NULL;
        }
        if (format && !read_lockfile(entries, path, format, error))
            return NULL;
        count += format != NULL;
    }
    if (!count) {
        refuse(folder, "holds no lockfile", error);
        return NULL;
    }
    json_t *list = json_array();
    const char *key;
    json_t *entry;
    json_object_foreach (entries, key, entry)
        json_array_append(list, entry);
    return list;
}
