/* A TCP port of the host's loopback. */
#pragma once

#include "common/error.h"

#define HOST_PORT_FAMILIES 2

/* Listens, without blocking, on 127.0.0.1 and on ::1; the second is -1 on a host without IPv6.
 * Takes both or neither, since "localhost" may mean either. Returns 0 or an errno. */
int host_port_listen(guint16 port, int fds[HOST_PORT_FAMILIES]);

/* Why host_port_listen() gave @failure, naming who has a port that is taken. That reads all of
 * /proc, so it is not for a main loop. The caller owns the text. */
char *host_port_explain(guint16 port, int failure);
