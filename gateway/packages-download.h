/* Judges, records and serves the download of one release. Lockfiles lead straight here, past any
 * filtered metadata, so this is where the rules are enforced. */
#pragma once

#include "gateway/packages-inquiry.h"
#include "gateway/packages-route.h"

/* For ROUTE_FILE and ROUTE_FILE_METADATA. */
HttpResponse *download_serve(const Inquiry *inquiry, const Route *route);
