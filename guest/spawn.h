/* Starts the process of one command. */
#pragma once

#include "wire/protocol.h"

typedef struct {
    pid_t pid;
    int terminal;              /* the master of its pseudo-terminal, or -1 */
    int streams[WIRE_STREAMS]; /* our ends, non-blocking; -1 for one that shares another's */
    bool input_is_terminal;
} Spawned;

/* Starts what a WIRE_OPEN frame describes:
 *   arg, env   each argument; each variable, of which the last of a name counts
 *   cwd, umask
 *   root       1 to run as root
 *   merge      1 to give standard error the same pipe as standard output
 *   terminal   a bit for each stream that is to be a terminal
 *   size       as in WIRE_RESIZE
 *   modes      the terminal's flags and control characters, as numbers between spaces
 * Returns false after guest_fail(). A command that cannot run says so itself, and exits. */
bool spawn_command(WireFields fields, Spawned *spawned);

void spawn_resize_terminal(int terminal, uint32_t size);
