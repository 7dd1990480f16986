/* A member of a JSON object as the front ends show it, or "-" if there is none.
 * The caller owns the results, which are not sanitized. */
#pragma once

#include "common/json.h"

char *format_member_path(const json_t *object, const char *key); /* with ~ for the home folder */
char *format_member_size(const json_t *object, const char *key);
char *format_member_age(const json_t *object, const char *key); /* of seconds since the epoch */
