/* The guard's own requests to a registry, on behalf of one of the guest's. They carry nothing that
 * the guest chose but its credentials and the name of its client: no condition that could keep an
 * unfiltered copy alive, no range that could dodge a hash, no header to carry data out. */
#pragma once

#include "gateway/exchange.h"

typedef struct {
    Exchange *exchange;
    const HttpRequest *request; /* the guest's */
    const json_t *rules;        /* see packages-judge.h */
    const char *authorization;  /* the one granted to the VM, else the guest's, else "" */
} Inquiry;

/* @sources are the request's route's, or NULL. */
Inquiry inquiry_of(Exchange *exchange, const HttpRequest *request, const GArray *sources);

/* The URL that the guest asked for, without its query. The caller frees it. */
char *inquiry_url(const Inquiry *inquiry);

/* Follows redirects, and never returns NULL. A NULL @accept asks for a file, byte for byte.
 * *@final_url, if asked for, is the caller's. */
HttpResponse *inquiry_fetch(const Inquiry *inquiry, const char *method, const char *url,
                            const char *accept, char **final_url);

/* A header of the guest's, or "". */
const char *inquiry_header(const Inquiry *inquiry, const char *name);

/* The Authorization that the registry would get, real secrets included, or "". The caller frees it.
 */
char *inquiry_credentials(const Inquiry *inquiry);
