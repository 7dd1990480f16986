/* Keeps a running VM's malware feeds fresh, in the background. All VMs share the feeds, so
 * whichever first finds one due fetches it. */
#pragma once

#include "core/settings.h"

/* Cheap enough to call often. A feed that was never fetched is left alone unless the VM
 * @is_installing, so that no one pays for it who installs nothing. */
void feeds_refresh(const Settings *settings, gboolean is_installing);

/* The feed_describe() of each. */
json_t *feeds_describe(const Settings *settings);

/* "2h old", or what is wrong. The caller frees it. */
char *feeds_summarize(const json_t *feeds);

/* Whether one of them has no index. */
gboolean feeds_are_incomplete(const json_t *feeds);
