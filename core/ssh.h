/* OpenSSH's way into a VM. Nothing listens: each connection is a command that runs 'sshd -i' in the
 * guest. Both key pairs are the VM's own and are made on the host, so the host key is pinned from
 * the first connection on. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

#define SSH_PROXY_VERB "ssh-proxy"

/* {host, config}: the name to give ssh, and a block for ssh_config that says how to reach it. */
json_t *ssh_describe(Vm *vm, GError **error);

/* Is the ProxyCommand: joins standard input and output to the guest's sshd, starting or waking the
 * VM if need be. Returns sshd's status, or -1. */
int ssh_proxy(Vm *vm, User *user, GError **error);

/* Runs the host's ssh with that block alone, and @arguments after the host's name. What it prints
 * on a terminal is filtered, as for 'exec'. Returns its status, or -1. */
int ssh_run(Vm *vm, const char *const *arguments, GError **error);
