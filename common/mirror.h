/* Where the host gets Debian's packages, read straight from apt's settings. */
#pragma once

#include <glib.h>

typedef struct {
    /* HTTP or HTTPS addresses with no final slash.  They keep any user name and
     * password that the host's sources have in them. */
    char *debian;
    char *security; /* NULL if the host lists Debian without its security archive */

    char *etc;            /* apt's settings folder, which holds auth.conf */
    GHashTable *settings; /* apt.conf, by lower-case key */
} Mirror;

/* Cannot fail: a host that lists no Debian archive gets Debian's own.  Follows
 * APT_CONFIG as apt does.  Caller owns the result. */
Mirror *mirror_load(void);

/* The proxy that apt's settings name for @url, borrowed from @mirror.  "" means
 * a direct connection; NULL leaves the choice to http_proxy and its kin. */
const char *mirror_proxy(const Mirror *mirror, const char *url);

void mirror_free(Mirror *mirror);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mirror, mirror_free)
