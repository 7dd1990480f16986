/* What an image needs beyond its disk to be a whole system: kernel modules and, perhaps, systemd.
 */
#pragma once

#include "wire/protocol.h"

/* Called at boot, before share_trap_install(). */
bool init_system_prepare(void);

/* Called last in setting the machine up. If the field "init" is "systemd", this does not return:
 * PID 1 becomes systemd, and a child of it takes over as the command runner. */
bool init_system_start(WireFields fields);

/* Has systemd stop its services and power off. False if this program is the init. */
bool init_system_shut_down(void);
