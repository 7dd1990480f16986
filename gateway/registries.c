#include "gateway/registries.h"

#include "common/mirror.h"
#include "gateway/address.h"
#include "gateway/client-settings.h"
#include "gateway/layout.h"

/* The clients' own defaults. */
#define NPM_REGISTRY "https://registry.npmjs.org/"
#define YARN_REGISTRY "https://registry.yarnpkg.com/"
#define PYPI_INDEX "https://pypi.org/simple/"
#define PYPI_FILES "https://files.pythonhosted.org/"

static void free_registry(gpointer data)
{
    Registry *registry = data;
    g_free(registry->url);
    g_free(registry->host);
    g_free(registry->scope);
    g_free(registry->userinfo);
    g_free(registry);
}

static char *host_for_guest(const char *text)
{
    g_autofree char *host = text ? host_canonical(text) : NULL;
    Address address;
    if (host && (g_str_equal(host, "localhost") ||
                 (address_parse(host, &address) && address_classify(&address) == ADDRESS_LOOPBACK)))
        return g_strdup(GATEWAY_HOST_NAME);
    return g_steal_pointer(&host);
}

/* Takes over @registry, and returns the one in @list. */
static const Registry *keep_once(GPtrArray *list, Registry *registry)
{
    for (guint i = 0; i < list->len; i++) {
        Registry *known = list->pdata[i];
        if (!g_str_equal(known->kind, registry->kind) || !g_str_equal(known->url, registry->url) ||
            g_strcmp0(known->scope, registry->scope) != 0)
            continue;
        if (!known->userinfo)
            known->userinfo = g_steal_pointer(&registry->userinfo);
        free_registry(registry);
        return known;
    }
    g_ptr_array_add(list, registry);
    return registry;
}

/* Returns the guest's URL, borrowed, or NULL if @url is of no use. */
static const char *add(Registries *registries, const char *kind, const char *url, const char *scope)
{
    g_autoptr(GUri) uri = url ? g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL) : NULL;
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    gboolean tls = g_str_equal(scheme, "https");
    if ((!tls && !g_str_equal(scheme, "http")) || g_uri_get_port(uri) == 0)
        return NULL;
    g_autofree char *host = host_for_guest(g_uri_get_host(uri));
    const char *path = g_uri_get_path(uri);
    if (!host || !g_str_is_ascii(path))
        return NULL;

    guint16 usual_port = tls ? 443 : 80;
    Registry *registry = g_new0(Registry, 1);
    registry->kind = kind;
    registry->port = g_uri_get_port(uri) > 0 ? g_uri_get_port(uri) : usual_port;
    g_autofree char *authority = host_with_port(host, registry->port, usual_port);
    registry->url =
        g_strconcat(scheme, "://", authority, path, g_str_has_suffix(path, "/") ? "" : "/", NULL);
    registry->host = g_steal_pointer(&host);
    registry->scope = g_strdup(scope);
    registry->userinfo = g_strdup(g_uri_get_userinfo(uri));
    return keep_once(registries->list, registry)->url;
}

static void set_variable(Registries *registries, const char *name, const char *value)
{
    if (*value)
        json_object_set_new(registries->environment, name, json_string(value));
}

/* npm is told by a file and not a variable, so that a project's own .npmrc still comes first. */
static void add_npm(Registries *registries, GHashTable *npm)
{
    const char *url = add(registries, "npm", g_hash_table_lookup(npm, "registry"), NULL);
    if (!url)
        url = add(registries, "npm", NPM_REGISTRY, NULL);
    if (g_str_equal(url, NPM_REGISTRY)) {
        add(registries, "npm", YARN_REGISTRY, NULL);
    } else {
        g_autofree char *bare = g_strndup(url, strlen(url) - 1);
        g_string_append_printf(registries->npmrc, "registry=%s\n", url);
        set_variable(registries, "YARN_REGISTRY", url);
        set_variable(registries, "YARN_NPM_REGISTRY_SERVER", bare);
        set_variable(registries, "COREPACK_NPM_REGISTRY", bare);
    }

    g_autoptr(GList) keys = g_list_sort(g_hash_table_get_keys(npm), (GCompareFunc)strcmp);
    for (GList *each = keys; each; each = each->next) {
        const char *key = each->data;
        if (*key != '@' || !g_str_has_suffix(key, ":registry") || !g_str_is_ascii(key))
            continue;
        g_autofree char *scope = g_strndup(key, strcspn(key, ":"));
        if ((url = add(registries, "npm", g_hash_table_lookup(npm, key), scope)))
            g_string_append_printf(registries->npmrc, "%s=%s\n", key, url);
    }
}

