/* An applet that is kept listening in the guest; guest/service.h is its other end. Users' commands
 * wait until it has first come up or failed. If it ends, it is started again after a pause. */
#pragma once

#include "core/supervisor.h"

typedef struct GuestService GuestService;

/* @stream, the applet's input and output, is borrowed. It is shut down when the service ends. */
typedef void (*GuestServiceFunc)(Supervisor *supervisor, int stream);

/* Copies @argv. The applet runs as root. @on_ready may be NULL. */
GuestService *guest_service_start(Supervisor *supervisor, const char *const *argv,
                                  GuestServiceFunc on_ready);
void guest_service_free(GuestService *service);

/* 0 while it listens, or else the errno that the guest gave. */
int guest_service_failure(const GuestService *service);
