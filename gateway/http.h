/* HTTP messages, whichever version carried them.  Bodies are streams that are pulled, so memory
 * stays flat.  Headers that belong to one hop (Host, Content-Length, Transfer-Encoding, Connection)
 * are not in a message: whoever writes it out makes them anew. */
#pragma once

#include <glib.h>

typedef struct {
    char *name;
    char *value;
} HttpHeader;

/* An array of HttpHeader.  Names are compared without regard to case. */
typedef GPtrArray HttpHeaders;

HttpHeaders *http_headers_new(void);
/* The first value, borrowed, or NULL. */
const char *http_headers_get(const HttpHeaders *headers, const char *name);
guint http_headers_count(const HttpHeaders *headers, const char *name);
void http_headers_add(HttpHeaders *headers, const char *name, const char *value);
void http_headers_set(HttpHeaders *headers, const char *name, const char *value);
void http_headers_add_all(HttpHeaders *headers, const HttpHeaders *more);
void http_headers_set_length(HttpHeaders *headers, gint64 length);
void http_headers_remove(HttpHeaders *headers, const char *name);
/* Whether a comma-separated header lists @token. */
gboolean http_headers_lists(const HttpHeaders *headers, const char *name, const char *token);
void http_headers_remove_hop_by_hop(HttpHeaders *headers);

/* Whether @header can be written out and still be one header. */
gboolean http_header_is_valid(const HttpHeader *header);
gboolean http_headers_check(const HttpHeaders *headers, GError **error);

#define HTTP_MAX_HEADERS 256
#define HTTP_MAX_HEAD_SIZE (80 << 10)
#define HTTP_CHUNK_SIZE (128 << 10)

/* A source of bytes.  To write a filter, put this first in a struct that owns another body. */
typedef struct HttpBody HttpBody;
struct HttpBody {
    /* Blocks for at least one byte.  Returns 0 at the end, or -1 with @error set, upon which the
     * receiver sees a broken transfer and never a complete one. */
    gssize (*read)(HttpBody *body, void *buffer, gsize size, GError **error);
    /* Frees the whole struct, read to its end or not. */
    void (*free)(HttpBody *body);
    gint64 length; /* -1 if not known beforehand */
};

void http_body_free(HttpBody *body);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpBody, http_body_free)

/* Each of these takes over its first argument. */
HttpBody *http_body_from_bytes(GBytes *bytes);
HttpBody *http_body_from_fd(int fd, gint64 length);
HttpBody *http_body_gunzip(HttpBody *compressed);

/* The rest of @body, which may be NULL; an error if that is more than @limit bytes. */
GBytes *http_body_read_all(HttpBody *body, gsize limit, GError **error);

/* Owns all its fields. */
typedef struct {
    gboolean tls;
    char *host; /* from host_canonical() */
    guint16 port;
    char *authority; /* the Host header as the guest sent it; NULL to have it made */
    char *method;
    char *path; /* with the query, byte for byte as sent */
    HttpHeaders *headers;
    HttpBody *body;     /* NULL if there is none */
    gboolean websocket; /* asks for an upgrade to one */
    gboolean came_by_http2;
} HttpRequest;

/* NULL, with @error set, unless @url is an absolute http or https URL. */
HttpRequest *http_request_new(const char *method, const char *url, GError **error);
void http_request_free(HttpRequest *request);
/* The Host header to send. */
char *http_request_dup_authority(const HttpRequest *request);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpRequest, http_request_free)

/* Owns all its fields. */
typedef struct {
    guint status;
    char *phrase; /* printable ASCII; NULL for the usual one */
    HttpHeaders *headers;
    HttpBody *body; /* NULL if there is none; an answer to HEAD then keeps its Content-Length */
    HttpHeaders *trailers; /* NULL, or filled in by the time that the body ends */
} HttpResponse;

/* Takes over @body.  It and @content_type may be NULL. */
HttpResponse *http_response_new(guint status, const char *content_type, HttpBody *body);
HttpResponse *http_response_new_text(guint status, const char *format, ...) G_GNUC_PRINTF(2, 3);
void http_response_free(HttpResponse *response);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpResponse, http_response_free)

/* Whether a body is sent with this response to this request, even an empty one. */
gboolean http_response_has_content(const HttpResponse *response, const HttpRequest *request);

/* Undoes a Content-Encoding of gzip as the body is read.  FALSE for any other encoding. */
gboolean http_response_decode(HttpResponse *response);
