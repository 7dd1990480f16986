/* The guest's TCP connections: each is refused, passed through, or opened. */
#pragma once

/* Accepts from the main loop. */
void connection_listen(int fd);
