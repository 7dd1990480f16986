/* What an image needs beyond its disk to be a whole system: kernel modules and, perhaps, systemd.
 */
#pragma once

#include "wire/protocol.h"

/* Called once the machine is set up. If the field "init" is "systemd", PID 1 becomes that, and this
 * returns in a child that goes on as the command runner. */
bool init_system_start(WireFields fields);

/* Has systemd stop its services and power off. False if this program is the init. */
bool init_system_shut_down(void);
