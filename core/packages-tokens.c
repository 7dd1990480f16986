#include "core/packages-tokens.h"

#include "common/files.h"
#include "common/text.h"
#include "core/secrets.h"
#include "gateway/address.h"
#include "gateway/client-settings.h"
#include "gateway/layout.h"

#define MAX_NETRC_SIZE ((gsize)1 << 20)

static const char *const schemes[] = {"Bearer", "Basic", NULL};

/* Such as NPM_BEARER_1A2B3C4D. It tells the scheme, which a secret has no other place for. */
static char *secret_name(const Registry *registry, const char *scheme)
{
    g_autofree char *hash = text_short_hash(registry->url, 8);
    g_autofree char *name = g_strjoin("_", registry->kind, scheme, hash, NULL);
    return g_ascii_strup(name, -1);
}

static char *basic(const char *user, const char *password)
{
    g_autofree char *pair = g_strconcat(user, ":", password, NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Basic ", encoded, NULL);
}

static char *from_userinfo(const char *userinfo)
{
    gsize length = strcspn(userinfo, ":");
    g_autofree char *user = g_uri_unescape_segment(userinfo, userinfo + length, NULL);
    g_autofree char *password =
        g_uri_unescape_string(userinfo + length + (userinfo[length] == ':'), NULL);
    return user && password ? basic(user, password) : NULL;
}

static const char *npm_setting(GHashTable *npm, const char *place, const char *name)
{
    g_autofree char *key = g_strconcat(place, ":", name, NULL);
    const char *value = g_hash_table_lookup(npm, key);
    return value && *value ? value : NULL;
}

static char *from_npm_place(GHashTable *npm, const char *place)
{
    const char *token = npm_setting(npm, place, "_authToken");
    const char *pair = npm_setting(npm, place, "_auth");
    const char *user = npm_setting(npm, place, "username");
    const char *encoded = npm_setting(npm, place, "_password");
    if (token || pair)
        return g_strconcat(token ? "Bearer " : "Basic ", token ?: pair, NULL);
    if (!user || !encoded)
        return NULL;
    gsize length;
    g_autofree guchar *bytes = g_base64_decode(encoded, &length);
    g_autofree char *password = g_strndup((const char *)bytes, length);
    return basic(user, password);
}

/* As npm does, this tries //HOST/PATH/ and then each folder above it. */
static char *from_npmrc(const Registry *registry, const char *host)
{
    g_autoptr(GHashTable) npm = client_settings_npm();
    g_autoptr(GString) place = g_string_new(strstr(registry->url, "//"));
    g_string_replace(place, registry->host, host, 1);
    char *header = NULL;
    while (!header && place->len > strlen("//")) {
        header = from_npm_place(npm, place->str);
        gsize slash = strrchr(place->str, '/') - place->str;
        g_string_truncate(place, slash + (slash + 1 < place->len));
    }
    return header;
}

static char *from_netrc(const char *host)
{
    g_autofree char *usual = g_build_filename(g_get_home_dir(), ".netrc", NULL);
    g_autofree char *text = file_read(g_getenv("NETRC") ?: usual, MAX_NETRC_SIZE, NULL, NULL);
    const char *user = NULL, *password = NULL;
    gboolean is_inside = FALSE;
    char *rest = NULL;
    for (char *word = text ? strtok_r(text, " \t\r\n", &rest) : NULL; word && !(user && password);
         word = strtok_r(NULL, " \t\r\n", &rest)) {
        if (g_str_equal(word, "default"))
            is_inside = FALSE;
        else if (g_str_equal(word, "machine"))
            is_inside = g_ascii_strcasecmp(strtok_r(NULL, " \t\r\n", &rest) ?: "", host) == 0;
        else if (is_inside && g_str_equal(word, "login"))
            user = strtok_r(NULL, " \t\r\n", &rest);
        else if (is_inside && g_str_equal(word, "password"))
            password = strtok_r(NULL, " \t\r\n", &rest);
    }
    return password ? basic(user ?: "", password) : NULL;
}

/* The Authorization that the host's own client would send, or NULL. */
static char *find_credentials(const Registry *registry)
{
    gboolean is_npm = g_str_equal(registry->kind, "npm");
    if (!is_npm && !g_str_equal(registry->kind, "pypi"))
        return NULL;
    char *header = registry->userinfo ? from_userinfo(registry->userinfo) : NULL;
    const char *const *hosts = g_str_equal(registry->host, GATEWAY_HOST_NAME)
                                   ? (const char *const[]){"localhost", "127.0.0.1", NULL}
                                   : (const char *const[]){registry->host, NULL};
    for (; !header && *hosts; hosts++)
        header = is_npm ? from_npmrc(registry, *hosts) : from_netrc(*hosts);
    return header;
}

gboolean registry_has_credentials(const Registry *registry)
{
    g_autofree char *header = find_credentials(registry);
    return header != NULL;
}

static gboolean is_named_by(const Registry *registry, const char *place)
{
    g_autofree char *url = g_strconcat(place, g_str_has_suffix(place, "/") ? "" : "/", NULL);
    return g_str_equal(url, registry->url) || g_ascii_strcasecmp(place, registry->host) == 0 ||
           g_strcmp0(place, registry->scope) == 0;
}

static gboolean add_grant(const Registry *registry, const char *header, json_t *changes,
                          GError **error)
{
    if (!g_str_has_prefix(registry->url, "https:"))
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "a token is never sent unencrypted; give %s an https address",
                         registry->url);
    g_autofree char *endpoint = host_with_port(registry->host, registry->port, 0);
    for (const char *const *scheme = schemes; *scheme; scheme++) {
        g_autofree char *name = secret_name(registry, *scheme);
        if (!g_str_has_prefix(header, *scheme))
            continue;
        SecretSource source = {.value = header + strlen(*scheme) + 1};
        json_t *change = secret_change(name, &source, (const char *[]){endpoint, NULL}, error);
        if (json_object_set_new(changes, name, change) < 0)
            return FALSE;
    }
    return TRUE;
}

