/* The system disk and the data disk. Mounting them is the longest step of a start, so a thread that
 * is already in the template does it, while the runner reads and does the rest of the setup. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* While booting, and before the share's trap, which would slow the thread. */
bool disks_prepare(void);

/* Returns at once. */
void disks_begin_mounting(void);

/* Waits for both, and makes the system disk the root. */
bool disks_enter(void);
bool disks_are_entered(void);

/* The host has made the data disk @bytes large. If this fails the next start tries again. */
void disks_grow_data(uint64_t bytes);

/* Writes out what the disks' caches hold. */
void disks_flush(void);

/* Leaves them clean, for powering off. */
void disks_make_read_only(void);
