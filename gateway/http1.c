#include "gateway/http1.h"

#include <http_parser.h>

#define MAX_INTERIM_RESPONSES 100
#define CHUNK_HEADER_ROOM 16

struct Http1Reader {
    Stream *stream;
    http_parser parser;
    char *input; /* HTTP_CHUNK_SIZE bytes */
    gsize start, end;

    /* Of the message being read. */
    GString *line; /* the target, or the reason phrase */
    GString *name, *value;
    gboolean has_value;
    HttpHeaders *headers;
    gboolean headers_only, has_head, keeps_alive, owes_continue;
    gint64 length;
    int is_complete; /* atomic */
    char *output;    /* where the body's next bytes go */
};

typedef struct {
    HttpBody body;
    Http1Reader *reader;
} ReaderBody;

static int on_line(http_parser *parser, const char *text, size_t length)
{
    g_string_append_len(((Http1Reader *)parser->data)->line, text, (gssize)length);
    return 0;
}

static int end_header(Http1Reader *reader)
{
    if (!reader->has_value)
        return 0;
    gboolean has_nul = strlen(reader->value->str) != reader->value->len;
    HttpHeader header = {reader->name->str, g_strstrip(reader->value->str)};
    if (has_nul || !http_header_is_valid(&header) || reader->headers->len >= HTTP_MAX_HEADERS)
        return -1;
    http_headers_add(reader->headers, header.name, header.value);
    g_string_truncate(reader->name, 0);
    g_string_truncate(reader->value, 0);
    reader->has_value = FALSE;
    return 0;
}

/* Trailers come through these two as well, and are dropped. */
static int on_name(http_parser *parser, const char *text, size_t length)
{
    Http1Reader *reader = parser->data;
    if (reader->has_head)
        return 0;
    int failure = end_header(reader);
    g_string_append_len(reader->name, text, (gssize)length);
    return failure;
}

static int on_value(http_parser *parser, const char *text, size_t length)
{
    Http1Reader *reader = parser->data;
    if (!reader->has_head) {
        g_string_append_len(reader->value, text, (gssize)length);
        reader->has_value = TRUE;
    }
    return 0;
}

static int on_head(http_parser *parser)
{
    Http1Reader *reader = parser->data;
    if (end_header(reader) < 0 || parser->http_major != 1)
        return -1;
    const char *coding = http_headers_get(reader->headers, "Transfer-Encoding");
    if (coding && (g_ascii_strcasecmp(coding, "chunked") != 0 || !(parser->flags & F_CHUNKED) ||
                   http_headers_count(reader->headers, "Transfer-Encoding") > 1))
        return -1;
    gboolean has_length = !coding && parser->content_length <= G_MAXINT64;
    reader->length = has_length ? (gint64)parser->content_length : -1;
    reader->has_head = TRUE;
    http_parser_pause(parser, 1);
    guint status = parser->type == HTTP_RESPONSE ? parser->status_code : 200;
    return reader->headers_only || status < 200 || status == 204 || status == 304;
}

static int on_body(http_parser *parser, const char *bytes, size_t length)
{
    Http1Reader *reader = parser->data;
    if (!reader->output)
        return -1;
    reader->output = mempcpy(reader->output, bytes, length);
    return 0;
}

static int on_complete(http_parser *parser)
{
    Http1Reader *reader = parser->data;
    reader->keeps_alive = http_should_keep_alive(parser);
    g_atomic_int_set(&reader->is_complete, TRUE);
    http_parser_pause(parser, 1);
    return 0;
}

Http1Reader *http1_reader_new(Stream *stream)
{
    Http1Reader *reader = g_new0(Http1Reader, 1);
    reader->stream = stream;
    reader->input = g_malloc(HTTP_CHUNK_SIZE);
    reader->line = g_string_new(NULL);
    reader->name = g_string_new(NULL);
    reader->value = g_string_new(NULL);
    return reader;
}

void http1_reader_free(Http1Reader *reader)
{
    g_clear_pointer(&reader->headers, g_ptr_array_unref);
    g_string_free(reader->line, TRUE);
    g_string_free(reader->name, TRUE);
    g_string_free(reader->value, TRUE);
    g_free(reader->input);
    g_free(reader);
}

