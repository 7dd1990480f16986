/* The half of part-shares.c that listens to the file server: refusals, and the host's changes on
 * their way to the guest. */
#pragma once

#include "core/shares.h"

/* Borrows @started until share_events_stop(). */
void share_events_start(FileServer *started);
void share_events_stop(void);

/* A FileServerEventFunc whose data is the supervisor. */
void share_events_handle(json_t *event, void *supervisor);

void share_events_guest_ready(Supervisor *supervisor);
void share_events_command_started(Supervisor *supervisor, Command *command);
