/* Makes guest-only folders (share-own.h) behave as ordinary ones, though they are mounts.
 *
 * A seccomp filter that every command inherits hands mkdir, rmdir and rename to a thread of init.
 * Unless the last component could be guest-only, the thread lets the call go on at once. This is
 * for comfort alone: the file server keeps the host's copies safe whatever the guest does. */
#pragma once

#include "wire/protocol.h"

/* Starts the thread and filters the caller. A child that shares the caller's memory must from then
 * on change its IDs by system call, as glibc would apply the change to that thread too. */
bool share_trap_install(void);

/* Takes the globs for last components from the fields "guest-only". */
void share_trap_configure(WireFields fields);
