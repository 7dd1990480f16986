/* Sends the host's changes to the guest, a batch at a time (wire/share-replay.h). */
#pragma once

#include "share/server/tree.h"

typedef enum {
    HOST_CREATED = 1 << 0,
    HOST_REMOVED = 1 << 1,
    HOST_MODIFIED = 1 << 2,
    HOST_ATTRIBUTES = 1 << 3,
} HostChange;

Replay *replay_new(Tree *tree);
void replay_free(Replay *replay);

/* Takes ownership of @socket, which leads to the guest's applet. */
void replay_attach(Replay *replay, int socket);

void replay_note(Node *folder, const char *name, HostChange change);

/* For when single changes were lost or are too many: the guest drops what it can, and what it
 * holds on to is compared with the host. */
void replay_everything(Replay *replay);

/* Sends the "synced" event with @id once the guest has caught up with this moment. */
void replay_sync(Replay *replay, gint64 id);
