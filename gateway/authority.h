/* The certificate authority that only this VM trusts, and TLS toward the guest. */
#pragma once

#include "common/json.h"
#include "gateway/stream.h"

/* One of these two comes first, on the main thread. The authority is {"certificate", "key"}.
 * Loading fails if @stored is missing, damaged or about to expire. */
gboolean authority_load(const json_t *stored);
json_t *authority_create(GError **error);

/* Shakes hands with the guest as @host, and returns GnuTLS's code. */
int authority_accept(Stream *guest, const char *host);
