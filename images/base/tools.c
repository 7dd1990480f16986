#include "images/base/tools.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"
#include "gateway/layout.h"
#include "gateway/registries.h"

#define PNPM_FILE "pnpm-10.34.10.tgz"
#define PNPM_SHA256 "e1e379211d52c551571212c14ec5def5de6634ca3833e522088ae0ef9b796bc9"
#define UV_FILE "uv-0.13.17-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl"
#define UV_SHA256 "e7e1c02b0855c86a7c13c35eaf41392b81d94de407e325d34a3e1ab733edfc32"
#define DOWNLOAD_LIMIT 67108864

static gboolean download(Workshop *workshop, const char *url, const char *name, Progress *progress,
                         GError **error)
{
    g_autofree char *curl = program_find_host("curl", "curl", error);
    /* In a file, as an address may hold a password and any user can read arguments. */
    g_autofree char *quoted = g_strescape(url, NULL);
    g_autofree char *request = g_strdup_printf("url = \"%s\"\noutput = %s\n", quoted, name);
    const char *argv[] = {curl,
                          "--disable",
                          "-fsSLg",
                          "--retry",
                          "2",
                          "--proto",
                          "=http,https",
                          "--connect-timeout",
                          "30",
                          "--speed-time",
                          "60",
                          "--max-filesize",
                          G_STRINGIFY(DOWNLOAD_LIMIT),
                          "--config",
                          "request",
                          NULL};
    WorkshopMeter meter = {progress, "Fetching pnpm and uv", 0};
    if (curl && workshop_write(workshop, "request", request, error) &&
        workshop_run(workshop, argv, NULL, &meter, error))
        return TRUE;
    g_prefix_error(error,
                   "cannot fetch %s (check the network, and npm's and pip's settings): ", name);
    return FALSE;
}

static gboolean check(Workshop *workshop, const char *name, const char *expected, GError **error)
{
    g_autofree char *sum = file_sha256(workshop_path(workshop, name), error);
    return sum && (g_str_equal(sum, expected) ||
                   error_set(error, VMCTL_ERROR_REFUSED,
                             "the registry's %s has the SHA-256 %s, not %s; do not trust that "
                             "registry until you know why",
                             name, sum, expected));
}

static char *find_wheel(Workshop *workshop, const char *page_url, GError **error)
{
    g_autofree char *page =
        file_read(workshop_path(workshop, "uv.html"), DOWNLOAD_LIMIT, NULL, error);
    if (!page)
        return NULL;
    g_autoptr(GRegex) link =
        g_regex_new("href=[\"']([^\"'#]*\\Q" UV_FILE "\\E[^\"'#]*)", G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(link, page, 0, &match)) {
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "pip's index does not offer " UV_FILE "; have it added, or name another index");
        return NULL;
    }
    g_autofree char *href = g_match_info_fetch(match, 1);
    return text_resolve_url(page_url, href, G_URI_FLAGS_ENCODED, error);
}

/* The first registry of @kind, as the host and not a guest reaches it. */
static char *address_of(const Registries *registries, const char *kind)
{
    for (guint i = 0; i < registries->list->len; i++) {
        const Registry *registry = registries->list->pdata[i];
        if (!g_str_equal(registry->kind, kind) || registry->scope)
            continue;
        g_autoptr(GUri) uri = g_uri_parse(registry->url, G_URI_FLAGS_ENCODED, NULL);
        gboolean is_local = g_str_equal(registry->host, GATEWAY_HOST_NAME);
        return g_uri_join(G_URI_FLAGS_ENCODED, g_uri_get_scheme(uri), registry->userinfo,
                          is_local ? "localhost" : g_uri_get_host(uri), g_uri_get_port(uri),
                          g_uri_get_path(uri), NULL, NULL);
    }
    g_assert_not_reached();
}

gboolean base_tools_fetch(Workshop *workshop, Progress *progress, GError **error)
{
    g_autoptr(Registries) registries = registries_load();
    g_autofree char *npm = address_of(registries, "npm");
    g_autofree char *index = address_of(registries, "pypi");
    g_autofree char *pnpm_url = g_build_path("/", npm, "pnpm/-/" PNPM_FILE, NULL);
    g_autofree char *page_url = g_build_path("/", index, "uv/", NULL);
    if (!download(workshop, pnpm_url, "pnpm.tgz", progress, error) ||
        !check(workshop, "pnpm.tgz", PNPM_SHA256, error) ||
        !download(workshop, page_url, "uv.html", progress, error))
        return FALSE;
    g_autofree char *uv_url = find_wheel(workshop, page_url, error);
    return uv_url && download(workshop, uv_url, "uv.whl", progress, error) &&
           check(workshop, "uv.whl", UV_SHA256, error);
}