/* Parses at most @limit bytes, reading first if there are none. */
static gboolean advance(Http1Reader *reader, gsize limit, GError **error)
{
    static const http_parser_settings callbacks = {.on_url = on_line,
                                                   .on_status = on_line,
                                                   .on_header_field = on_name,
                                                   .on_header_value = on_value,
                                                   .on_headers_complete = on_head,
                                                   .on_body = on_body,
                                                   .on_message_complete = on_complete};
    if (reader->start == reader->end) {
        gssize count = stream_read(reader->stream, reader->input, HTTP_CHUNK_SIZE, error);
        if (count < 0)
            return FALSE;
        reader->start = 0;
        reader->end = count;
    }
    /* No bytes at all tell the parser that the stream has ended. */
    gsize length = MIN(reader->end - reader->start, limit);
    if (HTTP_PARSER_ERRNO(&reader->parser) == HPE_PAUSED)
        http_parser_pause(&reader->parser, 0);
    gsize parsed =
        http_parser_execute(&reader->parser, &callbacks, reader->input + reader->start, length);
    if (!length)
        return reader->is_complete ||
               error_set(error, VMCTL_ERROR_CLOSED, "the connection was closed too early");
    reader->start += parsed;
    enum http_errno code = HTTP_PARSER_ERRNO(&reader->parser);
    return code == HPE_OK || code == HPE_PAUSED ||
           error_set(error, VMCTL_ERROR_INVALID, "a message is not well-formed HTTP/1.1 (%s)",
                     http_errno_description(code));
}

static gboolean read_head(Http1Reader *reader, enum http_parser_type type, GError **error)
{
    http_parser_init(&reader->parser, type);
    reader->parser.data = reader;
    g_string_truncate(reader->line, 0);
    g_clear_pointer(&reader->headers, g_ptr_array_unref);
    reader->headers = http_headers_new();
    reader->has_head = reader->is_complete = reader->owes_continue = FALSE;
    reader->output = NULL;
    while (!reader->has_head) {
        if (!advance(reader, G_MAXSIZE, error))
            return FALSE;
    }
    /* The parser has paused before the head's last byte, and says with it if a body follows. */
    return advance(reader, 1, error);
}

static gssize read_body(HttpBody *body, void *buffer, gsize size, GError **error)
{
    static const char go_ahead[] = "HTTP/1.1 100 Continue\r\n\r\n";
    Http1Reader *reader = ((ReaderBody *)body)->reader;
    if (reader->owes_continue &&
        !stream_write(reader->stream, go_ahead, strlen(go_ahead), FALSE, error))
        return -1;
    reader->owes_continue = FALSE;

    reader->output = buffer;
    gsize filled = 0;
    while (!reader->is_complete && filled < size && (!filled || reader->start < reader->end)) {
        if (!advance(reader, size - filled, error))
            return -1;
        filled = reader->output - (char *)buffer;
    }
    return (gssize)filled;
}

static gssize read_rest(HttpBody *body, void *buffer, gsize size, GError **error)
{
    Http1Reader *reader = ((ReaderBody *)body)->reader;
    if (reader->start == reader->end)
        return stream_read(reader->stream, buffer, size, error);
    size = MIN(size, reader->end - reader->start);
    memcpy(buffer, reader->input + reader->start, size);
    reader->start += size;
    return (gssize)size;
}

static void free_body(HttpBody *body)
{
    g_free(body);
}

static HttpBody *pending_body(Http1Reader *reader)
{
    ReaderBody self = {{read_body, free_body, reader->length}, reader};
    return reader->is_complete ? NULL : g_memdup2(&self, sizeof self);
}

HttpBody *http1_reader_rest(Http1Reader *reader)
{
    ReaderBody self = {{read_rest, free_body, -1}, reader};
    reader->keeps_alive = FALSE;
    return g_memdup2(&self, sizeof self);
}

