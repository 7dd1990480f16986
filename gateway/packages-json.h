/* Walks a JSON document of any size in constant memory, and tells where each value lies in it, so
 * that what is kept can be copied without being taken apart. */
#pragma once

#include "gateway/packages-scratch.h"

#define JSON_WALK_DEPTH 4

typedef struct {
    guint depth;                       /* 1 for a member of the outermost object */
    const char *keys[JSON_WALK_DEPTH]; /* on the way to it; "" in an array */
    const char *text;                  /* of a string that is not very long; else NULL */
    gboolean is_object;
    goffset after_key; /* a member's colon and value run from here to the end */
    goffset start;     /* of an object or array */
    goffset end;
} JsonPlace;

/* Called when a value has ended, so after the calls for what is in it. Returns FALSE, with @error
 * set, to give up. */
typedef gboolean (*JsonVisitor)(const JsonPlace *place, void *data, GError **error);

/* Visits the values down to @depth. The document must be an object. */
gboolean json_walk(Scratch *document, guint depth, JsonVisitor visit, void *data, GError **error);

/* Appends a comma, unless *@is_first, and @key in quotes. */
void json_write_key(Scratch *output, const char *key, gboolean *is_first);
