#include "core/parts.h"

const SupervisorPart *const supervisor_parts[] = {
    &part_identity, &part_disk_space, &part_network, &part_shares, NULL,
};
