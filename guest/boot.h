/* The part of a boot that is the same for every VM, and so is done once, into the template.
 * It reads no disk, mounts no share, and draws no random number that a clone would keep. */
#pragma once

/* Returns the port to the host, or -1 after guest_fail(). */
int boot_prepare(void);
