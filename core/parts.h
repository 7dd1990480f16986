/* The supervisor's parts. */
#pragma once

#include "core/supervisor.h"

/* In the order in which their hooks are called. Ends with NULL. */
extern const SupervisorPart *const supervisor_parts[];

extern const SupervisorPart part_identity;
extern const SupervisorPart part_image;
extern const SupervisorPart part_agents;
extern const SupervisorPart part_startup;
extern const SupervisorPart part_network;
extern const SupervisorPart part_git;
extern const SupervisorPart part_packages;
extern const SupervisorPart part_shares;
extern const SupervisorPart part_disk_space;
extern const SupervisorPart part_ports;
extern const SupervisorPart part_secrets;
extern const SupervisorPart part_keys;
extern const SupervisorPart part_git_config;
extern const SupervisorPart part_audit;
extern const SupervisorPart part_idle;
extern const SupervisorPart part_check;

/* Adds the name and address under which the user commits in the VM's repository, as git config. */
void part_git_add_identity(GString *config);

/* What QEMU is joined to. The tap is borrowed; the socket is the caller's. */
int part_network_tap(void);
int part_shares_connect(GError **error);

/* What is refused meanwhile was tried on purpose, and is no news to the user. */
gboolean part_check_is_under_way(void);
