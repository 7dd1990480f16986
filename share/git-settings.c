#include "share/git-layout.h"

/* A * stands for the name of a remote, branch or submodule. */
static const char *const passed_keys[] = {"user.name",
                                          "user.email",
                                          "author.name",
                                          "author.email",
                                          "committer.name",
                                          "committer.email",
                                          "core.autocrlf",
                                          "core.eol",
                                          "core.filemode",
                                          "core.ignorecase",
                                          "core.symlinks",
                                          "core.hookspath",
                                          "core.sparsecheckout",
                                          "core.sparsecheckoutcone",
                                          "init.defaultbranch",
                                          "pull.rebase",
                                          "pull.ff",
                                          "merge.conflictstyle",
                                          "remote.*.url",
                                          "remote.*.fetch",
                                          "branch.*.remote",
                                          "branch.*.merge",
                                          "branch.*.rebase",
                                          "submodule.active",
                                          "submodule.*.url",
                                          "submodule.*.active"};

static gboolean is_passed(const char *key)
{
    for (gsize i = 0; i < G_N_ELEMENTS(passed_keys); i++) {
        if (g_pattern_match_simple(passed_keys[i], key))
            return TRUE;
    }
    return FALSE;
}

/* A token can stand as the user name, the password or in the query. Only SSH keeps its user. */
static char *without_credentials(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    const char *helper_end = strstr(url, "::");
    const char *bracket = strchr(url, '[');
    if (helper_end && (!scheme_end || helper_end < scheme_end) &&
        (!bracket || helper_end < bracket))
        return NULL;
    const char *start = scheme_end ? scheme_end + 3 : url;
    const char *at = strrchr(start, '@');
    const char *host = at ? at + 1 : start;
    int user_length = (int)strcspn(start, ":@/");
    gboolean keeps_user = at && (!scheme_end || g_str_has_prefix(url, "ssh://"));
    if (!scheme_end && (*url == '/' || *url == '.'))
        return g_strdup(url);
    return g_strdup_printf("%.*s%.*s%s%.*s", (int)(start - url), url, keeps_user ? user_length : 0,
                           start, keeps_user ? "@" : "", (int)strcspn(host, "?#"), host);
}

static char *value_for_guest(const GitSetting *setting)
{
    if (g_str_has_suffix(setting->key, ".url") || g_str_has_suffix(setting->key, ".remote"))
        return without_credentials(setting->value);
    /* Only hooks that are in the worktree exist in the guest. */
    if (g_str_equal(setting->key, "core.hookspath") &&
        (strchr("/~", *setting->value) || g_str_has_prefix(setting->value, ".git/")))
        return NULL;
    return g_strdup(setting->value);
}

static void append_quoted(GString *text, const char *start, const char *end)
{
    g_string_append_c(text, '"');
    for (const char *at = start; at < end; at++) {
        if (strchr("\"\\\n", *at))
            g_string_append_c(text, '\\');
        g_string_append_c(text, *at == '\n' ? 'n' : *at);
    }
    g_string_append_c(text, '"');
}

void git_settings_for_guest(const GArray *settings, const char *prefix, GString *config)
{
    for (guint i = 0; i < settings->len; i++) {
        const GitSetting *setting = &g_array_index(settings, GitSetting, i);
        g_autofree char *value = is_passed(setting->key) ? value_for_guest(setting) : NULL;
        const char *first_dot = strchr(setting->key, '.');
        const char *last_dot = strrchr(setting->key, '.');
        /* A remote may be named by its address. */
        if (!value || !g_str_has_prefix(setting->key, prefix) || strchr(setting->key, ':'))
            continue;
        g_string_append_printf(config, "[%.*s", (int)(first_dot - setting->key), setting->key);
        if (last_dot > first_dot)
            append_quoted(g_string_append_c(config, ' '), first_dot + 1, last_dot);
        g_string_append_printf(config, "]\n\t%s = ", last_dot + 1);
        append_quoted(config, value, value + strlen(value));
        g_string_append_c(config, '\n');
    }
}
