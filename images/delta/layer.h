/* Immutable qcow2 layers. Each is a folder, layers/ID, that one rename publishes. It lies as deep
 * as a VM's folder, so a top's relative backing name stays right when the top becomes a layer.
 *
 * A layer that nothing refers to may be collected. So hold layers_hold() from before asking for a
 * layer's ID until the record that names it is saved. */
#pragma once

#include "common/json.h"
#include "images/workshop.h"

/* Keeps layers_collect() away until the returned descriptor is closed. Holds may overlap. */
int layers_hold(GError **error);

/* Where the layer's qcow2 file is. The caller owns the path. */
char *layer_path(const char *id);

/* The layer's record: "parent", "virtual_size", "created" and "details". */
json_t *layer_load(const char *id, GError **error);

/* The paths of the layer and of those under it, topmost first, from vmctl's own records and never
 * from a qcow2 header. Refuses a layer that has been altered. */
GStrv layer_chain(const char *id, GError **error);

/* The same chain as IDs, unchecked. */
GStrv layer_lineage(const char *id, GError **error);

/* Makes a bottom layer of the raw disk "disk.raw" in @workshop and returns its ID, which is @name
 * or, if that is NULL, its hash. Borrows @details, which may be NULL. */
char *layer_seal_raw(Workshop *workshop, const char *name, json_t *details, GError **error);

/* Make a layer over @parent of the top at @top_path, which nothing may write any more, and return
 * its ID. The top is linked, not moved: record the ID, then disk_create() a new top in its place.
 * disk_recover() mends a kill between those steps.
 *
 * layer_seal() reads the whole top to name it by its content. layer_adopt() takes no time; its
 * layer has a random ID, and only a change of its size is noticed. */
char *layer_seal(const char *top_path, const char *parent, json_t *details, GError **error);
char *layer_adopt(const char *top_path, const char *parent, GError **error);

/* Adds the IDs that are in use to the set @ids, which frees its keys with g_free(). */
typedef gboolean (*LayerUsers)(GHashTable *ids, gpointer data, GError **error);

/* Deletes the layers that are not in use or under one that is, and adds their size to @freed.
 * @users is asked once nobody holds layers_hold(); unless @wait, a hold is VMCTL_ERROR_BUSY. */
gboolean layers_collect(LayerUsers users, gpointer data, gboolean wait, guint64 *freed,
                        GError **error);
