/* The base image: Debian with the common toolchains. Hold layers_hold() around these calls and
 * until the image's layer is recorded. */
#pragma once

#include "common/progress.h"
#include "images/base/image.h"

/* As image_open(), but builds BASE_IMAGE if it is missing. */
Image *image_ensure(const char *name, Progress *progress, GError **error);

/* Builds BASE_IMAGE anew from today's packages. */
Image *base_build(Progress *progress, GError **error);
