/* Fetches a package's metadata, for the guest to see filtered or for the guard to date files by. */
#pragma once

#include "gateway/packages-inquiry.h"
#include "gateway/packages-listing.h"

/* For ROUTE_METADATA and ROUTE_VERSION. */
HttpResponse *metadata_serve(const Inquiry *inquiry, const Route *route);

/* Asks the registry, and remembers the result. NULL sets either *@answer, which is the registry's
 * or the gateway's refusal and the caller's to free, or @error if the metadata cannot be read. */
Listing *metadata_list(const Inquiry *inquiry, const Source *source, HttpResponse **answer,
                       GError **error);

/* What the package in @listing is, with its strings borrowed. */
Source listing_source(const Listing *listing);
