/* The parameters of a method or a tool. One table checks them and describes them to clients. */
#pragma once

#include "common/json.h"

typedef enum {
    PARAM_TEXT,
    PARAM_NAME, /* text or json_bytes(): a path, an argument */
    PARAM_NAMES,
    PARAM_DATA, /* as rpc_data() */
    PARAM_BOOL,
    PARAM_COUNT,
    PARAM_SECONDS,
    PARAM_VARIABLES,
    PARAM_OBJECTS,
} ParamType;

typedef struct Param Param;

struct Param {
    const char *name;
    ParamType type;
    gboolean is_required;
    const char *summary;
    const Param *members; /* of each of PARAM_OBJECTS */
};

/* A table ends with a row whose name is NULL; a NULL table is an empty one. Nulls are taken out of
 * @params, so that they mean the same as a member left out. */
gboolean params_check(const Param *table, json_t *params, GError **error);

/* The table as a JSON Schema. */
json_t *params_schema(const Param *table);

/* Any bytes: a string if they are UTF-8 without a NUL, and otherwise {"base64": "..."}. */
json_t *rpc_data(const void *bytes, gsize length);

/* NULL if @value is NULL. It has passed params_check(). */
GBytes *rpc_data_bytes(const json_t *value);
