#include "gateway/http1.h"
#include "gateway/serve.h"

#include <http_parser.h>

#define IDLE_MS (5 * 60 * 1000)
#define REFUSED_IDLE_MS 10000

static void append_status_line(GString *head, const HttpResponse *response)
{
    g_string_printf(head, "HTTP/1.1 %03u ", response->status);
    for (const char *c = response->phrase ?: http_status_str(response->status); *c; c++)
        g_string_append_c(head, g_ascii_isprint(*c) ? *c : '?');
    g_string_append(head, "\r\n");
}

static gboolean write_response(Stream *stream, const HttpResponse *response, gboolean has_content,
                               gboolean is_old, gboolean is_last)
{
    gboolean is_tunnel = response->status == 101;
    HttpBody *body = has_content || is_tunnel ? response->body : NULL;
    gint64 length = body ? body->length : 0;
    g_autoptr(GString) head = g_string_new(NULL);
    append_status_line(head, response);
    if (has_content)
        http_headers_remove(response->headers, "Content-Length");
    if (!http1_append_headers(head, response->headers, NULL))
        return FALSE;
    if (has_content && (length >= 0 || !is_old))
        http1_append_framing(head, length);
    if (is_tunnel)
        g_string_append(head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    else if (is_last)
        g_string_append(head, "Connection: close\r\n");
    g_string_append(head, "\r\n");

    gboolean chunked = length < 0 && has_content && !is_old;
    return stream_write(stream, head->str, head->len, length > 0, NULL) &&
           (!body || http1_write_body(stream, body, chunked, NULL, NULL));
}

typedef enum { GO_ON, FINISHED, BROKEN } Outcome;

static Outcome serve_request(Stream *stream, Http1Reader *reader, const Guest *guest,
                             HttpRequest *request)
{
    gboolean is_old = http1_reader_is_old(reader);
    g_autoptr(HttpBody) tunnelled = NULL;
    g_autoptr(Exchange) exchange = exchange_new(guest, request);
    g_autoptr(HttpResponse) response = exchange_run(exchange);
    if (response->status == 101)
        exchange_start_tunnel(exchange, tunnelled = http1_reader_rest(reader));

    gboolean is_last = is_old || guest->denial || !http1_reader_can_go_on(reader);
    /* An upload may still be waiting for the guest, and freeing the response waits for it. */
    if (!write_response(stream, response, http_response_has_content(response, request), is_old,
                        is_last)) {
        shutdown(stream->fd, SHUT_RD);
        return BROKEN;
    }
    if (is_last)
        stream_finish(stream);
    return is_last ? FINISHED : GO_ON;
}

static Outcome serve_next(Stream *stream, Http1Reader *reader, const Guest *guest)
{
    g_autoptr(GError) error = NULL;
    stream_set_deadline(stream, guest->denial ? REFUSED_IDLE_MS : IDLE_MS);
    g_autoptr(HttpRequest) request = http1_read_request(reader, &error);
    if (request) {
        stream_set_deadline(stream, -1);
        request->tls = guest->tls;
        request->host = g_strdup(guest->host);
        request->port = guest->port;
        return serve_request(stream, reader, guest, request);
    }
    if (error_is(error, VMCTL_ERROR_INVALID)) {
        if (guest->denial)
            return BROKEN;
        g_autoptr(HttpResponse) response =
            http_response_new_text(400, "vmctl: %s\n", error->message);
        write_response(stream, response, TRUE, FALSE, TRUE);
    }
    stream_finish(stream);
    return FINISHED;
}

void serve_http1(Stream *stream, const Guest *guest)
{
    g_autoptr(Http1Reader) reader = http1_reader_new(stream);
    Outcome outcome;
    do
        outcome = serve_next(stream, reader, guest);
    while (outcome == GO_ON);
    if (outcome == BROKEN)
        stream_abort(stream);
    else
        stream_drain(stream);
}
