#include "gateway/transfer.h"

#include "common/files.h"
#include "gateway/upstream.h"

#define MAX_KEPT_BODY (64 << 10)

/* Counts another body's bytes against the flow's limits. */
typedef struct {
    HttpBody body;
    Flow *flow;
    HttpBody *source;
    GBytes *first; /* read from the source already, or NULL */
} MeteredBody;

struct Transfer {
    Config *config;
    Flow *flow;
    HttpRequest *request;
    const HttpHeaders *headers;
    Upstream *upstream;

    GBytes *kept_body; /* all of the request's body, if it is small */
    MeteredBody upload;
    GThread *uploader;
    Stream *pipe_in; /* with HTTP/2 the uploader writes here, and the client reads pipe_out */
    int pipe_out;
    gboolean is_tunnel;
    gboolean is_clean; /* the server's next bytes answer the next request */
};

static gssize read_metered(HttpBody *body, void *buffer, gsize size, GError **error)
{
    MeteredBody *self = (MeteredBody *)body;
    g_autoptr(GBytes) first = g_steal_pointer(&self->first);
    gssize count = first ? (gssize)g_bytes_get_size(first)
                         : self->source->read(self->source, buffer, size, error);
    if (first && count)
        memcpy(buffer, g_bytes_get_data(first, NULL), count);
    if (count < 0)
        return -1;
    if (flow_carry(self->flow, count))
        return count;
    error_set(error, VMCTL_ERROR_REFUSED, "the VM's rules have ended the transfer");
    return -1;
}

static void free_metered(HttpBody *body)
{
    http_body_free(((MeteredBody *)body)->source);
    g_free(body);
}

static MeteredBody meter(Flow *flow, HttpBody *source)
{
    return (MeteredBody){{read_metered, free_metered, source->length}, flow, source, NULL};
}

Transfer *transfer_new(Config *config, Flow *flow, HttpRequest *request, const HttpHeaders *headers)
{
    Transfer transfer = {
        .config = config, .flow = flow, .request = request, .headers = headers, .pipe_out = -1};
    return g_memdup2(&transfer, sizeof transfer);
}

static gpointer upload(gpointer data)
{
    Transfer *transfer = data;
    Stream *server = transfer->upstream->stream;
    Stream *sink = transfer->pipe_in ? transfer->pipe_in : server;
    HttpBody *body = &transfer->upload.body;
    gboolean is_framed = !transfer->is_tunnel && !transfer->pipe_in;
    gboolean guest_failed = FALSE;
    http1_write_body(sink, body, is_framed && body->length < 0, &guest_failed, NULL);
    if (guest_failed)
        shutdown(server->fd, SHUT_RDWR);
    else if (!is_framed)
        stream_finish(sink);
    return NULL;
}

static gboolean start_upload(Transfer *transfer, GError **error)
{
    transfer->uploader = g_thread_try_new("upload", upload, transfer, error);
    return transfer->uploader != NULL;
}

void transfer_start_tunnel(Transfer *transfer, HttpBody *from_guest)
{
    transfer->is_tunnel = TRUE;
    transfer->upload = meter(transfer->flow, from_guest);
    if (!start_upload(transfer, NULL))
        shutdown(transfer->upstream->stream->fd, SHUT_RDWR);
}

void transfer_free(Transfer *transfer)
{
    fd_clear(&transfer->pipe_out);
    if (transfer->uploader && !transfer->pipe_in)
        shutdown(transfer->upstream->stream->fd, SHUT_RDWR);
    if (transfer->uploader)
        g_thread_join(transfer->uploader);
    g_clear_pointer(&transfer->pipe_in, stream_free);
    if (transfer->upstream)
        upstream_release(transfer->upstream, transfer->flow, transfer->is_clean);
    g_clear_pointer(&transfer->kept_body, g_bytes_unref);
    g_clear_pointer(&transfer->upload.first, g_bytes_unref);
    g_free(transfer);
}

/* The first read is made here in any case, since it may write "100 Continue" to the guest. */
static gboolean begin_reading_body(Transfer *transfer, GError **error)
{
    HttpBody *body = transfer->request->body;
    if (!body || (body->length >= 0 && body->length <= MAX_KEPT_BODY))
        return (transfer->kept_body = http_body_read_all(body, MAX_KEPT_BODY, error)) != NULL;
    g_autofree char *buffer = g_malloc(MAX_KEPT_BODY);
    gssize count = body->read(body, buffer, MAX_KEPT_BODY, error);
    transfer->upload = meter(transfer->flow, body);
    transfer->upload.first = g_bytes_new(buffer, MAX(count, 0));
    return count >= 0;
}

