/* A guest command as a program drives it: with bytes in memory in place of descriptors.
 *
 * Output waits in the guest until it is read, so a command that floods costs the host nothing.
 * One thread may read while another writes or signals. Each @cancel is a descriptor that ends the
 * wait with VMCTL_ERROR_REFUSED once it is readable, or -1. */
#pragma once

#include "core/vm-exec.h"

typedef struct VmProcess VmProcess;

typedef struct {
    int status;
    gboolean timed_out;
    GStrv notices; /* from the supervisor, such as what the gateway blocked */
} ProcessEnd;

/* Takes the argv, environment, cwd, as_root, is_internal, is_detached and timeout_ms of @command.
 * Starts or wakes the VM if need be, unless that is a throwaway. */
VmProcess *vm_process_start(const Vm *vm, const WireCommand *command, GError **error);
VmProcess *vm_process_ref(VmProcess *process);

/* The last one hangs up on a command that is still running. */
void vm_process_unref(VmProcess *process);
void vm_process_hang_up(VmProcess *process);

/* Waits for output, and returns it with its @stream. Once the command has ended and all has been
 * read, it returns empty bytes, and vm_process_end() is valid. */
GBytes *vm_process_read(VmProcess *process, WireStream *stream, int cancel, GError **error);
const ProcessEnd *vm_process_end(const VmProcess *process);

/* Waits until the command has room for @bytes. Fails with VMCTL_ERROR_CLOSED if it has ended. */
gboolean vm_process_write(VmProcess *process, GBytes *bytes, int cancel, GError **error);
void vm_process_end_input(VmProcess *process);
gboolean vm_process_signal(VmProcess *process, const char *signal_name, GError **error);

/* The start and the end of a stream, and how much lay between them. */
typedef struct {
    GString *head, *tail;
    guint64 dropped;
} CapturedStream;

typedef struct {
    gsize head_limit, tail_limit; /* set by the caller, for each stream */
    CapturedStream output, error;
    ProcessEnd end;
} Capture;

/* Runs @command to its end, with @input, which may be NULL. */
gboolean vm_capture(const Vm *vm, const WireCommand *command, GBytes *input, Capture *capture,
                    GError **error);
void capture_clear(Capture *capture);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(VmProcess, vm_process_unref)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Capture, capture_clear)
