/* Who this VM and its user are. */
#pragma once

#include "wire/protocol.h"

typedef struct {
    uid_t uid;
    gid_t gid;
} GuestUser;

extern GuestUser guest_user;

/* Brings the image's files in line with the fields "hostname", "machine-id", "user", "uid", "gid",
 * "home" and "sudo", and mounts the home folder. Writes nothing that is already right. */
bool identity_apply(WireFields fields);

/* Only the host name and the machine ID, which a fork has its own of. */
bool identity_name_machine(WireFields fields);
