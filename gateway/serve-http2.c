/* HTTP/2 toward the guest. The connection's thread runs nghttp2 and never waits for a stream. Each
 * stream's exchange has a thread of its own, joined to it by a socket pair: the pair's buffers are
 * the flow control, and closing it cancels the exchange.
 *
 * Toward the exchange go the request's body and then one marker byte. From it come one marker byte,
 * which says that the response's head is ready, and then the response's body. */
#include "common/files.h"
#include "gateway/http2.h"
#include "gateway/serve.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define MAX_STREAMS 100
#define MAX_CHANNELS 512 /* on all connections together */
#define WINDOW_SIZE (1 << 20)
#define IDLE_MS (5 * 60 * 1000)

/* Shared by the two threads. */
typedef struct {
    Guest guest;           /* with the worker's end of the pair */
    HttpRequest *request;  /* the worker's, once it runs */
    gssize request_size;   /* atomic; -1 until the guest has sent it all */
    HttpHeaders *head;     /* atomic; the response's, with :status first */
    int is_complete;       /* atomic; the response's body was sent whole */
    gboolean has_body;     /* set before head is */
    HttpHeaders *trailers; /* likewise; whole once is_complete is set */
    Denial *denial;

    /* The connection's alone. */
    gint32 id;
    int fd;
    GByteArray *unsent; /* of the request's body */
    gsize received, unacknowledged, head_size;
    gboolean has_head, is_starved;
} Channel;

typedef struct {
    Stream *stream;
    const Guest *guest;
    nghttp2_session *session;
    GPtrArray *channels;
} Server;

typedef struct {
    HttpBody body;
    Channel *channel;
    gssize consumed;
    gboolean has_ended;
} RequestBody;

static int channel_count;

static void clear_channel(gpointer data)
{
    Channel *channel = data;
    g_clear_pointer(&channel->request, http_request_free);
    g_clear_pointer(&channel->head, g_ptr_array_unref);
    g_clear_pointer(&channel->trailers, g_ptr_array_unref);
    g_clear_pointer(&channel->denial, denial_free);
    g_byte_array_unref(channel->unsent);
    fd_clear(&channel->guest.fd);
    g_atomic_int_add(&channel_count, -1);
}

static void drop_channel(gpointer data)
{
    fd_clear(&((Channel *)data)->fd);
    g_atomic_rc_box_release_full(data, clear_channel);
}

static gssize read_request_body(HttpBody *body, void *buffer, gsize size, GError **error)
{
    RequestBody *self = (RequestBody *)body;
    if (self->has_ended)
        return 0;
    ssize_t count = read(self->channel->guest.fd, buffer, size);
    if (count <= 0) {
        error_set(error, VMCTL_ERROR_CLOSED, "the request was cancelled");
        return -1;
    }
    self->consumed += count;
    gssize total = (gssize)g_atomic_pointer_get(&self->channel->request_size);
    self->has_ended = total >= 0 && self->consumed > total;
    return count - self->has_ended;
}

static void free_request_body(HttpBody *body)
{
    g_free(body);
}

static HttpHeaders *make_head(const HttpResponse *response, gboolean has_content)
{
    HttpHeaders *head = http_headers_new();
    char number[32];
    g_snprintf(number, sizeof number, "%03u", response->status);
    http_headers_add(head, ":status", number);
    http_headers_add_all(head, response->headers);
    if (has_content && response->body && response->body->length >= 0)
        http_headers_set_length(head, response->body->length);
    return head;
}

static gboolean send_body(int fd, HttpBody *body)
{
    g_autofree char *buffer = g_malloc(HTTP_CHUNK_SIZE);
    gssize count;
    while ((count = body->read(body, buffer, HTTP_CHUNK_SIZE, NULL)) > 0) {
        if (!fd_write_all(fd, buffer, count))
            return FALSE;
    }
    return count == 0;
}

static void answer(Channel *channel)
{
    g_autoptr(Exchange) exchange = exchange_new(&channel->guest, channel->request);
    g_autoptr(HttpResponse) response = exchange_run(exchange);
    gboolean has_content = http_response_has_content(response, channel->request);
    channel->has_body = has_content && response->body;
    channel->trailers = g_steal_pointer(&response->trailers);
    g_atomic_pointer_set(&channel->head, make_head(response, has_content));
    int fd = channel->guest.fd;
    g_atomic_int_set(&channel->is_complete,
                     fd_write_all(fd, "", 1) &&
                         (!channel->has_body || send_body(fd, response->body)));
    shutdown(fd, SHUT_RDWR);
}

