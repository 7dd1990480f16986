/* Listens on a port of the host's loopback, and joins each connection to a port of the guest's.
 *
 * A connection is an internal command on the wire, not traffic through the tap. So it reaches a
 * server that is bound to the guest's loopback, and the firewall needs no way in. */
#pragma once

#include "core/ports.h"

typedef struct Publisher Publisher;

/* Returns NULL and an errno in *@failure if the port cannot be had. Needs a main loop. */
Publisher *publisher_new(const Vm *vm, PortPair pair, int *failure);

/* Cuts its connections. */
void publisher_free(Publisher *publisher);

/* Of all publishers. */
int publisher_connection_count(void);
