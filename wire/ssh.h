/* The variables in which the guest's sshd applet gets its keys. */
#pragma once

#define WIRE_SSH_PREFIX "VMCTL_SSH_"
#define WIRE_SSH_HOST_KEY WIRE_SSH_PREFIX "HOST_KEY"
#define WIRE_SSH_USER_KEY WIRE_SSH_PREFIX "USER_KEY"
