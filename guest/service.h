/* The guest's end of core/guest-service.h: an applet that listens for the guest's programs until
 * its input ends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

/* A listening socket, or -1 with errno set. It waits a moment for a predecessor to let go. */
int service_listen(const void *address, socklen_t length);

/* Tells the host that the service is up, if @failure is 0, or else which errno stopped it. */
void service_announce(int failure);

/* Waits for a client on either listener, of which one may be -1. Exits once the input has ended. */
int service_accept(int listener, int other_listener);
