/* The guard on package registries. */
#pragma once

#include "gateway/exchange.h"

/* Answers the guest's @request to a host and port that the configuration lists under "registries",
 * once the VM's rules have permitted it.  May change @request.  Never NULL. */
HttpResponse *packages_guard_serve(Exchange *exchange, HttpRequest *request);
