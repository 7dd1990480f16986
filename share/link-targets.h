/* Rules for where a guarded path leads on the host. @top is the share; paths are absolute. */
#pragma once

#include "share/rules.h"

/* A rule for @path alone, if it lies beneath @top. */
void share_rules_add_within(ShareRules *rules, ShareRuleKind kind, const char *top,
                            const char *path);

/* The same for each place that symbolic links take @start to. */
void share_rules_add_link_targets(ShareRules *rules, ShareRuleKind kind, const char *top,
                                  const char *start);
