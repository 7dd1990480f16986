/* Making and deleting images. Each call also deletes what it has left unused. */
#pragma once

#include "core/vm-find.h"

/* Builds the base image from today's packages, and fetches today's kernel. */
gboolean image_build_base(User *user, GError **error);

/* Builds the image @name in a throwaway VM, under the network settings of @target's VM or else the
 * user's. @source is a Containerfile, a folder that holds one or a flake, or FOLDER#ATTRIBUTE.
 * @builder_image, if not NULL, already has buildah or Nix in it. */
gboolean image_build(const VmTarget *target, const char *name, const char *source,
                     const char *builder_image, User *user, GError **error);

/* @source is as for image_import(). */
gboolean image_build_from_import(const char *name, const char *source, User *user, GError **error);

gboolean image_delete(const char *name, GError **error);
