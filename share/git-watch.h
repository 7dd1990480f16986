/* Notices when the host's git changes a ref, a HEAD, an index or a setting. Any thread may call. */
#pragma once

#include "share/git-layout.h"

typedef struct GitWatch GitWatch;

GitWatch *git_watch_new(GError **error);

/* To be polled for reading. Borrowed. */
int git_watch_descriptor(const GitWatch *watch);

/* Watches what @layout has now. Call it before reading any of that, so that nothing is missed.
 * FALSE if the user has run out of inotify watches. */
gboolean git_watch_cover(GitWatch *watch, const GitLayout *layout, GError **error);

/* Whether anything changed since the last call. Never waits. */
gboolean git_watch_changed(GitWatch *watch);
