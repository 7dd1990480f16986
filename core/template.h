/* The warm start. A template is a machine that has booted as far as every VM's boot is the same,
 * with no disk block read and no share. Every start restores one. It is only a cache: one that is
 * missing, stale or damaged costs a cold boot, and one that cannot be stored is used all the same.
 */
#pragma once

#include "common/progress.h"
#include "core/machine.h"

typedef struct TemplateLoad TemplateLoad;

/* What is needed of the rest of the VM, which comes up while the template loads. */
typedef struct {
    int tap, lock;
    int (*connect_share)(GError **error);
    gboolean (*await_boundary)(void *data, GError **error); /* no guest runs before this */
    void *data;
    Progress *progress;
} TemplateNeeds;

/* Starts filling the guest's memory in the background: from the template or, unless it is NULL,
 * from the memory image at @saved. Borrows @config until the load is freed, and clears its has_kvm
 * if it turns out that KVM does not work. */
TemplateLoad *template_load_begin(MachineConfig *config, const char *boot_set_id,
                                  const char *saved);

/* Returns the machine running, and waiting for its first request. */
Machine *template_load_finish(TemplateLoad *load, const TemplateNeeds *needs, GError **error);
void template_load_free(TemplateLoad *load);

/* Deletes the template, whose guest did not work. */
void template_load_discard(const TemplateLoad *load);

/* Deletes the templates unused for @seconds, and returns their size. */
guint64 templates_collect(gint64 seconds);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TemplateLoad, template_load_free)
