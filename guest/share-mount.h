/* Shows the host's shares at their guest paths. */
#pragma once

#include "wire/protocol.h"

#define SHARE_MOUNT_FLAGS (MS_NOSUID | MS_NODEV)

bool share_mount_top(void);

/* Makes the fields "share" the shares that are mounted. Each holds a name, "bind", "read-only" or
 * "overlay", and a guest path, between spaces, and comes before those beneath it. Then brings
 * guest-only folders in line with the fields "guest-only" (share-trap.h). */
bool share_mount_all(WireFields fields);
