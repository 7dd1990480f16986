/* What the gateway's HTTP/2 server and client share. */
#pragma once

#include "gateway/http.h"
#include "gateway/stream.h"

#include <nghttp2/nghttp2.h>

/* An array for nghttp2, which borrows the strings of @headers. The caller frees the array. */
nghttp2_nv *http2_fields(const HttpHeaders *headers);

/* Writes all that @session has to say. */
gboolean http2_send_frames(nghttp2_session *session, Stream *stream);

/* Feeds @session one TLS record, if one has arrived: taking whole records leaves nothing where
 * poll() cannot see it. FALSE once the connection is over. */
gboolean http2_receive_frames(nghttp2_session *session, Stream *stream);
