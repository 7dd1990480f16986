/* The dashboard. One main loop reads keys and draws; whatever may wait runs in a thread. */
#pragma once

#include "common/error.h"

/* Whether input and output are a terminal that can show it. */
gboolean dashboard_can_open(void);

/* Starts at the VM @name, or if that is NULL at the current folder's. */
gboolean dashboard_run(const char *name, GError **error);
