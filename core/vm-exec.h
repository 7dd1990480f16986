/* Running commands, and the commands that are running. */
#pragma once

#include "core/vm-find.h"
#include "wire/client.h"

/* Each returns the command's status, or -1 if vmctl failed. The supervisor's notices go to @user
 * unless the command has an on_notice of its own. */

/* Starts or wakes the VM if need be. */
int vm_exec(Vm *vm, const WireCommand *command, User *user, GError **error);

/* Fails with VMCTL_ERROR_CLOSED if the VM is not running. */
int vm_exec_if_running(const Vm *vm, const WireCommand *command, User *user, GError **error);

/* In a new throwaway VM, from the target's folder. @image may be NULL. */
int vm_run_throwaway(const VmTarget *target, const char *image, const WireCommand *command,
                     User *user, GError **error);

/* An array of {id, command, cwd, root, detached, started}; empty if the VM is not running. */
json_t *vm_commands(const Vm *vm, GError **error);

/* Takes what vm_signal_command() does. 0 if it is no signal. */
int signal_from_name(const char *name, GError **error);

/* @signal_name is like "TERM", "sigint" or "9". It goes to the command's process group. */
gboolean vm_signal_command(const Vm *vm, const char *id, const char *signal_name, GError **error);
