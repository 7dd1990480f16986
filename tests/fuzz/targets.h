/* The fuzz targets: one for each reader of a guest's bytes, a registry's answer or a settings file.
 * Besides surviving its input, a target asserts what its reader promises. */
#pragma once

#include "common/files.h"
#include "common/json.h"

typedef struct {
    const char *name;
    /* Returns whether the reader accepted the input, as it must every seed. */
    gboolean (*run)(const char *bytes, gsize length);
    void (*add_seeds)(GPtrArray *seeds);
} FuzzTarget;

/* Each table ends with a row whose name is NULL. */
extern const FuzzTarget fuzz_file_targets[], fuzz_guest_targets[], fuzz_network_targets[],
    fuzz_package_targets[], fuzz_rpc_targets[], fuzz_share_targets[];

/* NULL past the last. */
const FuzzTarget *fuzz_target_at(guint index);

/* Moves into a new temporary folder, where targets keep their files, and returns its path. */
const char *fuzz_set_up(void);

/* An array of GString, owned by the caller. */
GPtrArray *fuzz_seeds(const FuzzTarget *target);

#define FUZZ_SEED(seeds, literal)                                                                  \
    g_ptr_array_add(seeds, g_string_new_len(literal, sizeof(literal) - 1))

/* Adds JSON that is written with ` for ". */
void fuzz_seed_json(GPtrArray *seeds, const char *text);
json_t *fuzz_json(const char *text);

/* A socket whose peer has sent these bytes and left. */
int fuzz_socket(const char *bytes, gsize length);

/* Makes the folders above @path too. A negative @length is that of a string. */
void fuzz_put_file(const char *path, const char *bytes, gssize length);
void fuzz_assert_file(const char *path, const char *expected);
void fuzz_assert_listing(const char *folder, const char *expected);
