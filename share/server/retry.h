/* After ESTALE the guest's kernel looks a file up and opens it once more, and a second ESTALE
 * reaches the program. The host may replace the file again between those two requests, so that
 * lookup already opens it for reading. Threads are told apart by the guest's own numbers. */
#pragma once

#include "share/server/place.h"

/* @thread was answered with ESTALE. */
void retry_expect(Tree *tree, guint32 thread);

/* @thread is looking up what exists at @place. If that is a retry, returns a descriptor of the file
 * and makes the place's status that file's; otherwise -1. */
int retry_open(guint32 thread, Place *place);

/* Takes ownership of @fd, which retry_open() returned, for @node. */
void retry_hold(guint32 thread, Node *node, int fd);

/* Ends the thread's retry. Returns the handle that was opened for it on @node, if any. */
Handle *retry_finish(guint32 thread, Node *node);
