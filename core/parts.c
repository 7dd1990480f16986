#include "core/parts.h"

const SupervisorPart *const supervisor_parts[] = {
    &part_identity,
    &part_disk_space,
    &part_idle,
    &part_secrets,
    &part_network,
    &part_packages,
    &part_git,
    &part_shares,
    &part_ports,
    &part_keys,
    &part_git_config,
    &part_image,
    &part_agents,
    &part_startup,
    &part_check,
    /* Last, so that what the others report as a command ends is still tied to it. */
    &part_audit,
    NULL,
};
