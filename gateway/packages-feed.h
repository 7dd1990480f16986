/* The malware feeds as the host keeps them. Each has a folder in the package cache, which
 * vmctl-feed fills. A feed is a URL or an absolute path. */
#pragma once

#include "gateway/packages-malware.h"

#define FEED_PROGRAM "gateway/vmctl-feed"

/* Files in a feed's folder. */
#define FEED_INDEX "index"
#define FEED_FAILURE "failure" /* why the last update failed, if it did */

/* The feeds that the text of packages.feed names. */
GStrv feed_list(const char *setting);
gboolean feed_check_setting(const char *text, GError **error);

/* @file's path from the package cache, and its whole path. The caller frees them. */
char *feed_path_in_cache(const char *feed, const char *file);
char *feed_path(const char *feed, const char *file);

/* {"feed", and perhaps "updated", "entries", "failure", "failed"}. The feed has no password. */
json_t *feed_describe(const char *feed);

/* The environment for FEED_PROGRAM, which is told its feed there as that may hold a password. */
GStrv feed_environment(const char *feed);
#define FEED_VARIABLE "VMCTL_FEED_TO_UPDATE"