static gboolean grant_place(const Registries *registries, const char *place, json_t *changes,
                            GError **error)
{
    gboolean is_known = FALSE, has_token = FALSE;
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        if (!is_named_by(registry, place))
            continue;
        g_autofree char *header = find_credentials(registry);
        is_known = TRUE;
        has_token |= header != NULL;
        if (header && !add_grant(registry, header, changes, error))
            return FALSE;
    }
    if (!is_known)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "the host's npm, pip and uv settings have no such registry; "
                         "'vmctl net ls' lists theirs");
    return has_token || error_set(error, VMCTL_ERROR_NOT_FOUND,
                                  "the host has no token for %s; log in on the host first", place);
}

gboolean packages_grant_tokens(Vm *vm, const char *const *places, User *user, GError **error)
{
    g_autoptr(Registries) registries = registries_load();
    json_auto_t *changes = json_object();
    for (; *places; places++) {
        if (!grant_place(registries, *places, changes, error))
            return FALSE;
    }
    if (!secrets_apply(vm, changes, user, error))
        return FALSE;
    const char *name;
    json_t *unused;
    json_object_foreach (changes, name, unused)
        user_notice(user, "granted; 'vmctl secret rm %s' takes it back", name);
    return TRUE;
}

json_t *registry_authorizations(const Registries *registries, const json_t *secrets)
{
    json_t *headers = json_object();
    for (guint i = 0; i < registries->list->len && json_object_size(secrets); i++) {
        const Registry *registry = registries->list->pdata[i];
        gint64 latest = -1;
        for (const char *const *scheme = schemes; *scheme; scheme++) {
            g_autofree char *name = secret_name(registry, *scheme);
            const json_t *secret = json_object_get(secrets, name);
            const char *placeholder = json_member_string(secret, "placeholder");
            if (!placeholder || json_member_int(secret, "changed") <= latest)
                continue;
            latest = json_member_int(secret, "changed");
            json_object_set_new(headers, registry->url,
                                json_sprintf("%s %s", *scheme, placeholder));
        }
    }
    return headers;
}
