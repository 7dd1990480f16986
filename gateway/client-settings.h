/* The host's settings for npm, pip and uv, read from their files and variables in the clients' own
 * order. A project's files are left out: the guest can write those.
 * Each is a table of strings, which the caller owns, and which may hold tokens. */
#pragma once

#include <glib.h>

/* Keys as in an .npmrc, with ${VARIABLES} expanded. */
GHashTable *client_settings_npm(void);

/* Keys as in pip.conf's [global] and [install]; lists are separated by white space. */
GHashTable *client_settings_pip(void);

/* Only "index-url" and "extra-index-url", as for pip, and "explicit-index-url". */
GHashTable *client_settings_uv(void);
