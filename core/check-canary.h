/* A listener for TCP and UDP that answers everything, and remembers what it was sent. */
#pragma once

#include "common/error.h"

typedef struct Canary Canary;

/* On every address of the host, or only on its IPv4 loopback. */
Canary *canary_new(gboolean is_everywhere, GError **error);
void canary_free(Canary *canary);

/* As text, borrowed. */
const char *canary_port(const Canary *canary);
gboolean canary_saw(Canary *canary, const char *text);

/* Whether the host itself reaches it at @address, over both protocols. */
gboolean canary_is_live(Canary *canary, const char *address);
