/* A disk is one writable qcow2 top, in its VM's folder, over a chain of layers. */
#pragma once

#include "images/delta/layer.h"

/* Puts an empty top over the layer @layer_id at @top_path, atomically replacing any that is there.
 */
gboolean disk_create(const char *top_path, const char *layer_id, GError **error);

/* Call before using a top whose record names @layer_id. Finishes or undoes a layer_seal() or
 * layer_adopt() that was cut short, or a change of the layer under an empty top. */
gboolean disk_recover(const char *top_path, const char *layer_id, GError **error);

/* Whether the top is still as disk_create() made it. */
gboolean disk_is_blank(const char *top_path, const char *layer_id);

/* The ID of a layer that holds an empty ext4 of @bytes. The caller owns it. */
char *blank_data_layer_ensure(guint64 bytes, GError **error);
