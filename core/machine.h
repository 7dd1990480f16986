/* One jailed QEMU, and the steps that save and restore it. */
#pragma once

#include "core/guest-port.h"
#include "core/machine-args.h"
#include "qmp/qmp-client.h"

/* What a machine is joined to. All are borrowed. */
typedef struct {
    int memory, tap, share;
    int lock; /* held for as long as QEMU lives, so that no other opens its disks meanwhile */
} MachineFds;

typedef struct {
    GPid pid;
    int memory;
    int console; /* the guest's console and QEMU's own complaints; non-blocking */
    GuestPort *port;
    QmpClient *qmp;
} Machine;

/* Returns with QEMU answering on QMP and the processors stopped. */
Machine *machine_start(const MachineConfig *config, const MachineFds *fds, GError **error);

/* Ends QEMU, by force if it does not go at once. */
void machine_free(Machine *machine);

/* Has the guest flush its disks, remove the virtiofs device (see guest/replug.h) and fall silent,
 * then stops the processors. Nothing more is sent to the guest until machine_continue(). */
gboolean machine_suspend(Machine *machine, GError **error);

/* The state of everything in a suspended machine but the memory. */
GBytes *machine_save(Machine *machine, GError **error);

/* Loads that state into a new machine whose memory is already filled, and continues it. */
gboolean machine_restore(Machine *machine, GBytes *devices, GError **error);

/* Continues a machine that was suspended in this QEMU. Borrows @share, a new connection. */
gboolean machine_continue(Machine *machine, int share, GError **error);

/* Text that differs wherever a saved machine would not run as it did. */
char *machine_saved_state_key(const MachineConfig *config, const char *boot_set_id);

typedef enum {
    MACHINE_WELL,
    MACHINE_FROZEN, /* stopped by a signal */
    MACHINE_DYING,  /* killed, which its sockets show only once its memory has been freed */
} MachineHealth;

MachineHealth machine_health(const Machine *machine);

/* Adds the last things that QEMU and the guest's kernel said to *@error. Returns FALSE. */
gboolean machine_explain(Machine *machine, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Machine, machine_free)
