#include "gateway/packages-route.h"

#include <string.h>

#define MAX_PATH_LENGTH 2048
#define MAX_NAME_GUESSES 4
#define FILE_METADATA_SUFFIX ".metadata"

static const char *const audit_paths[] = {"-/npm/v1/security/advisories/bulk",
                                          "-/npm/v1/security/audits/quick",
                                          "-/npm/v1/security/audits", NULL};
static const char *const plain_npm_paths[] = {"-/npm/v1/keys", "-/ping", NULL};
static const char *const python_suffixes[] = {".whl", ".tar.gz", ".zip", ".tar.bz2", ".tar.xz",
                                              ".tgz", ".tar",    ".egg", NULL};

const char *url_path(const char *url)
{
    const char *authority = strstr(url, "://");
    authority = authority ? authority + strlen("://") : url;
    return authority + strcspn(authority, "/?#");
}

char *source_metadata_url(const Source *source)
{
    g_autoptr(GString) name = g_string_new(source->name);
    g_string_replace(name, "/", "%2f", 1);
    return g_strconcat(source->registry, name->str, source->ecosystem == ECOSYSTEM_PYPI ? "/" : "",
                       NULL);
}

/* NULL for a path that servers might read in different ways. */
static char *decode_path(const char *sent)
{
    gsize length = strcspn(sent, "?");
    g_autofree char *path = length <= MAX_PATH_LENGTH && *sent == '/'
                                ? g_uri_unescape_segment(sent, sent + length, NULL)
                                : NULL;
    if (!path || strpbrk(path, "%\\;#?") || strstr(path, "/../") || strstr(path, "/./") ||
        g_str_has_suffix(path, "/..") || g_str_has_suffix(path, "/."))
        return NULL;
    for (const char *c = path; *c; c++) {
        if (!g_ascii_isprint(*c))
            return NULL;
    }
    /* A registry's URL that ends with a slash makes some clients send two. */
    GString *single = g_string_new(path);
    while (g_string_replace(single, "//", "/", 0))
        continue;
    return g_string_free(single, FALSE);
}

static gboolean is_kind(const json_t *registry, const char *kind)
{
    return g_strcmp0(json_member_string(registry, "kind"), kind) == 0;
}

static gboolean is_on_host(const json_t *registry, const HttpRequest *request)
{
    return g_strcmp0(json_member_string(registry, "host"), request->host) == 0 &&
           json_member_int(registry, "port") == request->port;
}

/* What @path has after @registry's URL, or NULL if it is not beneath that. */
static const char *path_beneath(const json_t *registry, const char *path)
{
    g_autofree char *top = decode_path(url_path(json_member_string(registry, "url")));
    return top && g_str_has_prefix(path, top) ? path + strlen(top) : NULL;
}

static gboolean add_source(Route *route, const json_t *registry, const char *name,
                           const char *version)
{
    Source source = {json_member_string(registry, "url"),
                     is_kind(registry, "npm") ? ECOSYSTEM_NPM : ECOSYSTEM_PYPI, NULL, NULL};
    if (!(source.name = package_name_canonical(source.ecosystem, name)))
        return FALSE;
    source.version = package_version_is_valid(version) ? g_strdup(version) : NULL;
    g_array_append_val(route->sources, source);
    return TRUE;
}

static gboolean is_attestation(const char *rest)
{
    static const char prefix[] = "-/npm/v1/attestations/";
    return g_str_has_prefix(rest, prefix) &&
           package_check_script_approval(rest + strlen(prefix), NULL);
}

static RouteKind route_beneath(Route *route, const json_t *registry, const char *rest)
{
    if (is_kind(registry, "apt"))
        return g_str_has_prefix(rest, "dists/") || g_str_has_prefix(rest, "pool/") ? ROUTE_PLAIN
                                                                                   : ROUTE_OTHER;
    if (is_kind(registry, "npm") &&
        (g_strv_contains(plain_npm_paths, rest) || is_attestation(rest)))
        return ROUTE_PLAIN;
    g_autofree char *name = g_strndup(rest, strlen(rest) - g_str_has_suffix(rest, "/"));
    return !is_kind(registry, "pypi-files") && add_source(route, registry, name, NULL)
               ? ROUTE_METADATA
               : ROUTE_OTHER;
}

static RouteKind route_version(Route *route, const json_t *registry, const char *rest)
{
    const char *slash = strrchr(rest, '/');
    g_autofree char *name = slash ? g_strndup(rest, slash - rest) : NULL;
    return slash && is_kind(registry, "npm") && !g_str_has_prefix(rest, "-/") &&
                   package_version_is_valid(slash + 1) &&
                   add_source(route, registry, name, slash + 1)
               ? ROUTE_VERSION
               : ROUTE_OTHER;
}

/* Most registries serve .../NAME/-/NAME-VERSION.tgz. Those that do not, such as GitHub's, hold only
 * scoped packages, whose names stand out in a path. */
