#include "gateway/proxy.h"

#include "gateway/address.h"
#include "gateway/layout.h"

#define DEFAULT_PORT 1080 /* as curl has it */

/* An entry of NO_PROXY: "*", an address range, or a domain with all beneath it and maybe a port. */
static gboolean exempts(const char *entry, const char *host, guint16 port)
{
    AddressRange range;
    Address address;
    if (g_str_equal(entry, "*"))
        return TRUE;
    if (address_range_parse(entry, &range))
        return address_parse(host, &address) && address_range_contains(&range, &address);

    guint16 exempt_port = port;
    g_autofree char *domain = host_from_authority(entry + strspn(entry, "*."), &exempt_port);
    if (!domain || exempt_port != port || !g_str_has_suffix(host, domain))
        return FALSE;
    return g_str_equal(host, domain) || host[strlen(host) - strlen(domain) - 1] == '.';
}

static gboolean is_exempt(const char *list, const char *host, guint16 port)
{
    g_auto(GStrv) entries = g_strsplit_set(list ? list : "", ", ", -1);
    for (char **entry = entries; *entry; entry++) {
        if (exempts(*entry, host, port))
            return TRUE;
    }
    return g_str_equal(host, GATEWAY_HOST_NAME);
}

Proxy *proxy_choose(const json_t *settings, const char *host, guint16 port, gboolean plain_http,
                    GError **error)
{
    g_autofree char *endpoint = host_with_port(host, port, 0);
    const char *named = json_member_string(settings, endpoint)
                            ?: json_member_string(settings, plain_http ? "http" : "https");
    if (!named || !*named || is_exempt(json_member_string(settings, "exempt"), host, port))
        return NULL;

    g_autofree char *url = g_strconcat(strstr(named, "://") ? "" : "http://", named, NULL);
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_HAS_PASSWORD, NULL);
    if (!uri || !g_str_equal(g_uri_get_scheme(uri), "http") || !g_uri_get_host(uri)) {
        error_set(error, VMCTL_ERROR_INVALID,
                  "the host's proxy is not of the form http://[USER:PASSWORD@]HOST:PORT; set "
                  "https_proxy and http_proxy so, and start the VM again");
        return NULL;
    }

    Proxy *proxy = g_new0(Proxy, 1);
    proxy->host = g_strdup(g_uri_get_host(uri));
    proxy->port = g_uri_get_port(uri) > 0 ? g_uri_get_port(uri) : DEFAULT_PORT;
    if (g_uri_get_user(uri)) {
        g_autofree char *pair =
            g_strconcat(g_uri_get_user(uri), ":", g_uri_get_password(uri), NULL);
        g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
        proxy->authorization = g_strconcat("Basic ", encoded, NULL);
    }
    return proxy;
}

void proxy_free(Proxy *proxy)
{
    g_free(proxy->host);
    g_free(proxy->authorization);
    g_free(proxy);
}
