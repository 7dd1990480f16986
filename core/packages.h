/* What VMs have fetched from package registries, and what they may fetch. Where @vm may be NULL it
 * stands for every VM, and for the user's own settings. */
#pragma once

#include "core/user.h"
#include "core/vm.h"
#include "wire/client.h"

/* Every file that was fetched, oldest first: [{"vm", "ecosystem", "name", "version", "file",
 * "registry", "fetched", and perhaps "published", "hash", "malware"}]. Times are seconds since the
 * epoch, and "malware" is the advisory that names it by now. @vm may be NULL. So may @package,
 * which keeps only the files of one NAME[@VERSION] or @SCOPE. */
json_t *packages_list(const Vm *vm, const char *package, GError **error);

/* The releases that were lately hidden from the running VM's resolvers, oldest first:
 * [{"ecosystem", "name", "version", "reason", and perhaps "remedy"}]. */
json_t *packages_held(const Vm *vm, GError **error);

/* Waives the minimum age; see package_approval_canonical(). @vm may be NULL. */
gboolean packages_allow(Vm *vm, const char *const *packages, User *user, GError **error);

/* Shows the entries of @lockfiles that are too young, and approves them if the user agrees. With no
 * file named it takes those in @folder. Starts the VM, whose gateway asks the registries. */
gboolean packages_allow_lockfiles(Vm *vm, const char *const *lockfiles, const char *folder,
                                  User *user, GError **error);

/* Approves the install scripts of npm packages. @vm may be NULL. */
gboolean packages_allow_scripts(Vm *vm, const char *const *packages, User *user, GError **error);

/* Runs those that installs have skipped, if the VM is running. @streams gives the output streams
 * and the working folder. */
gboolean packages_run_skipped_scripts(const Vm *vm, const char *const *packages,
                                      const WireCommand *streams, User *user, GError **error);

/* Fetches the malware feeds. Returns {"feeds": [{"feed", "updated", "entries"}], "malware": what
 * packages_list() of every VM now names as that}. @vm, whose feeds are meant, may be NULL. */
json_t *packages_update(const Vm *vm, User *user, GError **error);
