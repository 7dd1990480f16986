/* Being an HTTP server to the guest. Each returns when the connection is over. */
#pragma once

#include "gateway/exchange.h"
#include "gateway/stream.h"

void serve_http1(Stream *stream, const Guest *guest);
void serve_http2(Stream *stream, const Guest *guest);
