/* Shows the host's shares at their guest paths. */
#pragma once

#include "wire/protocol.h"

/* Mounts each field "share": its name, "bind" or "overlay", and its guest path, between spaces. */
bool share_mount_all(WireFields fields);
