/* Tells the supervisor how the guard would judge some releases, as for a lockfile, without any
 * guest taking part. */
#pragma once

#include <jansson.h>

/* Returns at once. @survey is {"id", "packages": [{"ecosystem", "name", "version"}]}.
 * The call "package-survey" brings it back with members
 * added to each package: "verdict" ("pass", "young", "undated", "malware" or "unknown"), and
 * perhaps "published" and "reason". */
void packages_survey_start(const json_t *survey);
