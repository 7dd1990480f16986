#include "core/agent-file.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "common/text.h"
#include "core/network.h"

#include <unistd.h>

#define AGENT_FORMAT 1
#define FILE_LIMIT ((gsize)64 << 10)
#define NAME_LIMIT 40
#define SUFFIX ".conf"

void agent_free(Agent *agent)
{
    g_free(agent->name);
    g_free(agent->path);
    g_free(agent->summary);
    g_free(agent->install);
    g_free(agent->run);
    g_strfreev(agent->hosts);
    json_decref(agent->secrets);
    g_strfreev(agent->environment);
    g_free(agent);
}

/* The user's first. */
static GStrv agent_folders(void)
{
    GStrv folders = g_new0(char *, 3);
    folders[0] = paths_config("agents", NULL);
    char *in_build_tree = program_find("agents", NULL);
    folders[1] = in_build_tree ? in_build_tree : g_strdup(PKGDATADIR "/agents");
    return folders;
}

static gboolean is_name(const char *name)
{
    gsize length = strlen(name);
    return length > 0 && length <= NAME_LIMIT &&
           strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_") == length;
}

static int compare_names(gconstpointer one, gconstpointer other, gpointer unused)
{
    return strcmp(one, other);
}

static gboolean add_name(gpointer name, gpointer unused, gpointer names)
{
    g_strv_builder_add(names, name);
    return FALSE;
}

GStrv agent_names(void)
{
    g_autoptr(GTree) sorted = g_tree_new_full(compare_names, NULL, g_free, NULL);
    g_auto(GStrv) folders = agent_folders();
    for (char **folder = folders; *folder; folder++) {
        g_auto(GStrv) files = folder_list(*folder);
        for (char **file = files; *file; file++) {
            g_autofree char *name = g_strndup(*file, strcspn(*file, "."));
            if (is_name(name) && g_str_equal(*file + strlen(name), SUFFIX))
                g_tree_insert(sorted, g_steal_pointer(&name), NULL);
        }
    }
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_tree_foreach(sorted, add_name, names);
    return g_strv_builder_end(names);
}

static char *find_file(const char *name, GError **error)
{
    g_auto(GStrv) folders = agent_folders();
    for (char **folder = folders; *folder && is_name(name); folder++) {
        g_autofree char *path = g_strconcat(*folder, "/", name, SUFFIX, NULL);
        if (access(path, F_OK) == 0)
            return g_steal_pointer(&path);
    }
    g_auto(GStrv) names = agent_names();
    g_autofree char *known = g_strjoinv(", ", names);
    error_set(error, VMCTL_ERROR_NOT_FOUND,
              "there is no agent '%s'; choose one of %s, or describe it in %s", name, known,
              folders[0]);
    return NULL;
}

static GStrv parse_hosts(const char *text, GError **error)
{
    g_autoptr(GStrvBuilder) hosts = g_strv_builder_new();
    g_auto(GStrv) entries = g_strsplit_set(text, ";, \t", -1);
    for (char **entry = entries; *entry; entry++) {
        if (**entry && !network_check_allow_rule(*entry, error))
            return NULL;
        if (**entry)
            g_strv_builder_add(hosts, *entry);
    }
    return g_strv_builder_end(hosts);
}

static gboolean take_agent_key(Agent *agent, const char *key, const char *value, GError **error)
{
    const struct {
        const char *key;
        char **text;
    } texts[] = {{"summary", &agent->summary}, {"install", &agent->install}, {"run", &agent->run}};
    for (gsize i = 0; i < G_N_ELEMENTS(texts); i++) {
        if (g_ascii_strcasecmp(key, texts[i].key) == 0) {
            g_free(*texts[i].text);
            *texts[i].text = g_strdup(value);
            return TRUE;
        }
    }
    if (g_ascii_strcasecmp(key, "hosts") == 0) {
        g_strfreev(agent->hosts);
        return (agent->hosts = parse_hosts(value, error)) != NULL;
    }
    if (g_ascii_strcasecmp(key, "format") == 0)
        return g_ascii_string_to_signed(value, 10, 1, AGENT_FORMAT, NULL, NULL) ||
               error_set(error, VMCTL_ERROR_INVALID, "format %s is not known; upgrade vmctl",
                         value);
    return error_set(error, VMCTL_ERROR_INVALID,
                     "there is no key '%s'; [agent] has format, summary, install, run and hosts",
                     key);
}

static gboolean take_key(Agent *agent, const char *group, const char *key, const char *value,
                         GError **error)
{
    if (g_ascii_strcasecmp(group, "agent") == 0)
        return take_agent_key(agent, key, value, error);
    if (g_ascii_strcasecmp(group, "env") == 0) {
        agent->environment = g_environ_setenv(agent->environment, key, value, TRUE);
        return TRUE;
    }
    if (g_ascii_strcasecmp(group, "secrets") != 0)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "there is no group [%s]; use [agent], [secrets] and [env]", group);
    g_auto(GStrv) hosts = parse_hosts(value, error);
    if (hosts && !*hosts)
        return error_set(error, VMCTL_ERROR_INVALID, "%s needs the hosts that may see it", key);
    return hosts && json_object_set_new(agent->secrets, key,
                                        json_bytes_array((const char *const *)hosts)) == 0;
}

static gboolean parse(Agent *agent, const char *text, GError **error)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!g_utf8_validate(text, -1, NULL))
        return error_set(error, VMCTL_ERROR_INVALID, "it is not UTF-8; save it as that");
    text = text_skip_byte_order_mark(text);
    if (!g_key_file_load_from_data(file, text, strlen(text), G_KEY_FILE_NONE, error))
        return FALSE;
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    for (char **group = groups; *group; group++) {
        g_auto(GStrv) keys = g_key_file_get_keys(file, *group, NULL, NULL);
        for (char **key = keys; *key; key++) {
            /* As written, since a backslash in a script is the shell's. */
            g_autofree char *value = g_key_file_get_value(file, *group, *key, NULL);
            if (!take_key(agent, *group, *key, g_strchomp(value), error))
                return FALSE;
        }
    }
    return (agent->install && agent->run) ||
           error_set(error, VMCTL_ERROR_INVALID, "[agent] needs both 'install' and 'run'");
}

Agent *agent_load(const char *name, GError **error)
{
    g_autoptr(Agent) agent = g_new0(Agent, 1);
    agent->name = g_strdup(name);
    agent->hosts = g_new0(char *, 1);
    agent->secrets = json_object();
    agent->path = find_file(name, error);
    g_autofree char *text = agent->path ? file_read(agent->path, FILE_LIMIT, NULL, error) : NULL;
    if (text && parse(agent, text, error))
        return g_steal_pointer(&agent);
    if (text)
        g_prefix_error(error, "%s: ", agent->path);
    return NULL;
}