static void add_npm_file(Route *route, const json_t *registry)
{
    const char *path = route->path;
    const char *dash = g_str_has_suffix(path, ".tgz") ? strstr(path, "/-/") : NULL;
    const char *scope = strstr(path, "/@");
    const char *bare = scope ? strchr(scope + 1, '/') : NULL;
    const char *end = bare ? strchr(bare + 1, '/') : NULL;
    if (end && (scope > path || dash) &&
        (dash || g_str_has_suffix(end, ".tgz") || strchr(end + 1, '/'))) {
        path = scope;
    } else if (dash && dash > path) {
        end = dash;
        path = bare = g_strrstr_len(path, dash - path, "/");
    } else {
        return;
    }
    g_autofree char *name = g_strndup(path + 1, end - path - 1);
    const char *file = strrchr(route->path, '/');
    gsize length = end - bare;
    g_autofree char *version = NULL;
    if (dash && strncmp(file, bare, length) == 0 && file[length] == '-')
        version = g_strndup(file + length + 1, strlen(file + length + 1) - strlen(".tgz"));
    add_source(route, registry, name, version);
}

static char *python_file_stem(const char *file)
{
    for (const char *const *suffix = python_suffixes; *suffix; suffix++) {
        if (g_str_has_suffix(file, *suffix))
            return g_strndup(file, strlen(file) - strlen(*suffix));
    }
    return NULL;
}

/* A built file has tags after its version; a source archive has the version last. */
static gboolean is_built(const char *file)
{
    return g_str_has_suffix(file, ".whl") || g_str_has_suffix(file, ".egg");
}

char *pypi_file_version(const char *project, const char *file)
{
    g_autofree char *stem = python_file_stem(file);
    for (char *dash = stem; dash && (dash = strchr(dash, '-')); dash++) {
        g_autofree char *written = g_strndup(stem, dash - stem);
        g_autofree char *name = package_name_canonical(ECOSYSTEM_PYPI, written);
        if (g_strcmp0(name, project) != 0)
            continue;
        if (is_built(file))
            dash[1 + strcspn(dash + 1, "-")] = '\0';
        return package_version_is_valid(dash + 1) ? g_strdup(dash + 1) : NULL;
    }
    return NULL;
}

/* Older names and versions may both hold dashes, so a name may end at any before a digit. */
static void add_python_file(Route *route, const json_t *index, const char *file)
{
    guint guesses = 0;
    for (const char *dash = file; (dash = strchr(dash, '-')) && guesses < MAX_NAME_GUESSES;
         dash++) {
        g_autofree char *written = g_strndup(file, dash - file);
        g_autofree char *name = package_name_canonical(ECOSYSTEM_PYPI, written);
        g_autofree char *version = name ? pypi_file_version(name, file) : NULL;
        if (version && g_ascii_isdigit(version[*version == 'v']))
            guesses += add_source(route, index, name, version);
        if (guesses && is_built(file))
            break;
    }
}

static RouteKind route_file(Route *route, const json_t *registries, const HttpRequest *request,
                            const json_t *inner)
{
    gsize i;
    json_t *registry;
    json_array_foreach (registries, i, registry) {
        if (is_kind(registry, "npm") && is_on_host(registry, request) &&
            (registry == inner || !is_kind(inner, "npm")))
            add_npm_file(route, registry);
    }
    if (route->sources->len)
        return ROUTE_FILE;

    gboolean is_metadata = g_str_has_suffix(route->path, FILE_METADATA_SUFFIX);
    g_autofree char *path = g_strndup(
        route->path, strlen(route->path) - (is_metadata ? strlen(FILE_METADATA_SUFFIX) : 0));
    json_array_foreach (registries, i, registry) {
        if (is_kind(registry, "pypi") &&
            (is_on_host(registry, request) || is_kind(inner, "pypi-files")))
            add_python_file(route, registry, strrchr(path, '/') + 1);
    }
    if (!route->sources->len)
        return ROUTE_OTHER;
    route->path[strlen(path)] = '\0';
    return is_metadata ? ROUTE_FILE_METADATA : ROUTE_FILE;
}

static RouteKind classify(Route *route, const json_t *registries, const HttpRequest *request)
{
    const json_t *inner = NULL;
    const char *rest = NULL;
    gsize i;
    json_t *registry;
    json_array_foreach (registries, i, registry) {
        const char *beneath =
            is_on_host(registry, request) ? path_beneath(registry, route->path) : NULL;
        if (beneath && (!rest || beneath > rest)) {
            inner = registry;
            rest = beneath;
        }
    }
    route->is_in_registry = inner != NULL;
    if (request->websocket)
        return ROUTE_OTHER;
    if (g_str_equal(request->method, "POST"))
        return is_kind(inner, "npm") && g_strv_contains(audit_paths, rest) ? ROUTE_AUDIT
                                                                           : ROUTE_OTHER;
    if (request->body ||
        (!g_str_equal(request->method, "GET") && !g_str_equal(request->method, "HEAD")))
        return ROUTE_OTHER;

    RouteKind kind = inner ? route_beneath(route, inner, rest) : ROUTE_OTHER;
    if (kind == ROUTE_OTHER)
        kind = route_file(route, registries, request, inner);
    return kind == ROUTE_OTHER && inner ? route_version(route, inner, rest) : kind;
}

static void clear_source(gpointer data)
{
    Source *source = data;
    g_free(source->name);
    g_free(source->version);
}

Route *route_new(const json_t *registries, const HttpRequest *request)
{
    Route *route = g_new0(Route, 1);
    route->sources = g_array_new(FALSE, FALSE, sizeof(Source));
    g_array_set_clear_func(route->sources, clear_source);
    route->path = decode_path(request->path);
    route->is_in_registry = TRUE;
    if (route->path)
        route->kind = classify(route, registries, request);
    return route;
}

void route_free(Route *route)
{
    g_array_unref(route->sources);
    g_free(route->path);
    g_free(route);
}
