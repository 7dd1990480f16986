/* From settings to the rules of a share, and from a refusal back to the setting that lifts it. */
#pragma once

#include "core/settings.h"
#include "share/rules.h"

/* The name of the record's share at @guest_path. The caller owns it. */
char *share_policy_name(const char *guest_path);

/* The share.* patterns. Unless @host_path is NULL, also the folders of PATH that lie in that share.
 * The caller owns them. */
ShareRules *share_policy_rules(const Settings *settings, const char *host_path);

/* The same, and what protected and hidden paths are symbolic links to. That reads the whole share,
 * so the supervisor gets them from a thread instead (share/git-guard.h). */
ShareRules *share_policy_rules_with_links(const Settings *settings, const char *host_path);

/* A line for the user about the file server's "refused" @event. The caller owns it. */
char *share_policy_explain(const json_t *event, const Settings *settings);
