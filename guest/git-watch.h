/* Notices when git moves a ref in one of the guest's git folders. The command runner asks just
 * before it reports a command's end, so the host learns of a commit no later than of the exit,
 * and a command that changed nothing costs no round trip. */
#pragma once

#include "wire/protocol.h"

/* Call once the data disk is mounted. */
bool git_watch_start(void);

/* To be polled for reading; negative until the start. */
int git_watch_fd(void);

/* Adds a GIT_SYNC_EVENT if anything changed since the last call. */
void git_watch_report(WireBuffer *to_host);
