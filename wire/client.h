/* Runs one command in a guest, joined to descriptors of the host's. */
#pragma once

#include "common/error.h"
#include "wire/protocol.h"

typedef struct {
    const char *const *argv;
    const char *const *environment; /* NAME=VALUE on top of the VM's own; may be NULL */
    const char *cwd;                /* a guest path; NULL for the guest's root folder */
    gboolean as_root;

    /* vmctl's own business: left out of 'ps' and the audit log, and the supervisor's parts are
     * not told of it. */
    gboolean is_internal;

    /* Returns at once, with the command's number as its output. The supervisor keeps its output. */
    gboolean is_detached;

    /* This process stands in for the command: signals are passed on, and streams that are
     * terminals are terminals in the guest. Output to a terminal is filtered in any case. */
    gboolean is_foreground;

    /* Borrowed, and left in blocking mode. -1 is no input, or output that is dropped. If input and
     * output are one socket, the end of the output shuts down its sending side. */
    int input, output, error;

    /* Once this becomes readable the command is hung up on; -1 for never. */
    int cancel;
    /* A descriptor, each byte from which is a signal to send the command. May be NULL. */
    const int *signal_source;
    gint64 timeout_ms; /* 0 for none */

    /* Lines from the supervisor for the user, already sanitized. May be NULL. */
    void (*on_notice)(const char *line, void *data);
    void *data;
} WireCommand;

#define WIRE_COMMAND_INIT                                                                          \
    {                                                                                              \
        .input = -1, .output = -1, .error = -1, .cancel = -1                                       \
    }

/* Blocks until the command has ended, and returns its status, or -1 if vmctl failed. Fails with
 * VMCTL_ERROR_BUSY, having read no input, if the VM is stopping and did not take the command.
 * @socket_fd is a fresh connection to the supervisor, and is borrowed. SIGPIPE must be ignored. */
int wire_run(int socket_fd, const WireCommand *command, GError **error);
