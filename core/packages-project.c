#include "core/packages-project.h"

#include "common/files.h"
#include "common/text.h"
#include "gateway/packages-name.h"

#include <sys/stat.h>

#define MAX_MANIFEST_SIZE ((gsize)1 << 20)
#define UTF16_MARK "\xff\xfe"

char *project_file_read(const char *path, gsize limit, GError **error)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(error, VMCTL_ERROR_INVALID, "%s is not a plain file; name one that is", path);
        return NULL;
    }
    gsize length;
    g_autofree char *bytes = file_read(path, limit, &length, error);
    if (!bytes)
        return NULL;
    g_autofree char *converted =
        g_str_has_prefix(bytes, UTF16_MARK)
            ? g_convert(bytes, (gssize)length, "UTF-8", "UTF-16", NULL, NULL, NULL)
            : NULL;
    char *text = g_strdup(converted ?: text_skip_byte_order_mark(bytes));
    char *kept = text;
    for (const char *c = text; *c; c++) {
        if (*c != '\r')
            *kept++ = *c;
    }
    *kept = '\0';
    return text;
}

/* A project cannot propose "*" this way. */
static void propose(json_t *names, const char *name)
{
    if (name && *name != '*' && package_check_script_approval(name, NULL))
        json_object_set_new(names, name, json_true());
}

static void read_manifest(const char *folder, json_t *names)
{
    g_autofree char *path = g_build_filename(folder, "package.json", NULL);
    g_autofree char *text = project_file_read(path, MAX_MANIFEST_SIZE, NULL);
    json_auto_t *manifest = text && strstr(text, "\"pnpm\"") ? json_loads(text, 0, NULL) : NULL;
    json_t *pnpm = json_object_get(manifest, "pnpm");
    gsize i;
    const char *name;
    json_t *value;
    json_array_foreach (json_object_get(pnpm, "onlyBuiltDependencies"), i, value)
        propose(names, json_string_value(value));
    json_object_foreach (json_object_get(pnpm, "allowBuilds"), name, value)
        propose(names, json_is_true(value) ? name : NULL);
}

/* Both settings are flat, so their words can be picked out of either of YAML's styles. */
static void read_yaml_setting(const char *text, const char *key, gboolean is_map, json_t *names)
{
    g_autofree char *heading = g_strconcat("\n", key, ":", NULL);
    const char *c = strstr(text, heading);
    g_autofree char *previous = NULL;
    for (c = c ? c + strlen(heading) : ""; *c && !(*c == '\n' && g_ascii_isalpha(c[1]));) {
        gsize length = *c == '#' ? strcspn(c, "\n") : strcspn(c, " \t\n'\"[]{},:");
        g_autofree char *word = *c == '#' ? NULL : g_strndup(c, length);
        c += MAX(length, 1);
        if (!word || !*word || g_str_equal(word, "-"))
            continue;
        if (!is_map || g_str_equal(word, "true"))
            propose(names, is_map ? previous : word);
        g_free(previous);
        previous = g_steal_pointer(&word);
    }
}

void project_propose_scripts(const char *folder, json_t *proposal)
{
    json_auto_t *names = json_object();
    read_manifest(folder, names);
    g_autofree char *path = g_build_filename(folder, "pnpm-workspace.yaml", NULL);
    g_autofree char *workspace = project_file_read(path, MAX_MANIFEST_SIZE, NULL);
    g_autofree char *text = g_strconcat("\n", workspace, NULL);
    read_yaml_setting(text, "onlyBuiltDependencies", FALSE, names);
    read_yaml_setting(text, "allowBuilds", TRUE, names);
    if (!json_object_size(names))
        return;

    /* The project's own entries come last, so that "!name" takes one of these out. */
    g_autoptr(GString) list = g_string_new(NULL);
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused)
        g_string_append_printf(list, "%s%s", list->len ? "; " : "", name);
    const char *own = json_member_string(proposal, "packages.scripts");
    if (own)
        g_string_append_printf(list, "; %s", own);
    json_object_set_new(proposal, "packages.scripts", json_string(list->str));
}
