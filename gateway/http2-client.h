/* HTTP/2 toward a server, one request at a time. It is for clients and servers that know nothing
 * else, as with gRPC. Everything moves only while the response is being waited for or read. */
#pragma once

#include "gateway/http.h"
#include "gateway/stream.h"

typedef struct Http2Client Http2Client;

/* Borrows @stream. NULL if memory is short. */
Http2Client *http2_client_new(Stream *stream);
void http2_client_free(Http2Client *client);

/* Sends @request with @headers in place of its own. Its body is read from the socket @body_fd,
 * which is borrowed, or is -1. The response's body borrows the client. */
HttpResponse *http2_client_fetch(Http2Client *client, const HttpRequest *request,
                                 const HttpHeaders *headers, int body_fd, GError **error);

/* Whether the last exchange has ended in both directions, and another may follow. */
gboolean http2_client_can_go_on(Http2Client *client);
