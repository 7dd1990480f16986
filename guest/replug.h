/* Takes the virtiofs device out and puts it back without the kernel noticing.
 *
 * QEMU 7.2 cannot save or restore a machine that has a vhost-user-fs device, and a hot plug that
 * the kernel takes part in is slow and loses every open file. So the kernel runs without its
 * hot-plug driver. Before a save we note the device's registers and cut its slot's power, which
 * makes QEMU remove it; after a restore the host adds a new one and we write the registers back.
 * The rings are in guest memory, and the file server carries on where they stand. */
#pragma once

#include <stdbool.h>

/* Each returns false after guest_fail(). */
bool replug_prepare(void);
bool replug_pull(void);
bool replug_push(void);
