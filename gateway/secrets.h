/* The values that the guest knows only by their placeholders. */
#pragma once

#include "gateway/http.h"
#include "gateway/rule.h"

#include <jansson.h>

typedef struct Secrets Secrets;

/* Borrows a configuration's "secrets", which may be NULL, for its life. A host that is not a valid
 * rule is passed over, and so gets no value. */
Secrets *secrets_new(const json_t *list);
void secrets_free(Secrets *secrets);

/* Whether any secret may be sent to this endpoint. */
gboolean secrets_cover(const Secrets *secrets, const char *host, guint16 port);

/* A copy of @headers with the values that are meant for @target in place of their placeholders.
 * Adds the names of those used, which are borrowed, to @used. */
HttpHeaders *secrets_swap(const Secrets *secrets, const Target *target, const HttpHeaders *headers,
                          GPtrArray *used);

/* The strings by which this endpoint's secrets could show in a response, for mask.h. */
GPtrArray *secrets_spellings(const Secrets *secrets, const char *host, guint16 port);