HttpRequest *http1_read_request(Http1Reader *reader, GError **error)
{
    if (!read_head(reader, HTTP_REQUEST, error))
        return NULL;
    HttpHeaders *headers = reader->headers;
    if (http_headers_count(headers, "Host") > 1 || reader->line->str[0] != '/') {
        error_set(error, VMCTL_ERROR_INVALID,
                  "a request needs one Host and a path; the gateway is not to be set as a proxy");
        return NULL;
    }
    HttpRequest *request = g_new0(HttpRequest, 1);
    request->method = g_strdup(http_method_str(reader->parser.method));
    request->path = g_strdup(reader->line->str);
    request->authority = g_strdup(http_headers_get(headers, "Host"));
    request->body = pending_body(reader);
    request->websocket = reader->parser.upgrade && reader->parser.method == HTTP_GET &&
                         !request->body && http_headers_lists(headers, "Upgrade", "websocket");
    reader->owes_continue = http_headers_lists(headers, "Expect", "100-continue");
    http_headers_remove_hop_by_hop(headers);
    request->headers = g_steal_pointer(&reader->headers);
    return request;
}

HttpResponse *http1_read_response(Http1Reader *reader, gboolean headers_only, GError **error)
{
    reader->headers_only = headers_only;
    for (int i = 0; i < MAX_INTERIM_RESPONSES; i++) {
        if (!read_head(reader, HTTP_RESPONSE, error))
            return NULL;
        guint status = reader->parser.status_code;
        if (status < 200 && status != 101)
            continue;
        HttpResponse *response = g_new0(HttpResponse, 1);
        response->status = status;
        response->phrase = g_strdup(reader->line->str);
        response->body = pending_body(reader);
        response->headers = g_steal_pointer(&reader->headers);
        http_headers_remove_hop_by_hop(response->headers);
        if (headers_only && reader->length >= 0)
            http_headers_set_length(response->headers, reader->length);
        return response;
    }
    error_set(error, VMCTL_ERROR_INVALID, "the server sends nothing but interim responses");
    return NULL;
}

gboolean http1_reader_can_go_on(Http1Reader *reader)
{
    return g_atomic_int_get(&reader->is_complete) && reader->keeps_alive;
}

gboolean http1_reader_is_old(const Http1Reader *reader)
{
    return reader->parser.http_minor == 0;
}

gboolean http1_reader_has_leftovers(const Http1Reader *reader)
{
    return reader->start < reader->end;
}

void http1_reader_give_back(Http1Reader *reader)
{
    g_byte_array_prepend(reader->stream->ahead, (guint8 *)reader->input + reader->start,
                         reader->end - reader->start);
    reader->start = reader->end;
}

gboolean http1_append_headers(GString *head, const HttpHeaders *headers, GError **error)
{
    for (guint i = 0; i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        g_string_append_printf(head, "%s: %s\r\n", header->name, header->value);
    }
    return http_headers_check(headers, error);
}

void http1_append_framing(GString *head, gint64 length)
{
    if (length < 0)
        g_string_append(head, "Transfer-Encoding: chunked\r\n");
    else
        g_string_append_printf(head, "Content-Length: %" G_GINT64_FORMAT "\r\n", length);
}

/* @bytes has room around it for the framing. */
static gboolean write_chunk(Stream *stream, char *bytes, gsize length, GError **error)
{
    char header[CHUNK_HEADER_ROOM];
    gsize size = g_snprintf(header, sizeof header, "%zx\r\n", length);
    memcpy(bytes - size, header, size);
    bytes[length] = '\r';
    bytes[length + 1] = '\n';
    return stream_write(stream, bytes - size, size + length + 2, FALSE, error);
}

gboolean http1_write_body(Stream *stream, HttpBody *body, gboolean chunked, gboolean *body_failed,
                          GError **error)
{
    g_autofree char *buffer = g_malloc(CHUNK_HEADER_ROOM + HTTP_CHUNK_SIZE + 2);
    char *bytes = buffer + CHUNK_HEADER_ROOM;
    for (gint64 total = 0;;) {
        gssize count = body->read(body, bytes, HTTP_CHUNK_SIZE, error);
        total += count;
        if (count >= 0 && body->length >= 0 &&
            (count ? total > body->length : total < body->length)) {
            error_set(error, VMCTL_ERROR_INVALID, "a body is not as long as was announced");
            count = -1;
        }
        if (body_failed)
            *body_failed = count < 0;
        if (count < 0 || !(chunked ? write_chunk(stream, bytes, count, error)
                                   : stream_write(stream, bytes, count, FALSE, error)))
            return FALSE;
        if (count == 0)
            return TRUE;
    }
}
