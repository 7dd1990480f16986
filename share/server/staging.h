/* Lets a guest's git check out a protected file, if the content is approved (share/rules.h).
 *
 * git deletes the old file and creates the new one. The guest's bytes go to a file in memory, and
 * reach the host when the guest closes it, only if they are an approved version. */
#pragma once

#include "share/server/place.h"

#define STAGING_SIZE_LIMIT ((guint64)8 << 20)

/* Whether the file at @place is one of its approved versions. */
gboolean staging_holds_approved(const Place *place);

/* Whether creating a file at @place must be staged. */
gboolean staging_applies(const Place *place);

/* A handle on a new node that has no name. NULL with errno on failure. */
Handle *staging_begin(const Place *place, mode_t mode);

/* Creates the host's file or refuses. Returns 0 or an errno. */
int staging_publish(Handle *handle);
