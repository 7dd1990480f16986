#pragma once

#include <glib.h>

/* Holds @mutex to the end of the block. GLib has its own only from 2.80 on. */
#define SCOPED_LOCK(mutex) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(mutex)
