/* What a project's own files say about its packages. A guest can write these files, so whatever
 * comes from them is checked, and counts only once the user has seen it. */
#pragma once

#include "common/json.h"

/* [{"ecosystem", "name", "version"}] from @paths, or if there are none from the lockfiles in
 * @folder, to which they are also relative. */
json_t *lockfiles_read(const char *const *paths, const char *folder, GError **error);

/* Adds to packages.scripts in @proposal, a layer of settings, the packages that the project in
 * @folder lets pnpm build. */
void project_propose_scripts(const char *folder, json_t *proposal);

/* The text of a plain file, in UTF-8 with Unix line ends. */
char *project_file_read(const char *path, gsize limit, GError **error);