/* Adds the URLs that @list separates by white space, and returns the guest's, likewise. */
static char *add_indexes(Registries *registries, const char *list)
{
    GString *added = g_string_new(NULL);
    g_auto(GStrv) words = g_strsplit_set(list ? list : "", " \t\n", -1);
    for (char **word = words; *word; word++) {
        /* uv allows NAME=URL. */
        gsize name = strcspn(*word, "=:");
        const char *url =
            add(registries, "pypi", *word + ((*word)[name] == '=' ? name + 1 : 0), NULL);
        if (url)
            g_string_append_printf(added, "%s%s", added->len ? " " : "", url);
        if (g_strcmp0(url, PYPI_INDEX) == 0)
            add(registries, "pypi-files", PYPI_FILES, NULL);
    }
    return g_string_free(added, FALSE);
}

static void add_python_client(Registries *registries, GHashTable *settings, GHashTable *other,
                              const char *index_variable, const char *extra_variable)
{
    /* Who has set a mirror for one of the two clients means it for both. */
    const char *named = g_hash_table_lookup(settings, "index-url");
    g_autofree char *index =
        add_indexes(registries, named ? named : g_hash_table_lookup(other, "index-url"));
    if (!*index)
        g_free(add_indexes(registries, PYPI_INDEX));
    else if (!g_str_equal(index, PYPI_INDEX))
        set_variable(registries, index_variable, index);
    g_autofree char *extra =
        add_indexes(registries, g_hash_table_lookup(settings, "extra-index-url"));
    set_variable(registries, extra_variable, extra);
    g_free(add_indexes(registries, g_hash_table_lookup(settings, "explicit-index-url")));
}

/* pip ignores an index on plain HTTP unless it is told to trust the host. */
static void trust_plain_indexes(Registries *registries)
{
    g_autoptr(GString) hosts = g_string_new(NULL);
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        if (g_str_equal(registry->kind, "pypi") && g_str_has_prefix(registry->url, "http:"))
            g_string_append_printf(hosts, "%s ", registry->host);
    }
    set_variable(registries, "PIP_TRUSTED_HOST", g_strchomp(hosts->str));
}

/* The first of the NULL-terminated variables that is set. */
static const char *first_variable(const char *const *names)
{
    for (; *names; names++) {
        const char *value = g_getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

static json_t *read_proxy(void)
{
    static const char *const http[] = {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", NULL};
    static const char *const https[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
                                        NULL};
    static const char *const exempt[] = {"no_proxy", "NO_PROXY", NULL};
    return json_pack("{so so so}", "http", json_bytes(first_variable(http)), "https",
                     json_bytes(first_variable(https)), "exempt",
                     json_bytes(first_variable(exempt)));
}

/* A client's own setting comes before the variables, but only for its registries. */
static void add_client_proxies(Registries *registries, GHashTable *npm, GHashTable *pip,
                               const Mirror *mirror)
{
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        const char *url = g_hash_table_lookup(pip, "proxy");
        if (g_str_equal(registry->kind, "apt"))
            url = mirror_proxy(mirror, registry->url);
        else if (g_str_equal(registry->kind, "npm"))
            url = g_hash_table_lookup(npm, "https-proxy") ?: g_hash_table_lookup(npm, "proxy");
        g_autofree char *endpoint = host_with_port(registry->host, registry->port, 0);
        if (url && (!*url || strchr(url, ':')))
            json_object_set_new(registries->proxy, endpoint, json_bytes(url));
    }
}

Registries *registries_load(void)
{
    Registries *registries = g_new0(Registries, 1);
    registries->list = g_ptr_array_new_with_free_func(free_registry);
    registries->environment = json_object();
    registries->npmrc = g_string_new(NULL);
    registries->proxy = read_proxy();

    g_autoptr(GHashTable) npm = client_settings_npm();
    g_autoptr(GHashTable) pip = client_settings_pip();
    g_autoptr(GHashTable) uv = client_settings_uv();
    g_autoptr(Mirror) mirror = mirror_load();
    add_npm(registries, npm);
    add_python_client(registries, pip, uv, "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL");
    add_python_client(registries, uv, pip, "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL");
    trust_plain_indexes(registries);
    add(registries, "apt", mirror->debian, NULL);
    add(registries, "apt", mirror->security, NULL);
    add_client_proxies(registries, npm, pip, mirror);
    return registries;
}

void registries_free(Registries *registries)
{
    g_ptr_array_unref(registries->list);
    json_decref(registries->environment);
    g_string_free(registries->npmrc, TRUE);
    json_decref(registries->proxy);
    g_free(registries);
}

json_t *registries_to_json(const Registries *registries)
{
    json_t *list = json_array();
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        json_array_append_new(list, json_pack("{ss ss ss si ss*}", "kind", registry->kind, "url",
                                              registry->url, "host", registry->host, "port",
                                              registry->port, "scope", registry->scope));
    }
    return list;
}
