#include "gateway/trust.h"

#include "common/files.h"
#include "gateway/client-settings.h"

#include <stdlib.h>

#define MAX_BUNDLE_SIZE ((gsize)8 << 20)
#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"

static const char *const system_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                             "/etc/pki/tls/certs/ca-bundle.crt",
                                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
static const char *const bundle_variables[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE",
                                               "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO",
                                               "NODE_EXTRA_CA_CERTS"};

char *trust_read_file(const char *path, GError **error)
{
    g_autofree char *text = file_read(path, MAX_BUNDLE_SIZE, NULL, error);
    if (!text)
        return NULL;
    g_autoptr(GString) pem = g_string_new(NULL);
    for (const char *begin = text; (begin = strstr(begin, BEGIN));) {
        const char *body = begin + strlen(BEGIN);
        const char *end = body + strspn(body, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+/= \t\r\n");
        if (strncmp(end, END, strlen(END)) == 0)
            g_string_append(g_string_append_len(pem, begin, end - begin), END "\n");
        begin = end;
    }
    if (pem->len)
        return g_string_free(g_steal_pointer(&pem), FALSE);
    error_set(error, VMCTL_ERROR_INVALID,
              "%s holds no certificate in PEM form; 'openssl x509 -inform der' converts one", path);
    return NULL;
}

static void add_file(GString *bundle, GHashTable *seen, const char *path)
{
    char *real = path ? realpath(path, NULL) : NULL;
    if (!real || !g_hash_table_add(seen, real))
        return;
    g_autofree char *pem = trust_read_file(real, NULL);
    if (pem)
        g_string_append(bundle, pem);
}

char *trust_load(void)
{
    GString *bundle = g_string_new(NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);
    g_autoptr(GHashTable) npm = client_settings_npm();
    g_autoptr(GHashTable) pip = client_settings_pip();
    add_file(bundle, seen, g_hash_table_lookup(npm, "cafile"));
    add_file(bundle, seen, g_hash_table_lookup(pip, "cert"));
    for (gsize i = 0; i < G_N_ELEMENTS(bundle_variables); i++)
        add_file(bundle, seen, g_getenv(bundle_variables[i]));
    for (gsize i = 0; i < G_N_ELEMENTS(system_bundles); i++)
        add_file(bundle, seen, system_bundles[i]);
    return g_string_free(bundle, FALSE);
}
