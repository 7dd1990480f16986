/* The gateway program's line to its supervisor.  Any thread may use it. */
#pragma once

#include <glib.h>
#include <jansson.h>

/* Called on the main thread for each message that is not the reply to a call. */
typedef void (*ControlHandler)(json_t *message);

/* Ends the program when the supervisor goes away. */
void control_start(int fd, ControlHandler handler);

/* Reports an event, and takes over @fields.  Each kind has a rate limit of its own; the next event
 * that passes says in "dropped" how many did not.  @kind must be a literal. */
void control_emit(const char *kind, json_t *fields);

/* Asks the supervisor, and takes over @params.  Not for the main thread.  The caller owns the
 * result.  NULL if there is none within @timeout_ms, or if the peer of @hangup_fd, which may be -1,
 * leaves meanwhile. */
json_t *control_call(const char *method, json_t *params, int hangup_fd, int timeout_ms);
