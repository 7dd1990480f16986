/* From settings to the rules of a share, and from a refusal back to the setting that lifts it. */
#pragma once

#include "core/settings.h"
#include "share/rules.h"

/* The name of the record's share at @guest_path. The caller owns it. */
char *share_policy_name(const char *guest_path);

/* The share.* patterns. Unless @host_path is NULL, also the folders of PATH that lie in that share,
 * and what protected and hidden paths at its top are symbolic links to. The caller owns them. */
ShareRules *share_policy_rules(const Settings *settings, const char *host_path);

/* A line for the user about the file server's "refused" @event. The caller owns it. */
char *share_policy_explain(const json_t *event, const Settings *settings);
