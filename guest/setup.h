/* Turns a restored template into one particular VM, and ends it. */
#pragma once

#include "wire/protocol.h"

/* Steps the clock to the field "time", in microseconds, if it is well off. */
void setup_clock(WireFields fields);

/* Makes the random generator forget the state that clones share. */
bool setup_reseed(const char *seed);

/* After disks_begin_mounting(). Reseeds the random generator from the field "seed", enters the
 * disks, mounts the shares, and takes on the VM's identity. */
bool setup_machine(WireFields fields);

/* The same, less what a machine that was saved while in use already has. */
bool setup_woken_machine(WireFields fields);

/* Writes each field "file", which is a path, a newline, and the content. A field
 * "user-file" is the same, but belongs to the user and is written only if it is missing.
 * See also java-trust.h. */
bool setup_files(WireFields fields);

/* Kills what still runs, leaves the disks clean, and powers off. */
void setup_power_off(void);
