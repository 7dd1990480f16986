/* Listing folders: the host's entries that the rules show, and the guest's private ones. */
#pragma once

#include "share/server/place.h"

/* Whether the host's folder at @place has entries that only the guest sees. */
gboolean listing_has_private_entries(const Place *place);

void listing_drop_all(Tree *tree);
