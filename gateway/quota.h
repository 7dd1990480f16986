/* What has been used of each rule's limits. It is kept in a mapped file, so that neither a restart
 * of the gateway nor one of the VM renews an allowance. Thread-safe. */
#pragma once

#include "common/error.h"
#include "gateway/rule.h"

gboolean quota_open(int fd, GError **error);

/* Counts @amount against @limit, one of @rule's. FALSE if any stretch of the limit's length would
 * then hold too much; what was left is used up in that case. An @amount of 0 asks if any is left.
 */
gboolean quota_take(const Rule *rule, const RuleLimit *limit, guint64 amount);
