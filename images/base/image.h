/* Images: names for sealed bottom layers. Giving a name to another layer leaves the old one, and
 * the VMs on it, untouched. */
#pragma once

#include "common/json.h"

#define BASE_IMAGE "base"

typedef struct {
    char *name;
    char *layer;
} Image;

gboolean image_check_name(const char *name, GError **error);

/* The same for an image that the user makes, which may not be called BASE_IMAGE. */
gboolean image_check_own_name(const char *name, GError **error);

/* Fails with VMCTL_ERROR_NOT_FOUND if there is none of that name. */
Image *image_open(const char *name, GError **error);
Image *image_save(const char *name, const char *layer, GError **error);
gboolean image_remove(const char *name, GError **error);
GStrv image_names(void);
void image_free(Image *image);

/* What was noted when the image at the bottom of @layer's chain was made: "image" (its name),
 * "source" and, for a container image, "digest", "environment" and "working_folder". "layer" is its
 * ID. */
json_t *image_details(const char *layer, GError **error);

/* Whether the name of the image under @layer has since gone to another. */
gboolean image_is_outdated(const char *layer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Image, image_free)
