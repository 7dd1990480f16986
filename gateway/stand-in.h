/* The addresses that DNS gives the guest in place of real ones. A connection to one tells the
 * gateway which name is meant, and no name leaves the host before it is allowed. Thread-safe. */
#pragma once

#include <glib.h>

/* In host byte order. The same name gets the same address in every run, unless two collide. */
guint32 stand_in_for_name(const char *name);

gboolean stand_in_is_one(guint32 address);

/* NULL if @address was not given out. The caller frees the name. */
char *stand_in_dup_name(guint32 address);
