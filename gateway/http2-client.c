#include "gateway/http2-client.h"

#include "gateway/address.h"
#include "gateway/http2.h"

#include <errno.h>
#include <poll.h>

/* No memory goes with it: the socket is read only when the last bytes have been passed on. */
#define WINDOW_SIZE (16 << 20)

struct Http2Client {
    Stream *stream;
    nghttp2_session *session;

    /* Of the current exchange. */
    gint32 id;
    int body_fd;
    guint status;
    HttpHeaders *headers, *trailers;
    gsize head_size;
    GByteArray *received;
    gboolean has_head, has_ended, is_closed, is_starved;
};

typedef struct {
    HttpBody body;
    Http2Client *client;
} ResponseBody;

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const guint8 *name,
                     size_t name_length, const guint8 *value, size_t value_length, guint8 flags,
                     void *data)
{
    Http2Client *client = data;
    HttpHeaders *headers = client->has_head ? client->trailers : client->headers;
    if (frame->hd.stream_id != client->id)
        return 0;
    client->head_size += name_length + value_length;
    if (client->head_size > HTTP_MAX_HEAD_SIZE || headers->len >= HTTP_MAX_HEADERS)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (*name == ':')
        client->status = g_ascii_strtoull((const char *)value, NULL, 10);
    else if (client->status >= 200)
        http_headers_add(headers, (const char *)name, (const char *)value);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Http2Client *client = data;
    if (frame->hd.stream_id == client->id &&
        (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA)) {
        client->has_head = client->status >= 200;
        client->has_ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    }
    return 0;
}

static int on_data(nghttp2_session *session, guint8 flags, gint32 id, const guint8 *bytes,
                   size_t length, void *data)
{
    Http2Client *client = data;
    if (id == client->id)
        g_byte_array_append(client->received, bytes, length);
    return 0;
}

static int on_close(nghttp2_session *session, gint32 id, guint32 code, void *data)
{
    Http2Client *client = data;
    client->is_closed |= id == client->id;
    return 0;
}

static ssize_t provide_body(nghttp2_session *session, gint32 id, guint8 *buffer, size_t size,
                            guint32 *flags, nghttp2_data_source *source, void *data)
{
    Http2Client *client = data;
    ssize_t count = recv(client->body_fd, buffer, size, MSG_DONTWAIT);
    client->is_starved = count < 0 && errno == EAGAIN;
    if (count == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return count >= 0           ? count
           : client->is_starved ? NGHTTP2_ERR_DEFERRED
                                : NGHTTP2_ERR_CALLBACK_FAILURE;
}

Http2Client *http2_client_new(Stream *stream)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return NULL;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    Http2Client *client = g_new0(Http2Client, 1);
    client->stream = stream;
    client->received = g_byte_array_new();
    int failure = nghttp2_session_client_new(&client->session, callbacks, client);
    nghttp2_session_callbacks_del(callbacks);

    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}, {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_SIZE}};
    if (failure || nghttp2_submit_settings(client->session, 0, settings, G_N_ELEMENTS(settings)) ||
        nghttp2_session_set_local_window_size(client->session, 0, 0, WINDOW_SIZE))
        g_clear_pointer(&client, http2_client_free);
    return client;
}

static void forget_exchange(Http2Client *client)
{
    g_clear_pointer(&client->headers, g_ptr_array_unref);
    g_clear_pointer(&client->trailers, g_ptr_array_unref);
    *client = (Http2Client){.stream = client->stream,
                            .session = client->session,
                            .received = g_byte_array_set_size(client->received, 0)};
}

void http2_client_free(Http2Client *client)
{
    nghttp2_session_del(client->session);
    forget_exchange(client);
    g_byte_array_unref(client->received);
    g_free(client);
}

static gboolean advance(Http2Client *client, GError **error)
{
    Stream *stream = client->stream;
    gboolean is_sound = http2_send_frames(client->session, stream) && !client->is_closed &&
                        nghttp2_session_want_read(client->session);
    struct pollfd waits[] = {{stream->fd, POLLIN, 0},
                             {client->is_starved ? client->body_fd : -1, POLLIN, 0},
                             {stream->partner, 0, 0}};
    is_sound = is_sound && poll(waits, G_N_ELEMENTS(waits), -1) > 0 && !waits[2].revents;
    if (waits[1].revents) {
        client->is_starved = FALSE;
        nghttp2_session_resume_data(client->session, client->id);
    }
    return (is_sound && (!waits[0].revents || http2_receive_frames(client->session, stream))) ||
           error_set(error, VMCTL_ERROR_CLOSED, "the HTTP/2 stream was closed too early");
}

static gssize read_body(HttpBody *body, void *buffer, gsize size, GError **error)
{
    Http2Client *client = ((ResponseBody *)body)->client;
    while (!client->received->len && !client->has_ended) {
        if (!advance(client, error))
            return -1;
    }
    size = MIN(size, client->received->len);
    if (size)
        memcpy(buffer, client->received->data, size);
    g_byte_array_remove_range(client->received, 0, size);
    return (gssize)size;
}

static void free_body(HttpBody *body)
{
    g_free(body);
}

static gboolean submit(Http2Client *client, const HttpRequest *request, const HttpHeaders *headers,
                       GError **error)
{
    g_autoptr(GPtrArray) head = http_headers_new();
    g_autofree char *authority = http_request_dup_authority(request);
    http_headers_add(head, ":method", request->method);
    http_headers_add(head, ":scheme", "https");
    http_headers_add(head, ":authority", authority);
    http_headers_add(head, ":path", request->path);
    http_headers_add(head, "te", "trailers");
    if (request->body && request->body->length >= 0)
        http_headers_set_length(head, request->body->length);
    if (!http_headers_check(headers, error))
        return FALSE;
    http_headers_add_all(head, headers);

    g_autofree nghttp2_nv *fields = http2_fields(head);
    nghttp2_data_provider provider = {.read_callback = provide_body};
    client->id = nghttp2_submit_request(client->session, NULL, fields, head->len,
                                        client->body_fd < 0 ? NULL : &provider, NULL);
    return client->id > 0 ||
           error_set(error, VMCTL_ERROR_CLOSED, "%s", nghttp2_strerror(client->id));
}

HttpResponse *http2_client_fetch(Http2Client *client, const HttpRequest *request,
                                 const HttpHeaders *headers, int body_fd, GError **error)
{
    forget_exchange(client);
    client->body_fd = body_fd;
    client->headers = http_headers_new();
    client->trailers = http_headers_new();
    if (!submit(client, request, headers, error))
        return NULL;
    while (!client->has_head) {
        if (!advance(client, error))
            return NULL;
    }

    HttpResponse *response = g_new0(HttpResponse, 1);
    response->status = client->status;
    response->headers = g_steal_pointer(&client->headers);
    response->trailers = g_ptr_array_ref(client->trailers);
    /* nghttp2 has checked this header, and holds the server to it. */
    const char *announced = http_headers_get(response->headers, "content-length");
    gint64 length = announced ? g_ascii_strtoll(announced, NULL, 10) : -1;
    http_headers_remove_hop_by_hop(response->headers);
    ResponseBody body = {{read_body, free_body, length}, client};
    if (!http_response_has_content(response, request) && length >= 0)
        http_headers_set_length(response->headers, length);
    else if (!client->has_ended || client->received->len || client->trailers->len)
        response->body = g_memdup2(&body, sizeof body);
    return response;
}

gboolean http2_client_can_go_on(Http2Client *client)
{
    return client->is_closed && client->has_ended &&
           nghttp2_session_check_request_allowed(client->session);
}
