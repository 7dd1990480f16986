/* Sending one request to a server and receiving its response. A body too large to keep is sent
 * from a thread of its own, so the server may answer before it has read it, or while it does. */
#pragma once

#include "gateway/flow.h"
#include "gateway/http.h"

typedef struct Transfer Transfer;

/* Borrows @config, @flow and @request. Sends @headers in place of the request's own. */
Transfer *transfer_new(Config *config, Flow *flow, HttpRequest *request,
                       const HttpHeaders *headers);

/* Ends whatever is still under way, and waits for the upload to notice. */
void transfer_free(Transfer *transfer);

/* The response's body borrows the transfer. NULL sets @denial or @error. */
HttpResponse *transfer_run(Transfer *transfer, Denial **denial, GError **error);

/* After a 101: sends @from_guest, which is borrowed, as it comes. */
void transfer_start_tunnel(Transfer *transfer, HttpBody *from_guest);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transfer, transfer_free)
