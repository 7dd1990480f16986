#include "gateway/packages-inquiry.h"

#include "common/text.h"
#include "gateway/configuration.h"
#include "gateway/packages-route.h"

#define MAX_REDIRECTS 5
#define MAX_USER_AGENT_LENGTH 1024

/* A response's body, which keeps its request alive. */
typedef struct {
    HttpBody body;
    HttpBody *source;
    HttpRequest *request;
} AnswerBody;

/* That of the innermost registry around the request. A file may lie outside them all, and then gets
 * that of one on its host that may list it. */
static const char *granted_authorization(const Inquiry *inquiry, const GArray *sources)
{
    const json_t *granted = json_object_get(inquiry->rules, "authorizations");
    if (!json_object_size(granted))
        return NULL;
    g_autofree char *url = inquiry_url(inquiry);
    const char *inner = "";
    gsize i;
    json_t *registry;
    json_array_foreach (json_object_get(exchange_config(inquiry->exchange), "registries"), i,
                        registry) {
        const char *top = json_member_string(registry, "url");
        if (g_str_has_prefix(url, top) && strlen(top) > strlen(inner))
            inner = top;
    }
    const char *header = json_member_string(granted, inner);
    for (i = 0; sources && i < sources->len && !header; i++) {
        const char *top = g_array_index(sources, Source, i).registry;
        if (strncmp(url, top, url_path(url) - url + 1) == 0)
            header = json_member_string(granted, top);
    }
    return header;
}

Inquiry inquiry_of(Exchange *exchange, const HttpRequest *request, const GArray *sources)
{
    Inquiry inquiry = {exchange, request, json_object_get(exchange_config(exchange), "packages"),
                       NULL};
    inquiry.authorization =
        granted_authorization(&inquiry, sources) ?: inquiry_header(&inquiry, "Authorization");
    return inquiry;
}

const char *inquiry_header(const Inquiry *inquiry, const char *name)
{
    return http_headers_get(inquiry->request->headers, name) ?: "";
}

char *inquiry_url(const Inquiry *inquiry)
{
    const HttpRequest *request = inquiry->request;
    g_autofree char *authority =
        host_with_port(request->host, request->port, request->tls ? 443 : 80);
    return g_strdup_printf("%s://%s%.*s", request->tls ? "https" : "http", authority,
                           (int)strcspn(request->path, "?"), request->path);
}

char *inquiry_credentials(const Inquiry *inquiry)
{
    const HttpRequest *request = inquiry->request;
    if (!request->tls || !*inquiry->authorization)
        return g_strdup(inquiry->authorization);
    g_autoptr(Config) config = config_current();
    g_autoptr(GPtrArray) used = g_ptr_array_new();
    g_autoptr(GPtrArray) headers = http_headers_new();
    http_headers_add(headers, "Authorization", inquiry->authorization);
    Target target = {request->host, request->port, request->method, request->path, FALSE};
    g_autoptr(GPtrArray) swapped = secrets_swap(config->secrets, &target, headers, used);
    return g_strdup(http_headers_get(swapped, "Authorization"));
}

static gssize read_answer(HttpBody *body, void *buffer, gsize size, GError **error)
{
    HttpBody *source = ((AnswerBody *)body)->source;
    return source->read(source, buffer, size, error);
}

static void free_answer(HttpBody *body)
{
    AnswerBody *self = (AnswerBody *)body;
    http_body_free(self->source);
    http_request_free(self->request);
    g_free(self);
}

static void add_headers(const Inquiry *inquiry, HttpRequest *request, const char *accept)
{
    const HttpRequest *guests = inquiry->request;
    const char *authorization = inquiry->authorization;
    g_autofree char *client =
        g_strndup(inquiry_header(inquiry, "User-Agent"), MAX_USER_AGENT_LENGTH);
    if (*authorization && g_str_equal(request->host, guests->host) &&
        request->port == guests->port && request->tls == guests->tls)
        http_headers_add(request->headers, "Authorization", authorization);
    http_headers_add(request->headers, "User-Agent", *client ? client : "vmctl");
    http_headers_add(request->headers, "Accept", accept ?: "*/*");
    http_headers_add(request->headers, "Accept-Encoding", accept ? "gzip" : "identity");
}

static HttpResponse *fetch_once(const Inquiry *inquiry, const char *method, const char *url,
                                const char *accept)
{
    g_autoptr(HttpRequest) request = url ? http_request_new(method, url, NULL) : NULL;
    if (!request)
        return http_response_new_text(502, "vmctl: the registry redirects to no usable address\n");
    add_headers(inquiry, request, accept);
    HttpResponse *response = exchange_fetch(inquiry->exchange, request);
    if (response->body) {
        AnswerBody answer = {{read_answer, free_answer, response->body->length},
                             response->body,
                             g_steal_pointer(&request)};
        response->body = g_memdup2(&answer, sizeof answer);
    }
    return response;
}

HttpResponse *inquiry_fetch(const Inquiry *inquiry, const char *method, const char *url,
                            const char *accept, char **final_url)
{
    g_autofree char *current = g_strdup(url);
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        g_autoptr(HttpResponse) response = fetch_once(inquiry, method, current, accept);
        const char *location = http_headers_get(response->headers, "Location");
        if (response->status / 100 != 3 || !location) {
            if (final_url)
                *final_url = g_steal_pointer(&current);
            return g_steal_pointer(&response);
        }
        g_autofree char *base = g_steal_pointer(&current);
        /* Resolving respells a URL, which would break a signed one. */
        current = strstr(location, "://")
                      ? g_strdup(location)
                      : text_resolve_url(base, location, G_URI_FLAGS_ENCODED, NULL);
    }
    return http_response_new_text(502, "vmctl: the registry redirects too many times\n");
}
