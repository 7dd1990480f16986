/* The user's terminal, while a guest's command has it.
 *
 * If both input and output are the terminal, and we are in its foreground, it is put in raw mode
 * and the guest's terminal does the editing. Otherwise others share it, as in a pipeline, so its
 * modes are left alone and the guest's terminal is only a plain channel. */
#pragma once

#include "wire/streams.h"

#include <termios.h>

typedef struct {
    int fd; /* -1 if no stream is a terminal */
    unsigned streams;
    gboolean is_exclusive;
    gboolean is_raw;
    struct termios modes;
} WireTerminal;

void wire_terminal_init(WireTerminal *terminal, const int fds[WIRE_STREAMS]);

/* Adds the WIRE_OPEN fields that make the guest's terminal like this one. */
void wire_terminal_describe(const WireTerminal *terminal, WireBuffer *fields);
guint32 wire_terminal_size(const WireTerminal *terminal);

/* Whether reading now would take no keys from a pager, and would not stop a background job. */
gboolean wire_terminal_may_read(const WireTerminal *terminal);

void wire_terminal_take(WireTerminal *terminal);
void wire_terminal_release(WireTerminal *terminal);

/* Undoes the modes that the guest switched on, and swallows what the terminal still answers to
 * the guest's questions, which the user's shell would otherwise read as typed. */
void wire_terminal_tidy(WireOutput *output);
