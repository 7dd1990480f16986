#include "gateway/stream.h"

#include "common/files.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define KEEPALIVE_SECONDS 60
/* AES-128 comes first since it costs a guest least, above all an emulated one. */
#define PRIORITIES                                                                                 \
    "NORMAL:%SERVER_PRECEDENCE:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:"                               \
    "-CIPHER-ALL:+AES-128-GCM:+AES-256-GCM:+CHACHA20-POLY1305:+AES-128-CBC:+AES-256-CBC:"          \
    "-GROUP-ALL:+GROUP-X25519:+GROUP-SECP256R1:+GROUP-SECP384R1:+GROUP-SECP521R1"
#define DRAIN_MS 2000

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

Stream *stream_new(int fd)
{
    set_option(fd, SOL_TCP, TCP_NODELAY, 1);
    /* An idle connection may last for ever, but not one whose peer is gone. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    Stream *stream = g_new(Stream, 1);
    *stream = (Stream){.fd = fd, .ahead = g_byte_array_new(), .partner = -1, .deadline = -1};
    return stream;
}

void stream_free(Stream *stream)
{
    if (stream->tls)
        gnutls_deinit(stream->tls);
    if (stream->setup.owner)
        stream->setup.release(stream->setup.owner);
    g_byte_array_unref(stream->ahead);
    g_clear_error(&stream->failure);
    close(stream->fd);
    g_free(stream);
}

void stream_set_deadline(Stream *stream, int timeout_ms)
{
    stream->deadline = deadline_after(timeout_ms);
}

static gboolean wait_for(Stream *stream, short events, GError **error)
{
    struct pollfd waits[] = {{stream->fd, events, 0}, {stream->partner, 0, 0}};
    gint64 left_ms = MAX((stream->deadline - g_get_monotonic_time()) / 1000, 0);
    int count = TEMP_FAILURE_RETRY(poll(waits, 2, stream->deadline < 0 ? -1 : (int)left_ms));
    if (count <= 0)
        return error_set(error, VMCTL_ERROR_TIMEOUT, "no answer came in time");
    return waits[0].revents || error_set(error, VMCTL_ERROR_CLOSED, "the other side has gone");
}

gboolean stream_look_ahead(Stream *stream, gsize length)
{
    while (stream->ahead->len < length) {
        guint8 chunk[4096];
        ssize_t count = recv(stream->fd, chunk, sizeof chunk, 0);
        if (count > 0)
            g_byte_array_append(stream->ahead, chunk, count);
        else if (count == 0 || errno != EAGAIN || !wait_for(stream, POLLIN, NULL))
            return FALSE;
    }
    return TRUE;
}

static ssize_t pull(void *data, void *buffer, size_t size)
{
    Stream *stream = data;
    if (!stream->ahead->len)
        return recv(stream->fd, buffer, size, 0);
    size = MIN(size, stream->ahead->len);
    memcpy(buffer, stream->ahead->data, size);
    g_byte_array_remove_range(stream->ahead, 0, size);
    return (ssize_t)size;
}

static ssize_t push(void *data, const giovec_t *parts, int count)
{
    Stream *stream = data;
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return sendmsg(stream->fd, &message, MSG_NOSIGNAL | (stream->more_follows ? MSG_MORE : 0));
}

static gnutls_priority_t priorities(void)
{
    static gnutls_priority_t parsed;
    static gsize once;
    if (g_once_init_enter(&once)) {
        gnutls_priority_init(&parsed, PRIORITIES, NULL);
        g_once_init_leave(&once, 1);
    }
    return parsed;
}

gboolean stream_prepare_tls(Stream *stream, const StreamTls *setup)
{
    stream->setup = *setup;
    if (gnutls_init(&stream->tls, setup->role | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS) < 0)
        return FALSE;
    gnutls_transport_set_ptr(stream->tls, stream);
    gnutls_transport_set_pull_function(stream->tls, pull);
    gnutls_transport_set_vec_push_function(stream->tls, push);
    gnutls_handshake_set_timeout(stream->tls, 0);
    return gnutls_priority_set(stream->tls, priorities()) >= 0 &&
           gnutls_credentials_set(stream->tls, GNUTLS_CRD_CERTIFICATE, setup->credentials) >= 0;
}

static const gnutls_datum_t protocols[] = {{(guint8 *)"http/1.1", 8}, {(guint8 *)"h2", 2}};

void stream_offer_protocols(Stream *stream, gboolean with_http2)
{
    gnutls_alpn_set_protocols(stream->tls, protocols, with_http2 ? 2 : 1,
                              GNUTLS_ALPN_SERVER_PRECEDENCE);
}

gboolean stream_chose_http2(const Stream *stream)
{
    gnutls_datum_t chosen;
    return gnutls_alpn_get_selected_protocol(stream->tls, &chosen) >= 0 &&
           chosen.size == protocols[1].size;
}

int stream_shake_hands(Stream *stream)
{
    gnutls_session_t session = stream->tls;
    for (;;) {
        int code = gnutls_handshake(session);
        if (code == GNUTLS_E_WARNING_ALERT_RECEIVED)
            continue;
        if (code != GNUTLS_E_AGAIN)
            return code;
        gboolean is_writing = gnutls_record_get_direction(session);
        if ((is_writing || !stream->ahead->len) &&
            !wait_for(stream, is_writing ? POLLOUT : POLLIN, NULL))
            return GNUTLS_E_TIMEDOUT;
    }
}

static gssize read_record(Stream *stream, void *buffer, gsize size, GError **error)
{
    ssize_t count;
    /* GnuTLS also says "again" after a message of its own, when more may be waiting. */
    do {
        errno = 0;
        count = gnutls_record_recv(stream->tls, buffer, size);
    } while (count == GNUTLS_E_AGAIN && errno != EAGAIN && stream->ahead->len);

    /* Many servers close without a word. HTTP's own framing tells whether that lost anything. */
    if (count >= 0 || count == GNUTLS_E_PREMATURE_TERMINATION || count == GNUTLS_E_INVALID_SESSION)
        return MAX(count, 0);
    error_set(error, count == GNUTLS_E_AGAIN ? VMCTL_ERROR_BUSY : VMCTL_ERROR_FAILED, "%s",
              gnutls_strerror((int)count));
    return -1;
}

