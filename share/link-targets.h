/* Rules for where a guarded path leads on the host. @top is the share. */
#pragma once

#include "share/rules.h"

/* A rule for @path alone, which is absolute, if it lies beneath @top. */
void share_rules_add_within(ShareRules *rules, ShareRuleKind kind, const char *top,
                            const char *path);

/* Rules that protect and hide whatever @links, which are relative to @top, make another name for a
 * path that @rules protect or hide. The caller owns them. */
ShareRules *share_rules_of_link_targets(const ShareRules *rules, const char *top,
                                        const GPtrArray *links);
