/* What other parts of the supervisor may ask of part-shares.c, from its start hook on.
 * It serves the shares in the VM's record by itself, and follows the record at each reload. */
#pragma once

#include "core/supervisor.h"
#include "share/file-server.h"

/* Serves a share that the record does not list, under its own rules alone, until shares_remove().
 * The guest finds it at /run/vmctl/shares/NAME, and at its guest path unless that is NULL.
 * Adding one that is already served does nothing. */
gboolean shares_add(Supervisor *supervisor, const Share *share, GError **error);
void shares_remove(Supervisor *supervisor, const char *name);

/* Rules for the record's share at @host_path, on top of the settings, in place of any given
 * earlier. They are copied, and may come before the share does. */
gboolean shares_set_extra_rules(Supervisor *supervisor, const char *host_path,
                                const ShareRules *rules, GError **error);

/* The record's shares that are being served, as Share, with all their rules. The caller frees the
 * array only, which is good until the next call to any function here or the next reload. */
GPtrArray *shares_list(Supervisor *supervisor);

/* Calls @on_synced from the main loop once the guest sees all that the host has changed so far, or
 * has had long enough. Never calls it after the part has stopped. */
void shares_sync(Supervisor *supervisor, void (*on_synced)(void *data), void *data);

/* The same, to release one hold on @command. */
void shares_release_when_synced(Supervisor *supervisor, Command *command);