static gpointer work(gpointer data)
{
    answer(data);
    g_atomic_rc_box_release_full(data, clear_channel);
    return NULL;
}

/* HTTP/2 may split this header, and HTTP/1.1 may not. */
static void join_cookies(HttpHeaders *headers)
{
    g_autoptr(GString) joined = g_string_new(NULL);
    for (guint i = 0; i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        if (g_str_equal(header->name, "cookie"))
            g_string_append_printf(joined, "%s%s", joined->len ? "; " : "", header->value);
    }
    if (joined->len)
        http_headers_set(headers, "cookie", joined->str);
}

static gboolean start_worker(Channel *channel, gboolean has_body)
{
    HttpRequest *request = channel->request;
    if (!request->method || !request->path || *request->path != '/' ||
        !socket_pair(&channel->fd, &channel->guest.fd, NULL))
        return FALSE;
    const char *length = http_headers_get(request->headers, "content-length");
    RequestBody body = {
        {read_request_body, free_request_body, length ? g_ascii_strtoll(length, NULL, 10) : -1},
        channel,
        0,
        FALSE};
    if (has_body && body.body.length != 0)
        request->body = g_memdup2(&body, sizeof body);
    if (!request->authority)
        request->authority = g_strdup(http_headers_get(request->headers, "host"));
    http_headers_remove_hop_by_hop(request->headers);
    join_cookies(request->headers);

    g_atomic_rc_box_acquire(channel);
    GThread *thread = g_thread_try_new("stream", work, channel, NULL);
    if (thread) {
        g_thread_unref(thread);
        return TRUE;
    }

    g_atomic_rc_box_release_full(channel, clear_channel);
    fd_clear(&channel->fd);
    return FALSE;
}

static gboolean is_request_head(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Server *server = data;
    if (!is_request_head(frame))
        return 0;
    if (g_atomic_int_add(&channel_count, 1) >= MAX_CHANNELS) {
        g_atomic_int_add(&channel_count, -1);
        return nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
    }
    const Guest *guest = server->guest;
    HttpRequest request = {.tls = guest->tls,
                           .host = g_strdup(guest->host),
                           .port = guest->port,
                           .headers = http_headers_new(),
                           .came_by_http2 = TRUE};
    /* A worker may outlive the connection, so it borrows nothing from it. */
    Denial *denial = guest->denial
                         ? denial_new(g_strdup(guest->denial->remedy), "%s", guest->denial->reason)
                         : NULL;
    Channel *channel = g_atomic_rc_box_new(Channel);
    *channel = (Channel){.guest = {-1, request.host, guest->port, guest->tls, denial},
                         .request = g_memdup2(&request, sizeof request),
                         .request_size = -1,
                         .denial = denial,
                         .id = frame->hd.stream_id,
                         .fd = -1,
                         .unsent = g_byte_array_new()};
    g_ptr_array_add(server->channels, channel);
    return nghttp2_session_set_stream_user_data(session, channel->id, channel);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const guint8 *name_bytes,
                     size_t name_length, const guint8 *value_bytes, size_t value_length,
                     guint8 flags, void *data)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!channel || !is_request_head(frame))
        return 0;
    /* nghttp2 has checked their characters and that no pseudo-header comes twice. */
    const char *name = (const char *)name_bytes;
    const char *value = (const char *)value_bytes;
    HttpRequest *request = channel->request;
    channel->head_size += name_length + value_length;
    if (channel->head_size > HTTP_MAX_HEAD_SIZE || request->headers->len >= HTTP_MAX_HEADERS)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (g_str_equal(name, ":method"))
        request->method = g_strdup(value);
    else if (g_str_equal(name, ":path"))
        request->path = g_strdup(value);
    else if (g_str_equal(name, ":authority"))
        request->authority = g_strdup(value);
    else if (*name != ':')
        http_headers_add(request->headers, name, value);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!channel || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    gboolean is_last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (is_request_head(frame) && !start_worker(channel, !is_last))
        return nghttp2_submit_rst_stream(session, 0, channel->id, NGHTTP2_REFUSED_STREAM);
    if (is_last) {
        g_atomic_pointer_set(&channel->request_size, (gssize)channel->received);
        g_byte_array_append(channel->unsent, (const guint8 *)"", 1);
    }
    return 0;
}

static int on_data(nghttp2_session *session, guint8 flags, gint32 id, const guint8 *bytes,
                   size_t length, void *data)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, id);
    if (!channel)
        return nghttp2_session_consume_connection(session, length);
    g_byte_array_append(channel->unsent, bytes, length);
    channel->received += length;
    channel->unacknowledged += length;
    return 0;
}

