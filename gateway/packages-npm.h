/* Reads an npm packument, and writes it again without the versions that a VM may not have. */
#pragma once

#include "gateway/packages-judge.h"
#include "gateway/packages-scratch.h"

#define NPM_ABBREVIATED_TYPE "application/vnd.npm.install-v1+json"

typedef struct Packument Packument;

/* Adds the versions to @listing, and gives it the name that the document has. Borrows both. */
Packument *packument_read(Scratch *document, Listing *listing, GError **error);
void packument_free(Packument *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Packument, packument_free)

/* Hides the versions that do not pass. It must come before what follows. */
void packument_filter(Packument *self, const Judge *judge);

/* Only the full form has dates, so the registry is always asked for that, and the @abbreviated
 * form that clients prefer is made here. */
void packument_write(const Packument *self, gboolean abbreviated, Scratch *output);

/* The release of that number, hidden or not, or the one that a tag now names. May be NULL. */
const Release *packument_find(const Packument *self, const char *version_or_tag);
void packument_write_version(const Packument *self, const Release *release, Scratch *output);
