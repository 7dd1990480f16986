/* Images from other people's formats. Nothing in one is run, or unpacked, on the host. */
#pragma once

#include "common/progress.h"
#include "images/base/image.h"

/* @source is an OCI layout or archive or a Docker archive, with ":TAG" added if it holds several
 * images; a root tarball; or a registry's reference. @label, if not NULL, is recorded in its
 * place. */
Image *image_import(const char *name, const char *source, const char *label, Progress *progress,
                    GError **error);
