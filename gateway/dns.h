/* The guest's DNS server. It asks nobody: every name has a stand-in address and no other record. */
#pragma once

#include "gateway/stream.h"

#define DNS_MAX_MESSAGE 512

/* Returns the size of the reply, which is 0 if none is due. */
gsize dns_answer(const guint8 *query, gsize length, guint8 reply[DNS_MAX_MESSAGE]);

/* Answers on a UDP socket from the main loop. */
void dns_listen(int fd);

/* Answers over TCP until the client has finished. */
void dns_serve(Stream *stream);