static gboolean format_head(const Transfer *transfer, GString *head, GError **error)
{
    const HttpRequest *request = transfer->request;
    const Proxy *proxy = transfer->upstream->proxy;
    g_autofree char *endpoint = host_with_port(request->host, request->port, 80);
    g_autofree char *authority = http_request_dup_authority(request);
    g_string_printf(head, "%s %s%s%s HTTP/1.1\r\nHost: %s\r\n", request->method,
                    proxy ? "http://" : "", proxy ? endpoint : "", request->path, authority);
    if (proxy && proxy->authorization)
        g_string_append_printf(head, "Proxy-Authorization: %s\r\n", proxy->authorization);
    if (!http1_append_headers(head, transfer->headers, error))
        return FALSE;
    if (request->websocket)
        g_string_append(head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    /* POST, PUT and PATCH need a length even without a body. */
    if (request->body || request->method[0] == 'P')
        http1_append_framing(head, request->body ? request->body->length : 0);
    g_string_append(head, "\r\n");
    return TRUE;
}

static HttpResponse *attempt_http2(Transfer *transfer, GError **error)
{
    HttpRequest *request = transfer->request;
    if (request->body) {
        int pipe_in;
        if (!socket_pair(&pipe_in, &transfer->pipe_out, error))
            return NULL;
        transfer->pipe_in = stream_new(pipe_in);
        if (transfer->kept_body) {
            transfer->upload = meter(transfer->flow, request->body);
            transfer->upload.first = g_steal_pointer(&transfer->kept_body);
        }
        if (!start_upload(transfer, error))
            return NULL;
    }
    return http2_client_fetch(transfer->upstream->http2, request, transfer->headers,
                              transfer->pipe_out, error);
}

static HttpResponse *attempt(Transfer *transfer, GError **error)
{
    g_autoptr(GString) message = g_string_new(NULL);
    if (!format_head(transfer, message, error))
        return NULL;
    if (transfer->kept_body && !transfer->upstream->http2)
        g_string_append_len(message, g_bytes_get_data(transfer->kept_body, NULL),
                            (gssize)g_bytes_get_size(transfer->kept_body));
    if (!flow_carry(transfer->flow, message->len)) {
        error_set(error, VMCTL_ERROR_REFUSED, "the VM's rules have ended the transfer");
        return NULL;
    }
    if (transfer->upstream->http2)
        return attempt_http2(transfer, error);
    if (!stream_write(transfer->upstream->stream, message->str, message->len, FALSE, error) ||
        (!transfer->kept_body && !start_upload(transfer, error)))
        return NULL;
    return http1_read_response(transfer->upstream->reader,
                               g_str_equal(transfer->request->method, "HEAD"), error);
}

static HttpResponse *finish_response(Transfer *transfer, HttpResponse *response, GError **error)
{
    if (response->status == 101 && transfer->request->websocket) {
        response->body = http1_reader_rest(transfer->upstream->reader);
    } else if (response->status == 101 || (response->status == 407 && transfer->upstream->proxy)) {
        error_set(error, VMCTL_ERROR_REFUSED, "%s",
                  response->status == 101
                      ? "the server changed protocols unasked"
                      : "the host's proxy wants a password; put it in http_proxy");
        http_response_free(response);
        return NULL;
    }
    transfer->is_clean = (!transfer->uploader || transfer->pipe_in) && response->status != 101;
    if (response->body) {
        MeteredBody metered = meter(transfer->flow, response->body);
        response->body = g_memdup2(&metered, sizeof metered);
    }
    return response;
}

HttpResponse *transfer_run(Transfer *transfer, Denial **denial, GError **error)
{
    const HttpRequest *request = transfer->request;
    if (!begin_reading_body(transfer, error))
        return NULL;
    /* A server may close an idle connection just as it is used. Only what is safe is sent twice. */
    gboolean may_repeat = !request->body && (g_str_equal(request->method, "GET") ||
                                             g_str_equal(request->method, "HEAD"));
    for (gboolean may_reuse = transfer->kept_body || request->came_by_http2;; may_reuse = FALSE) {
        transfer->upstream =
            upstream_acquire(transfer->config, transfer->flow, request, may_reuse, denial, error);
        if (!transfer->upstream)
            return NULL;
        HttpResponse *response = attempt(transfer, error);
        if (response)
            return finish_response(transfer, response, error);
        if (!may_repeat || !transfer->upstream->is_reused || !flow_carry(transfer->flow, 0))
            return NULL;
        g_clear_error(error);
        upstream_release(g_steal_pointer(&transfer->upstream), transfer->flow, FALSE);
    }
}
