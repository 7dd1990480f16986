/* .env files, in the syntax that the dotenv libraries, Compose and shells have in common. */
#pragma once

#include "common/error.h"

typedef struct {
    char *key;
    char *written; /* the value as it stands in the file, with its quotes */
    char *value;   /* what it means; NULL if that depends on which program reads it */
    int line;
} EnvEntry;

/* An array that owns its EnvEntry. Of two with one key, the later counts. No error message holds
 * any of the file's text. */
GPtrArray *env_file_read(const char *path, GError **error);
GPtrArray *env_file_parse(const char *text, gsize length, GError **error);

/* @value as it must be written to mean itself. */
char *env_file_quote(const char *value);
