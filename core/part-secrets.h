/* What other parts may ask of the secrets' part, if they are listed after it. */
#pragma once

#include "common/json.h"

/* As secrets_load() gave them at the last reload, so each has its "placeholder". Borrowed. */
json_t *part_secrets_stored(void);
