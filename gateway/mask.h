/* Overwriting secrets in a response with as many asterisks, so that its length stays right. */
#pragma once

#include "gateway/http.h"

/* Masks @spellings, an array of strings to which a reference is kept, in the head of @response and
 * in its body as that is read. FALSE if the body has an encoding that cannot be looked into. */
gboolean mask_response(HttpResponse *response, GPtrArray *spellings);
