/* What vmctl adds to jansson: byte strings, members with defaults, and versioned files. */
#pragma once

#include "common/error.h"

#include <jansson.h>

/* Paths and arguments need not be UTF-8. One that is becomes a string, any other
 * {"base64": "..."}, and NULL becomes null. */
json_t *json_bytes(const char *bytes);
json_t *json_bytes_array(const char *const *list);

/* The caller owns the results. The first is NULL if @value is not of json_bytes()'s making. */
char *json_dup_bytes(const json_t *value);
GStrv json_dup_bytes_array(const json_t *array);

/* A member of @object; NULL, 0 or FALSE if there is none of that type. @object may be NULL. */
const char *json_member_string(const json_t *object, const char *key);
char *json_member_dup_bytes(const json_t *object, const char *key);
gint64 json_member_int(const json_t *object, const char *key);
gboolean json_member_bool(const json_t *object, const char *key);

/* Whether an entry of @array equals @wanted. */
gboolean json_array_holds(const json_t *array, const json_t *wanted);

/* A new array of the entries of @list that @other lacks, or NULL if there are none. */
json_t *json_array_without(const json_t *list, const json_t *other);

/* Stored files are objects with a "format" number. Loading refuses one newer than @format. */
json_t *json_file_load(const char *path, int format, GError **error);

/* Sets @object's "format" and replaces the file atomically and durably. Borrows @object. */
gboolean json_file_save(const char *path, json_t *object, int format, GError **error);

/* The same with file_replace_volatile(). */
gboolean json_file_save_volatile(const char *path, json_t *object, int format, GError **error);
