/* TCP ports that cross between host and guest. */
#pragma once

#include "wire/protocol.h"

/* port-connect PORT: joins its input and output to the guest's server on that port. */
int applet_port_connect(int argc, char **argv);

/* port-listen PORT HOST-PORT: a service that leads a port of the guest's loopback to the gateway,
 * as a connection to that port of the host. */
int applet_port_listen(int argc, char **argv);

/* Sends the event WIRE_EVENT_LISTENERS, and then WIRE_EVENT_LISTENER for each listening port. */
void ports_report_listeners(WireBuffer *to_host);
