/* The running commands: their streams, their credit, their ends. Frames go onto @to_host. */
#pragma once

#include "wire/protocol.h"

#include <poll.h>

void session_receive(WireHeader header, const char *payload, WireBuffer *to_host);

/* For a new supervisor: the sessions in the fields "keep" go on with no input and fresh credit,
 * and the others are hung up on. */
void session_keep_only(WireFields fields);

/* Returns whether @pid was a command. */
bool session_child_changed(pid_t pid, int wait_status, WireBuffer *to_host);

/* Dispatching must directly follow the poll() of what was prepared. */
size_t session_poll_count(void);
void session_poll_prepare(struct pollfd *fds);
void session_poll_dispatch(const struct pollfd *fds, WireBuffer *to_host);

/* Reports the commands that have ended and whose output has all gone out. */
void session_settle(WireBuffer *to_host);
