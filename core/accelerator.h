/* What the host's processor offers a guest. */
#pragma once

#include <glib.h>

/* Whether the processor has hardware virtualisation, whatever the user may do with it. */
gboolean accelerator_can_virtualise(void);

/* Whether KVM is worth trying. That the device opens proves nothing: inside some other VMs it does,
 * on a processor with no virtualisation, and guests hang. */
gboolean accelerator_has_kvm(void);

/* Remembers, until the host next boots, that a guest did not boot under KVM. */
void accelerator_give_up_kvm(void);

/* The rate of the time-stamp counter, which an emulated guest shares. Takes 20 ms. */
guint accelerator_measure_tsc_khz(void);

/* Text that differs wherever a machine's saved state would not run as it did. */
char *accelerator_describe_host(gboolean has_kvm);
