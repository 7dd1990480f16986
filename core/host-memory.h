/* Whether the host can hold one more VM. A VM's size costs nothing, so only use is counted. */
#pragma once

#include "common/error.h"

/* @saved_bytes is the memory that the VM brings with it. */
gboolean host_memory_admit(guint64 saved_bytes, GError **error);