gssize stream_read_ready(Stream *stream, void *buffer, gsize size, GError **error)
{
    if (stream->tls)
        return read_record(stream, buffer, size, error);
    ssize_t count = pull(stream, buffer, size);
    if (count < 0)
        error_set(error, errno == EAGAIN ? VMCTL_ERROR_BUSY : VMCTL_ERROR_CLOSED, "%s",
                  g_strerror(errno));
    return count;
}

static gssize read_some(Stream *stream, void *buffer, gsize size, GError **error)
{
    for (;;) {
        g_autoptr(GError) failure = NULL;
        gssize count = stream_read_ready(stream, buffer, size, &failure);
        if (count >= 0)
            return count;
        if (!error_is(failure, VMCTL_ERROR_BUSY)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return -1;
        }
        if (!wait_for(stream, POLLIN, error))
            return -1;
    }
}

gssize stream_read(Stream *stream, void *buffer, gsize size, GError **error)
{
    if (stream->failure) {
        g_propagate_error(error, g_error_copy(stream->failure));
        return -1;
    }
    gssize filled = read_some(stream, buffer, size, error);
    /* Few large packets cost a guest far less than one for each record. */
    for (gssize last = filled;
         stream->tls && last >= STREAM_RECORD_SIZE / 2 && (gsize)filled < size;) {
        last = read_record(stream, (char *)buffer + filled, size - filled, &stream->failure);
        filled += MAX(last, 0);
        if (error_is(stream->failure, VMCTL_ERROR_BUSY))
            g_clear_error(&stream->failure);
    }
    return filled;
}

gboolean stream_read_exactly(Stream *stream, void *buffer, gsize size)
{
    for (gsize filled = 0; filled < size;) {
        gssize count = stream_read(stream, (char *)buffer + filled, size - filled, NULL);
        if (count <= 0)
            return FALSE;
        filled += count;
    }
    return TRUE;
}

gboolean stream_write(Stream *stream, const void *bytes, gsize length, gboolean more_follows,
                      GError **error)
{
    while (length) {
        gsize step = stream->tls ? MIN(length, STREAM_RECORD_SIZE) : length;
        stream->more_follows = more_follows || step < length;
        ssize_t count = stream->tls ? gnutls_record_send(stream->tls, bytes, step)
                                    : push(stream, &(giovec_t){(void *)bytes, step}, 1);
        if (count > 0) {
            bytes = (const char *)bytes + count;
            length -= count;
        } else if (stream->tls ? count != GNUTLS_E_AGAIN : errno != EAGAIN) {
            return error_set(error, VMCTL_ERROR_CLOSED, "the connection was closed");
        } else if (!wait_for(stream, POLLOUT, error)) {
            return FALSE;
        }
    }
    return TRUE;
}

void stream_finish(Stream *stream)
{
    stream->more_follows = FALSE;
    while (stream->tls && gnutls_bye(stream->tls, GNUTLS_SHUT_WR) == GNUTLS_E_AGAIN &&
           wait_for(stream, POLLOUT, NULL))
        continue;
    shutdown(stream->fd, SHUT_WR);
}

void stream_drain(Stream *stream)
{
    stream_set_deadline(stream, DRAIN_MS);
    while (g_get_monotonic_time() < stream->deadline && stream_look_ahead(stream, 1))
        g_byte_array_set_size(stream->ahead, 0);
}

void stream_abort(Stream *stream)
{
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}
