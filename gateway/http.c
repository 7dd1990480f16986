#include "gateway/http.h"

#include "common/error.h"
#include "gateway/address.h"

#include <string.h>

static void free_header(gpointer data)
{
    HttpHeader *header = data;
    g_free(header->name);
    g_free(header->value);
    g_free(header);
}

HttpHeaders *http_headers_new(void)
{
    return g_ptr_array_new_with_free_func(free_header);
}

static gboolean is_named(const HttpHeader *header, const char *name)
{
    return g_ascii_strcasecmp(header->name, name) == 0;
}

const char *http_headers_get(const HttpHeaders *headers, const char *name)
{
    for (guint i = 0; i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        if (is_named(header, name))
            return header->value;
    }
    return NULL;
}

guint http_headers_count(const HttpHeaders *headers, const char *name)
{
    guint count = 0;
    for (guint i = 0; i < headers->len; i++)
        count += is_named(headers->pdata[i], name);
    return count;
}

void http_headers_add(HttpHeaders *headers, const char *name, const char *value)
{
    HttpHeader header = {g_strdup(name), g_strdup(value)};
    g_ptr_array_add(headers, g_memdup2(&header, sizeof header));
}

void http_headers_set(HttpHeaders *headers, const char *name, const char *value)
{
    http_headers_remove(headers, name);
    http_headers_add(headers, name, value);
}

void http_headers_add_all(HttpHeaders *headers, const HttpHeaders *more)
{
    for (guint i = 0; i < more->len; i++) {
        const HttpHeader *header = more->pdata[i];
        http_headers_add(headers, header->name, header->value);
    }
}

void http_headers_set_length(HttpHeaders *headers, gint64 length)
{
    g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT, length);
    http_headers_set(headers, "Content-Length", text);
}

void http_headers_remove(HttpHeaders *headers, const char *name)
{
    for (guint i = headers->len; i-- > 0;) {
        if (is_named(headers->pdata[i], name))
            g_ptr_array_remove_index(headers, i);
    }
}

gboolean http_headers_lists(const HttpHeaders *headers, const char *name, const char *token)
{
    for (guint i = 0; i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        if (!is_named(header, name))
            continue;
        g_auto(GStrv) tokens = g_strsplit_set(header->value, ",; \t", -1);
        for (char **each = tokens; *each; each++) {
            if (g_ascii_strcasecmp(*each, token) == 0)
                return TRUE;
        }
    }
    return FALSE;
}

void http_headers_remove_hop_by_hop(HttpHeaders *headers)
{
    static const char *const names[] = {
        "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Transfer-Encoding",
        "TE",         "Trailer",    "Upgrade",          "HTTP2-Settings",      "Expect",
        "Host",       "Alt-Svc",    "Content-Length"};
    for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
        http_headers_remove(headers, names[i]);
}

gboolean http_header_is_valid(const HttpHeader *header)
{
    static const char token[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "!#$%&'*+-.^_`|~";
    return *header->name && !header->name[strspn(header->name, token)] &&
           !strpbrk(header->value, "\r\n");
}

gboolean http_headers_check(const HttpHeaders *headers, GError **error)
{
    for (guint i = 0; i < headers->len; i++) {
        if (!http_header_is_valid(headers->pdata[i]))
            return error_set(error, VMCTL_ERROR_INVALID,
                             "a header, or a secret put into it, holds a line break");
    }
    return TRUE;
}

HttpRequest *http_request_new(const char *method, const char *url, GError **error)
{
    gboolean tls = g_ascii_strncasecmp(url, "https://", strlen("https://")) == 0;
    g_autoptr(HttpRequest) request = g_new0(HttpRequest, 1);
    request->tls = tls;
    request->port = tls ? 443 : 80;
    request->method = g_strdup(method);
    request->headers = http_headers_new();
    if (tls || g_ascii_strncasecmp(url, "http://", strlen("http://")) == 0) {
        /* Cut by hand, since the path must stay byte for byte as it is. */
        const char *start = strstr(url, "//") + 2;
        g_autofree char *authority = g_strndup(start, strcspn(start, "/?#"));
        const char *rest = start + strlen(authority);
        request->host = host_from_authority(authority, &request->port);
        request->path =
            g_strdup_printf("%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
    }
    if (request->host)
        return g_steal_pointer(&request);
    error_set(error, VMCTL_ERROR_INVALID, "an address is not of the form https://HOST/PATH");
    return NULL;
}

void http_request_free(HttpRequest *request)
{
    g_free(request->host);
    g_free(request->authority);
    g_free(request->method);
    g_free(request->path);
    g_clear_pointer(&request->headers, g_ptr_array_unref);
    g_clear_pointer(&request->body, http_body_free);
    g_free(request);
}

char *http_request_dup_authority(const HttpRequest *request)
{
    return request->authority
               ? g_strdup(request->authority)
               : host_with_port(request->host, request->port, request->tls ? 443 : 80);
}

HttpResponse *http_response_new(guint status, const char *content_type, HttpBody *body)
{
    HttpResponse *response = g_new0(HttpResponse, 1);
    response->status = status;
    response->headers = http_headers_new();
    response->body = body;
    if (content_type)
        http_headers_add(response->headers, "Content-Type", content_type);
    return response;
}

HttpResponse *http_response_new_text(guint status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return http_response_new(status, "text/plain; charset=utf-8",
                             http_body_from_bytes(g_bytes_new_take(text, strlen(text))));
}

void http_response_free(HttpResponse *response)
{
    g_clear_pointer(&response->body, http_body_free);
    g_ptr_array_unref(response->headers);
    g_clear_pointer(&response->trailers, g_ptr_array_unref);
    g_free(response->phrase);
    g_free(response);
}

gboolean http_response_has_content(const HttpResponse *response, const HttpRequest *request)
{
    return !g_str_equal(request->method, "HEAD") && response->status >= 200 &&
           response->status != 204 && response->status != 304;
}

gboolean http_response_decode(HttpResponse *response)
{
    const char *encoding = http_headers_get(response->headers, "Content-Encoding");
    if (http_headers_count(response->headers, "Content-Encoding") > 1)
        return FALSE;
    if (!encoding || !response->body || g_ascii_strcasecmp(encoding, "identity") == 0)
        return TRUE;
    if (g_ascii_strcasecmp(encoding, "gzip") != 0)
        return FALSE;
    response->body = http_body_gunzip(response->body);
    http_headers_remove(response->headers, "Content-Encoding");
    return TRUE;
}
