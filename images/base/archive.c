#include "images/base/archive.h"

#include "common/mirror.h"
#include "common/process.h"

#include <unistd.h>

#define KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"

typedef struct {
    GString *settings;
    GString *sources;
    GString *guest_sources;
} AptFiles;

static void add_source(AptFiles *files, const Mirror *mirror, const char *url, const char *suite)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    g_autofree char *anonymous = g_uri_to_string_partial(uri, G_URI_HIDE_USERINFO);
    const char *proxy = mirror_proxy(mirror, url);
    if (proxy)
        g_string_append_printf(files->settings, "Acquire::%s::Proxy::%s \"%s\";\n",
                               g_uri_get_scheme(uri), g_uri_get_host(uri),
                               *proxy ? proxy : "DIRECT");
    g_string_append_printf(files->sources, "deb [signed-by=" KEYRING "] %s %s main\n", url, suite);
    g_string_append_printf(files->guest_sources,
                           "Types: deb\nURIs: %s\nSuites: %s\nComponents: main\n"
                           "Signed-By: " KEYRING "\n\n",
                           anonymous, suite);
}

gboolean debian_archive_prepare(Workshop *workshop, GError **error)
{
    if (access(KEYRING, R_OK) < 0)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "Debian's signing keys are missing; install them with "
                         "'sudo apt install debian-archive-keyring'");

    g_autoptr(Mirror) mirror = mirror_load();
    g_autoptr(GString) settings = g_string_new("Acquire::Retries \"3\";\n");
    g_autoptr(GString) sources = g_string_new(NULL);
    g_autoptr(GString) guest_sources = g_string_new(NULL);
    AptFiles files = {settings, sources, guest_sources};
    g_string_append_printf(settings,
                           "Dir::Etc::netrc \"%s/auth.conf\";\n"
                           "Dir::Etc::netrcparts \"%s/auth.conf.d\";\n",
                           mirror->etc, mirror->etc);
    add_source(&files, mirror, mirror->debian, DEBIAN_SUITE);
    if (mirror->security)
        add_source(&files, mirror, mirror->security, DEBIAN_SUITE "-security");
    return workshop_write(workshop, "apt.conf", settings->str, error) &&
           workshop_write(workshop, "sources.list", sources->str, error) &&
           workshop_write(workshop, "guest.sources", guest_sources->str, error);
}

GStrv debian_archive_environment(void)
{
    static const char *const kept[] = {"http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE"};
    GStrv environment = g_environ_setenv(NULL, "PATH", "/usr/sbin:/usr/bin:/sbin:/bin", TRUE);
    environment = g_environ_setenv(environment, "LC_ALL", "C.UTF-8", TRUE);
    for (gsize i = 0; i < G_N_ELEMENTS(kept); i++) {
        /* apt knows only the lower-case names. */
        g_autofree char *upper = g_ascii_strup(kept[i], -1);
        const char *value = g_getenv(kept[i]) ? g_getenv(kept[i]) : g_getenv(upper);
        if (value)
            environment = g_environ_setenv(environment, kept[i], value, TRUE);
    }
    return environment;
}

gboolean host_programs_require(const HostProgram *programs, GError **error)
{
    for (; programs->program; programs++) {
        g_autofree char *path = program_find_host(programs->program, programs->package, error);
        if (!path)
            return FALSE;
    }
    return TRUE;
}
