/* What a registry's metadata says about the files of one package, and the gateway's memory of the
 * listings that it has lately seen. A listing is not changed once it is remembered. */
#pragma once

#include "gateway/packages-route.h"

typedef struct {
    const char *version;
    const char *url;  /* absolute; may be NULL */
    const char *hash; /* "sha512-BASE64" or "ALGORITHM:HEX"; NULL if the registry gives none */
    gint64 published; /* seconds since the epoch; 0 if the registry does not say */
} Release;

typedef struct {
    Ecosystem ecosystem;
    char *registry;
    char *name;
    GArray *releases; /* of Release */
    GStringChunk *strings;
    gsize size;
} Listing;

Listing *listing_new(const Source *source);
void listing_unref(Listing *listing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Listing, listing_unref)

/* Copies @release. Fails if the listing has grown beyond reason. */
gboolean listing_add(Listing *listing, const Release *release, GError **error);

/* The release that a download of the decoded @path from @host would be, borrowed, or NULL. */
const Release *listing_find(const Listing *listing, const char *host, const char *path);

/* The oldest are forgotten to make room. The caller owns a reference to what is recalled. */
void listing_remember(const Source *source, Listing *listing);
Listing *listing_recall(const Source *source);
