/* A boot set is a kernel with an initrd that holds the guest program, named by the two's content.
 * It belongs to no image, so any root file system boots with it. */
#pragma once

#include "images/base/kernel.h"

typedef struct {
    char *id;
    char *kernel_id;
    char *kernel;  /* uncompressed, for QEMU's PVH entry */
    char *initrd;  /* uncompressed: /init, /dev/console and /modules/NN-name.ko */
    char *modules; /* the folder that belongs at /lib/modules/RELEASE */
} BootSet;

/* The set of a kept kernel and today's guest program. Needs no network. */
BootSet *boot_set_for_kernel(const char *kernel_id, GError **error);

/* The very set that saved memory was running. */
BootSet *boot_set_open(const char *id, GError **error);

void boot_set_free(BootSet *set);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BootSet, boot_set_free)
