#include "gateway/packages-guard.h"

#include "gateway/configuration.h"
#include "gateway/packages-download.h"
#include "gateway/packages-metadata.h"

#define MAX_AUDIT_SIZE ((gsize)4 << 20)

static const char *const plain_headers[] = {"Accept",
                                            "Accept-Encoding",
                                            "Authorization",
                                            "Cache-Control",
                                            "Content-Encoding",
                                            "Content-Type",
                                            "If-Range",
                                            "If-Modified-Since",
                                            "Range",
                                            "User-Agent",
                                            NULL};

static gboolean is_plain_header(const char *name)
{
    for (const char *const *each = plain_headers; *each; each++) {
        if (g_ascii_strcasecmp(*each, name) == 0)
            return TRUE;
    }
    return FALSE;
}

static HttpResponse *forward_plainly(const Inquiry *inquiry, HttpRequest *request)
{
    request->path[strcspn(request->path, "?")] = '\0';
    for (guint i = request->headers->len; i-- > 0;) {
        if (!is_plain_header(((HttpHeader *)request->headers->pdata[i])->name))
            g_ptr_array_remove_index(request->headers, i);
    }
    if (*inquiry->authorization) {
        g_autofree char *authorization = g_strdup(inquiry->authorization);
        http_headers_set(request->headers, "Authorization", authorization);
    }
    return exchange_fetch(inquiry->exchange, request);
}

static HttpResponse *forward_audit(const Inquiry *inquiry, HttpRequest *request)
{
    gint64 length = request->body ? request->body->length : 0;
    if (length < 0 || (gsize)length > MAX_AUDIT_SIZE)
        return exchange_refuse(inquiry->exchange,
                               denial_new(NULL, "an audit request must state its length, "
                                                "of at most 4M"));
    return forward_plainly(inquiry, request);
}

/* A company's server may hold more than registries, and a user may mean to publish. Allowing the
 * host says neither: the rule must name the path, or a method that does not download. */
static gboolean is_allowed_by_name(const Target *target)
{
    g_autoptr(Config) config = config_current();
    const Rule *rule = policy_decide(config->policy, target);
    gboolean reads = g_str_equal(target->method, "GET") || g_str_equal(target->method, "HEAD");
    return rule && rule->host_kind == RULE_HOST_NAME &&
           ((rule->path && strlen(rule->path) > 1) || (rule->methods && !reads));
}

static HttpResponse *serve_other(Exchange *exchange, HttpRequest *request, const Route *route)
{
    Target target = {request->host, request->port, request->method, request->path,
                     request->body || request->websocket};
    if (is_allowed_by_name(&target))
        return exchange_fetch(exchange, request);
    /* Nothing invites the user to let a package publish itself. */
    g_autofree char *rule = route->is_in_registry ? NULL : policy_suggest_rule(&target);
    return exchange_refuse(
        exchange,
        denial_new(rule ? policy_command("allow", rule) : NULL,
                   "a registry serves only downloads here; publish and log in on the host"));
}

HttpResponse *packages_guard_serve(Exchange *exchange, HttpRequest *request)
{
    g_autoptr(Route) route =
        route_new(json_object_get(exchange_config(exchange), "registries"), request);
    Inquiry inquiry = inquiry_of(exchange, request, route->sources);
    switch (route->kind) {
    case ROUTE_PLAIN:
        return forward_plainly(&inquiry, request);
    case ROUTE_AUDIT:
        return forward_audit(&inquiry, request);
    case ROUTE_METADATA:
    case ROUTE_VERSION:
        return metadata_serve(&inquiry, route);
    case ROUTE_FILE:
    case ROUTE_FILE_METADATA:
        return download_serve(&inquiry, route);
    case ROUTE_OTHER:
        break;
    }
    return serve_other(exchange, request, route);
}
