/* Tries each thing that vmctl needs of the host. */
#pragma once

#include "common/json.h"

/* An array of {name, result, detail, remedy}. The result is "ok", "warning" if vmctl works but
 * less well, or "failed". The remedy, which may have several lines, is null if there is none. */
json_t *doctor_examine(void);

gboolean doctor_found_failure(const json_t *findings);

/* The AppArmor profile that lets @program use user namespaces. The caller owns it. */
char *doctor_apparmor_profile(const char *program);
