#include "core/recipe-proposal.h"

#include "common/files.h"
#include "common/text.h"
#include "images/base/image.h"

#define FILE_LIMIT (1 << 20)

/* Debian 13's. */
#define BASE_NODE "20"
#define BASE_PYTHON "3.13"

#define VERSION "([0-9]{1,3}(?:\\.[0-9]{1,3}){0,2})(?![0-9])"
#define ALONE "^[ \t]*(?:v|c?python-?)?" VERSION "[ \t]*(?:#.*)?\r?$"

typedef enum { EXACTLY, AT_LEAST } Bound;

/* For each setting, the first row that matches decides. */
static const struct {
    const char *setting, *file, *pattern;
    Bound bound;
} sources[] = {
    {"vm.node", ".nvmrc", ALONE, EXACTLY},
    {"vm.node", ".node-version", ALONE, EXACTLY},
    {"vm.node", ".tool-versions", "^node(?:js)?[ \t]+" VERSION, EXACTLY},
    {"vm.node", "mise.toml", "^node *= *[\"']" VERSION, EXACTLY},
    {"vm.node", "package.json", "\"volta\"\\s*:\\s*\\{[^}]*\"node\"\\s*:\\s*\"" VERSION, EXACTLY},
    {"vm.node", "package.json",
     "\"engines\"\\s*:\\s*\\{[^}]*\"node\"\\s*:\\s*\">= *([0-9]{1,3})\\b", AT_LEAST},
    {"vm.node", "package.json",
     "\"engines\"\\s*:\\s*\\{[^}]*\"node\"\\s*:\\s*\"[~^]?([0-9]{1,3})\\b[^\"|]*\"", EXACTLY},
    {"vm.python", ".python-version", ALONE, EXACTLY},
    {"vm.python", ".tool-versions", "^python[ \t]+" VERSION, EXACTLY},
    {"vm.python", "mise.toml", "^python *= *[\"']" VERSION, EXACTLY},
    {"vm.python", "pyproject.toml", "^requires-python *= *[\"']== *(3\\.[0-9]{1,3})\\b", EXACTLY},
    {"vm.python", "pyproject.toml",
     "^requires-python *= *[\"']>= *(3\\.[0-9]{1,3})[.0-9]* *, *< *3\\.(?:[0-9]|1[0-3])\\b",
     EXACTLY},
    {"vm.python", "pyproject.toml", "^requires-python *= *[\"']>= *(3\\.[0-9]{1,3})\\b", AT_LEAST},
};

static const char *const node_releases[][2] = {
    {"gallium", "16"}, {"hydrogen", "18"}, {"iron", "20"}, {"jod", "22"}, {"krypton", "24"}};

static char *find_version(const char *text, const char *pattern)
{
    for (gsize i = 0; g_str_has_prefix(text, "lts/") && i < G_N_ELEMENTS(node_releases); i++) {
        const char *name = node_releases[i][0];
        if (g_ascii_strncasecmp(text + strlen("lts/"), name, strlen(name)) == 0)
            return g_strdup(node_releases[i][1]);
    }
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

json_t *recipe_proposal(const char *folder)
{
    json_t *proposal = json_object();
    const char *decided = "";
    for (gsize i = 0; i < G_N_ELEMENTS(sources); i++) {
        const char *setting = sources[i].setting;
        g_autofree char *path = g_build_filename(folder, sources[i].file, NULL);
        g_autofree char *text =
            g_str_equal(setting, decided) ? NULL : file_read_unless_link(path, FILE_LIMIT, NULL);
        g_autofree char *version =
            text ? find_version(text_skip_byte_order_mark(text), sources[i].pattern) : NULL;
        if (!version)
            continue;
        decided = setting;
        const char *in_base = g_str_equal(setting, "vm.node") ? BASE_NODE : BASE_PYTHON;
        gboolean is_met = sources[i].bound == AT_LEAST
                              ? strverscmp(in_base, version) >= 0
                              : g_str_equal(version, in_base) || g_str_equal(version, "3");
        if (!is_met)
            json_object_set_new(proposal, setting, json_string(version));
    }
    return proposal;
}

static gboolean adopt(json_t *record, void *proposal, GError **error)
{
    json_object_update(json_object_get(record, "settings"), proposal);
    return TRUE;
}

gboolean recipe_propose(Vm *vm, const Settings *settings, User *user, GError **error)
{
    g_autofree char *folder = json_member_dup_bytes(vm->record, "folder");
    if (!folder || vm_is_throwaway(vm) ||
        !g_str_equal(settings_text(settings, "vm.image"), BASE_IMAGE))
        return TRUE;
    json_auto_t *proposal = recipe_proposal(folder);
    g_autoptr(GString) lines = g_string_new(NULL);
    const char *name;
    json_t *version;
    void *next;
    json_object_foreach_safe (proposal, next, name, version) {
        if (*settings_text(settings, name))
            json_object_del(proposal, name);
        else
            g_string_append_printf(lines, "\n  vmctl config set %s %s", name,
                                   json_string_value(version));
    }
    if (lines->len == 0)
        return TRUE;
    if (user_confirm(user, "The project's version files ask for:%s\nInstall that?", lines->str))
        return vm_edit(vm, adopt, proposal, error);
    user_notice(user, "to get the versions that the project asks for, run:%s\n  vmctl upgrade",
                lines->str);
    return TRUE;
}
