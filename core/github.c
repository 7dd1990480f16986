#include "core/github.h"

#define TOKEN_COMMAND                                                                              \
    "gh auth token --hostname github.com 2>/dev/null || echo url=https://github.com | "            \
    "GIT_TERMINAL_PROMPT=0 git credential fill | sed -n s/^password=//p"

#define REPOSITORY_PATTERN                                                                         \
    "^(?:(?:https://|(?:ssh://)?git@)?(?i:github\\.com)[:/])?"                                     \
    "(" GITHUB_REPOSITORY_PATTERN ")(?:\\.git)?/?$"

/* Where a repository is found, before and after its name. */
static const struct {
    const char *before, *after;
    gboolean is_git;
} places[] = {
    {"github.com:443/", ".git", TRUE},
    {"github.com:443/", "", TRUE},
    {"api.github.com:443/repos/", "", FALSE},
};

static char *parse_repository(const char *text, GError **error)
{
    g_autoptr(GRegex) regex =
        g_regex_new(REPOSITORY_PATTERN, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (g_regex_match(regex, text, 0, &match))
        return g_match_info_fetch(match, 1);
    error_set(error, VMCTL_ERROR_INVALID, "'%s' is not a GitHub repository; write OWNER/NAME",
              text);
    return NULL;
}

gboolean github_grant(Vm *vm, const char *const *repositories, const SecretSource *source,
                      User *user, GError **error)
{
    json_auto_t *names = json_array();
    g_autoptr(GPtrArray) hosts = g_ptr_array_new_null_terminated(0, g_free, TRUE);
    for (; *repositories; repositories++) {
        g_autofree char *name = parse_repository(*repositories, error);
        if (!name)
            return FALSE;
        json_array_append_new(names, json_string(name));
        for (gsize i = 0; i < G_N_ELEMENTS(places); i++)
            g_ptr_array_add(hosts, g_strconcat(places[i].before, name, places[i].after, NULL));
    }

    SecretSource chosen = *source;
    gboolean is_hosts = !source->value && !source->command && !secret_exists(vm, GITHUB_SECRET);
    chosen.command = is_hosts ? TOKEN_COMMAND : source->command;
    json_t *change =
        secret_change(GITHUB_SECRET, &chosen, (const char *const *)hosts->pdata, error);
    if (!change && is_hosts) {
        g_clear_error(error);
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "neither gh nor git has a token for github.com; run 'gh auth login', or "
                         "give one with --stdin or --command");
    }
    if (!change)
        return FALSE;
    json_object_set(change, "repositories", names);
    json_auto_t *changes = json_pack("{so}", GITHUB_SECRET, change);
    return secrets_apply(vm, changes, user, error);
}

static GStrv granted_repositories(json_t *secrets)
{
    return json_dup_bytes_array(
        json_object_get(json_object_get(secrets, GITHUB_SECRET), "repositories"));
}

/* Whatever carries the token is asked about, but for reading, whose rules are narrower. */
void github_add_rules(json_t *secrets, RuleAction action, json_t *rules)
{
    g_auto(GStrv) names = granted_repositories(secrets);
    for (char **name = names; *name; name++) {
        for (gsize i = 0; i < G_N_ELEMENTS(places); i++) {
            g_autofree char *place = g_strconcat(places[i].before, *name, places[i].after, NULL);
            if (action == RULE_ASK)
                json_array_append_new(rules, json_string(place));
            if (action == RULE_ALLOW)
                json_array_append_new(rules, json_sprintf("GET %s", place));
            if (action == RULE_ALLOW && places[i].is_git)
                json_array_append_new(rules, json_sprintf("POST %s/git-upload-pack", place));
        }
    }
}

/* A header needs no credential helper in the guest, and saves the round trip of a 401. */
void github_add_git_config(json_t *secrets, GString *config)
{
    g_auto(GStrv) names = granted_repositories(secrets);
    g_autofree char *pair = g_strconcat(
        "x-access-token:",
        json_member_string(json_object_get(secrets, GITHUB_SECRET), "placeholder"), NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    for (char **name = names; *name; name++) {
        g_string_append_printf(config,
                               "[url \"https://github.com/%s\"]\n"
                               "\tinsteadOf = git@github.com:%s\n"
                               "\tinsteadOf = ssh://git@github.com/%s\n",
                               *name, *name, *name);
        for (gsize i = 0; i < G_N_ELEMENTS(places) && places[i].is_git; i++)
            g_string_append_printf(config,
                                   "[http \"https://github.com/%s%s\"]\n"
                                   "\textraHeader = Authorization: Basic %s\n",
                                   *name, places[i].after, encoded);
    }
}
