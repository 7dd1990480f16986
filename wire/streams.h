/* The host's ends of a command's streams. They may be shared with other processes, so their
 * flags are never changed, and input that the command does not read is left where it was. */
#pragma once

#include "common/error.h"
#include "common/terminal-filter.h"
#include "wire/protocol.h"

typedef struct {
    int fd; /* -1 once ended */
    int original;
    mode_t type;
    gsize credit;
    gsize peeked; /* sent to the guest but still in the pipe */
    gboolean is_flowing;
    guint32 sent, consumed; /* modulo 2^32 */
} WireInput;

void wire_input_init(WireInput *input, int fd);
gboolean wire_input_wants_more(const WireInput *input);

/* Adds a WIRE_DATA or WIRE_END frame to @frames, and returns the bytes of data in it. */
gsize wire_input_read(WireInput *input, WireBuffer *frames);
void wire_input_credit(WireInput *input, gsize bytes);

/* Hands back what was read ahead of the command, as far as the kind of input allows. */
void wire_input_finish(WireInput *input);

typedef struct {
    int fd; /* -1 once nobody reads */
    int reopened;
    mode_t type;
    WireBuffer pending;
    gsize uncredited;
    gboolean has_ended;
    TerminalFilter *filter; /* NULL unless fd is a terminal */
} WireOutput;

void wire_output_init(WireOutput *output, int fd);
void wire_output_clear(WireOutput *output);

/* Writes what the descriptor takes without waiting for a reader, and returns how much of
 * output->pending is gone, or -1 with errno. */
gssize wire_output_write(WireOutput *output);
