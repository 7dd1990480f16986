/* Logs the host's paths that the guest changes, for `vmctl review` (share/store.h). */
#pragma once

#include "share/server/place.h"

/* Borrows @store, the share's own folder. NULL with errno on failure. */
Journal *journal_new(int store);
void journal_free(Journal *journal);

void journal_note(const Place *place);
