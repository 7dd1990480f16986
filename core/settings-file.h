/* Settings files, in GKeyFile's syntax. */
#pragma once

#include "common/json.h"

#define SETTINGS_FILE_LIMIT ((gsize)1 << 20)

char *settings_file_of_user(void);

/* The file as a layer (see settings.h), every value checked. A missing file is an empty layer. */
json_t *settings_file_read(const char *path, GError **error);

/* Sets one setting, or removes it if @text is NULL, and keeps the file's comments. */
gboolean settings_file_set(const char *path, const char *name, const char *text, GError **error);
