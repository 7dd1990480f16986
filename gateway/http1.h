/* HTTP/1.1 on a stream. Nothing is forwarded as it came: every message is parsed and written anew,
 * so the gateway and the server cannot disagree on where one ends. */
#pragma once

#include "gateway/http.h"
#include "gateway/stream.h"

typedef struct Http1Reader Http1Reader;

/* Borrows @stream. The bodies of the messages that it reads borrow the reader in turn. */
Http1Reader *http1_reader_new(Stream *stream);
void http1_reader_free(Http1Reader *reader);

/* Leaves the request's tls, host and port to the caller. Bad syntax is VMCTL_ERROR_INVALID. */
HttpRequest *http1_read_request(Http1Reader *reader, GError **error);

/* Skips interim responses, but for 101. @headers_only is for the answers to HEAD and CONNECT. */
HttpResponse *http1_read_response(Http1Reader *reader, gboolean headers_only, GError **error);

/* Whether the last message has been read to its end and lets another follow. Thread-safe. */
gboolean http1_reader_can_go_on(Http1Reader *reader);

/* Whether the last request was HTTP/1.0, whose sender cannot read chunks. */
gboolean http1_reader_is_old(const Http1Reader *reader);
gboolean http1_reader_has_leftovers(const Http1Reader *reader);

/* When HTTP has ended: all that follows the last message. */
HttpBody *http1_reader_rest(Http1Reader *reader);

/* Likewise, without TLS: returns to the stream what was read past the last message. */
void http1_reader_give_back(Http1Reader *reader);

/* Fails on a header that is not valid. */
gboolean http1_append_headers(GString *head, const HttpHeaders *headers, GError **error);

/* Appends the header for a body of @length, or -1 for a chunked one. */
void http1_append_framing(GString *head, gint64 length);

/* Copies all of @body. On a failure @body_failed, which may be NULL, tells whose it was. */
gboolean http1_write_body(Stream *stream, HttpBody *body, gboolean chunked, gboolean *body_failed,
                          GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Http1Reader, http1_reader_free)
