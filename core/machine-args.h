/* QEMU's command line, made from a description and nothing else. */
#pragma once

#include "common/json.h"

/* Paths in QEMU's jail. A disk's files are MACHINE_DISK_PATH of its name and their depth. */
#define MACHINE_KERNEL_PATH "/vm/kernel"
#define MACHINE_INITRD_PATH "/vm/initrd"
#define MACHINE_DISK_PATH "/vm/%s-%u.qcow2"

/* QEMU's descriptors. */
enum {
    MACHINE_FD_QMP = 3,
    MACHINE_FD_PORT,
    MACHINE_FD_CONSOLE,
    MACHINE_FD_RAM,
    MACHINE_FD_TAP,
    MACHINE_FD_SHARE
};

typedef enum { MACHINE_SYSTEM_DISK, MACHINE_DATA_DISK, MACHINE_DISKS } MachineDisk;

/* "system" and "data": in file names, in records, and as QEMU's device IDs. */
extern const char *const machine_disk_names[MACHINE_DISKS];

typedef struct {
    const char *qemu;
    const char *kernel, *initrd;
    gboolean has_kvm;
    guint cpus;
    guint64 memory;
    guint64 data_disk_size;

    /* Each disk's files, the writable top first. Without any, the machine boots from cold on blank
     * stand-ins; with them, it waits for saved state. */
    GStrv chains[MACHINE_DISKS];
    gboolean is_throwaway; /* flushes are skipped */
    guint tsc_khz;         /* for a cold boot under emulation; 0 to leave it to the guest */
} MachineConfig;

GStrv machine_args(const MachineConfig *config);

/* One file of a chain, as -blockdev and blockdev-add take it. The caller owns it. */
json_t *machine_disk_node(const MachineConfig *config, const char *node, const char *path,
                          gboolean is_layer, const char *backing);

/* The virtiofs device, as -device and device_add take it. The caller owns it. */
json_t *machine_share_device(void);
