/* A TCP connection, perhaps with TLS on top, that is read and written by blocking.
 * One thread may read it while another writes. */
#pragma once

#include "common/error.h"

#include <gnutls/gnutls.h>

#define STREAM_RECORD_SIZE 16384 /* the most that one TLS record holds */

typedef struct {
    unsigned role; /* GNUTLS_SERVER or GNUTLS_CLIENT */
    gnutls_certificate_credentials_t credentials;
    void *owner; /* of the credentials; the stream releases it after its session */
    GDestroyNotify release;
} StreamTls;

typedef struct {
    int fd;               /* non-blocking */
    gnutls_session_t tls; /* or NULL */
    StreamTls setup;
    GByteArray *ahead; /* taken from the socket, and still to be read */
    int partner;       /* a socket whose failure ends every wait on this one, or -1 */
    gint64 deadline;
    gboolean more_follows;
    GError *failure; /* met while reading on, and kept for the next read */
} Stream;

/* Takes over @fd. */
Stream *stream_new(int fd);
void stream_free(Stream *stream);

/* Every wait from now on fails once @timeout_ms have passed in all. -1 lifts that. */
void stream_set_deadline(Stream *stream, int timeout_ms);

/* Reads on until @ahead holds @length bytes. */
gboolean stream_look_ahead(Stream *stream, gsize length);

/* Makes the session, which the caller may then adjust. Takes over @setup's owner in any case. */
gboolean stream_prepare_tls(Stream *stream, const StreamTls *setup);

/* ALPN, before and after the handshake. HTTP/1.1 is always offered, and comes first. */
void stream_offer_protocols(Stream *stream, gboolean with_http2);
gboolean stream_chose_http2(const Stream *stream);

/* Returns GnuTLS's code. */
int stream_shake_hands(Stream *stream);

/* Waits for at least one byte. 0 is the end; -1 sets @error. */
gssize stream_read(Stream *stream, void *buffer, gsize size, GError **error);
gboolean stream_read_exactly(Stream *stream, void *buffer, gsize size);

/* As stream_read(), but fails with VMCTL_ERROR_BUSY instead of waiting. */
gssize stream_read_ready(Stream *stream, void *buffer, gsize size, GError **error);

/* @more_follows lets the end of these bytes share a packet with the next. */
gboolean stream_write(Stream *stream, const void *bytes, gsize length, gboolean more_follows,
                      GError **error);

/* Tells the peer that all has been written. */
void stream_finish(Stream *stream);

/* Discards for a moment what the peer still sends. Closing with bytes unread would reset the
 * connection, and the peer might lose what it has been told. */
void stream_drain(Stream *stream);

/* Makes stream_free() reset the connection, so that the peer cannot take its end for success. */
void stream_abort(Stream *stream);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)
