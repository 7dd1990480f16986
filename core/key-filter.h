/* Decides what a guest's message to the SSH agent may do, and does it. See wire/key-agent.h.
 *
 * The guest can have a commit signed with the one key, and can list and sign with the other.
 * Nothing else reaches the agent, so the guest cannot add, remove or lock keys, or load a module.
 */
#pragma once

#include "common/json.h"

/* @grant has "sign" and "forward", each a public key or ""; "agents", the sockets to try; and
 * "folder", for scratch files. Blocks. Sets *@event, which the caller owns, if the message asked
 * for a signature. */
GByteArray *key_filter_answer(const json_t *grant, const GByteArray *request, json_t **event);
