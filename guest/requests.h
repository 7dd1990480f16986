/* What the host may ask of the guest besides running commands. */
#pragma once

#include "wire/protocol.h"

/* Does what the field "request" names. Returns false after guest_fail(). */
bool requests_handle(WireFields fields);
