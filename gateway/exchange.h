/* One request from the guest on an opened connection, and the making of its response.
 *
 * Each exchange runs on a thread of its own and may block for as long as it needs.  Many run at
 * once, so whatever they share needs a lock. */
#pragma once

#include "gateway/http.h"
#include "gateway/layout.h"
#include "gateway/policy.h"

typedef struct Exchange Exchange;

/* The gateway's configuration (see gateway.h) as it was when the exchange began.  Borrowed. */
const json_t *exchange_config(const Exchange *exchange);

/* Sends @request, the guest's or one of the caller's own to any host, and returns when the head of
 * the response has arrived.  The VM's rules apply, placeholders are swapped and secrets masked.
 * Redirects are not followed.  Never NULL: a denial becomes a 403 and a failure a 502.  Free the
 * response before @request, and before the exchange ends unless it is the exchange's answer. */
HttpResponse *exchange_fetch(Exchange *exchange, HttpRequest *request);

/* A 403 for the guest's request, also recorded as a denial and shown to the user when the command
 * ends.  Takes over @denial. */
HttpResponse *exchange_refuse(Exchange *exchange, Denial *denial);

/* The rest is for the code that speaks HTTP to the guest. */

/* The guest's side of a connection. */
typedef struct {
    int fd;
    const char *host;
    guint16 port;
    gboolean tls;
    const Denial *denial; /* if not NULL, the answer to every request; already recorded */
} Guest;

/* Borrows both arguments until it is freed. */
Exchange *exchange_new(const Guest *guest, HttpRequest *request);
void exchange_free(Exchange *exchange);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exchange, exchange_free)

/* Never NULL.  Free the response before the exchange. */
HttpResponse *exchange_run(Exchange *exchange);

/* After a 101, whose body is what the server goes on to send: starts sending @from_guest to the
 * server, until the response is freed.  Borrows @from_guest for that long. */
void exchange_start_tunnel(Exchange *exchange, HttpBody *from_guest);
