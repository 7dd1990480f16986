/* Looks names up for the gateway, outside its jail, so that the host's resolver is followed
 * whatever it is made of and whenever it changes. Lives on the default main context. */
#pragma once

#include "common/json.h"

typedef struct Resolver Resolver;

/* @result, which is borrowed, is [{"address", "class"}], or a string that says what went wrong. */
typedef void (*ResolverFunc)(gint64 id, json_t *result, void *data);

Resolver *resolver_new(ResolverFunc on_result, void *data);
void resolver_free(Resolver *resolver);

/* @host may be an address too, to learn its class. May call back before it returns. */
void resolver_look_up(Resolver *resolver, const char *host, gint64 id);
