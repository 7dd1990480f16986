/* Copying files and folders between the host and a VM, by the rules of 'cp -r'. */
#pragma once

#include "core/vm-find.h"

/* Both start or wake the VM if need be. A relative host path starts at @folder, and a relative
 * guest path where a command typed in @folder would run. @user is told what is left out.
 *
 * No symbolic link in a shared folder is followed on the host, since a guest may have made it. */
gboolean copy_to_guest(Vm *vm, const char *folder, const char *source, const char *destination,
                       gboolean as_root, User *user, GError **error);

/* Leaves out what the host's tools would run unasked, unless that is the very thing named, and
 * all that wire/archive.h does for a stream that it distrusts. */
gboolean copy_from_guest(Vm *vm, const char *folder, const char *source, const char *destination,
                         gboolean as_root, User *user, GError **error);

/* The same from the VM's disks, with no guest running. copy_from_guest() turns to this if the VM
 * cannot start. */
gboolean copy_from_disks(const Vm *vm, const char *folder, const char *source,
                         const char *destination, User *user, GError **error);
