/* What a client says first, which tells its protocol. */
#pragma once

#include "gateway/stream.h"

typedef enum {
    GREETING_NONE, /* silence, or the end */
    GREETING_TLS,
    GREETING_BROKEN_TLS, /* which server it asks for cannot be told for sure */
    GREETING_SSH,
    GREETING_HTTP,
    GREETING_OTHER,
} Greeting;

/* Consumes nothing, and waits @timeout_ms for the first byte. For TLS, @server_name gets the
 * canonical name that the client asks for, if any; the caller frees it. */
Greeting greeting_read(Stream *stream, int timeout_ms, char **server_name);