static int on_close(nghttp2_session *session, gint32 id, guint32 code, void *data)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, id);
    if (channel) {
        nghttp2_session_consume_connection(session, channel->unacknowledged);
        g_ptr_array_remove_fast(((Server *)data)->channels, channel);
    }
    return 0;
}

static ssize_t provide_body(nghttp2_session *session, gint32 id, guint8 *buffer, size_t size,
                            guint32 *flags, nghttp2_data_source *source, void *data)
{
    Channel *channel = source->ptr;
    ssize_t count = recv(channel->fd, buffer, size, MSG_DONTWAIT);
    if (count > 0)
        return count;
    channel->is_starved = count < 0 && errno == EAGAIN;
    if (channel->is_starved)
        return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (!g_atomic_int_get(&channel->is_complete))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (channel->trailers && channel->trailers->len) {
        g_autofree nghttp2_nv *fields = http2_fields(channel->trailers);
        if (nghttp2_submit_trailer(session, id, fields, channel->trailers->len) == 0)
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return 0;
}

static void submit_response(nghttp2_session *session, Channel *channel)
{
    char marker;
    const HttpHeaders *head = g_atomic_pointer_get(&channel->head);
    channel->has_head = TRUE;
    if (!head || recv(channel->fd, &marker, 1, MSG_DONTWAIT) != 1) {
        nghttp2_submit_rst_stream(session, 0, channel->id, NGHTTP2_INTERNAL_ERROR);
        return;
    }
    g_autofree nghttp2_nv *fields = http2_fields(head);
    nghttp2_data_provider provider = {{.ptr = channel}, provide_body};
    nghttp2_submit_response(session, channel->id, fields, head->len,
                            channel->has_body ? &provider : NULL);
}

static void pass_request_body_on(nghttp2_session *session, Channel *channel)
{
    GByteArray *unsent = channel->unsent;
    ssize_t count = send(channel->fd, unsent->data, unsent->len, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* What a finished exchange no longer wants is dropped. */
    gsize gone = count >= 0 ? (gsize)count : errno == EAGAIN ? 0 : unsent->len;
    g_byte_array_remove_range(unsent, 0, gone);
    gone = MIN(gone, channel->unacknowledged);
    channel->unacknowledged -= gone;
    nghttp2_session_consume(session, channel->id, gone);
}

static gboolean wait_and_serve(Server *server)
{
    guint count = server->channels->len;
    g_autofree struct pollfd *waits = g_new0(struct pollfd, count + 1);
    for (guint i = 0; i < count; i++) {
        const Channel *channel = server->channels->pdata[i];
        waits[i].events = (short)((!channel->has_head || channel->is_starved ? POLLIN : 0) |
                                  (channel->unsent->len ? POLLOUT : 0));
        waits[i].fd = waits[i].events ? channel->fd : -1;
    }
    waits[count] = (struct pollfd){server->stream->fd, POLLIN, 0};
    gboolean has_ahead = server->stream->ahead->len > 0;
    if (poll(waits, count + 1, has_ahead ? 0 : count ? -1 : IDLE_MS) <= 0 && !has_ahead)
        return FALSE;

    for (guint i = 0; i < count; i++) {
        Channel *channel = server->channels->pdata[i];
        gboolean is_readable = waits[i].revents & ~POLLOUT;
        if (waits[i].revents && channel->unsent->len)
            pass_request_body_on(server->session, channel);
        if (is_readable && !channel->has_head) {
            submit_response(server->session, channel);
        } else if (is_readable && channel->is_starved) {
            channel->is_starved = FALSE;
            nghttp2_session_resume_data(server->session, channel->id);
        }
    }
    return (!waits[count].revents && !has_ahead) ||
           http2_receive_frames(server->session, server->stream);
}

static gboolean begin_session(Server *server)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_session_server_new2(&server->session, callbacks, server, options);
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);

    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_SIZE / 4}};
    return server->session &&
           nghttp2_submit_settings(server->session, 0, settings, G_N_ELEMENTS(settings)) == 0 &&
           nghttp2_session_set_local_window_size(server->session, 0, 0, WINDOW_SIZE) == 0;
}

void serve_http2(Stream *stream, const Guest *guest)
{
    g_autoptr(GPtrArray) channels = g_ptr_array_new_with_free_func(drop_channel);
    Server server = {stream, guest, NULL, channels};
    if (begin_session(&server)) {
        while (http2_send_frames(server.session, stream) &&
               nghttp2_session_want_read(server.session) && wait_and_serve(&server))
            continue;
    }
    nghttp2_session_del(server.session);
}
