/* How the file server tells a guest what the host changed.
 *
 * virtio-fs has no way to invalidate a guest's caches or wake its watchers. So the server sends
 * each change to the share-replay applet, which performs the same operation on the share. The
 * guest's kernel updates its caches and fires inotify as for any operation. The server knows these
 * requests by their group ID and answers them from the host's present state, changing nothing.
 *
 * A step is one of the letters below, a path relative to the top of the file system, and a NUL. */
#pragma once

typedef enum {
    REPLAY_CREATE_FILE = 'f',
    REPLAY_CREATE_FOLDER = 'd',
    REPLAY_CREATE_LINK = 'l',
    REPLAY_REMOVE = 'r',
    REPLAY_MODIFY = 'm',
    REPLAY_ATTRIBUTES = 'a',
    REPLAY_REFRESH = 's',    /* fetch the attributes and wake nobody */
    REPLAY_FORGET_ALL = 'F', /* drop every cached file that is not in use */
    REPLAY_END = 'E',        /* the applet answers with one byte */
} ReplayStep;

#define REPLAY_GID_CREATE 0xfffffe01U
#define REPLAY_GID_REMOVE 0xfffffe02U
#define REPLAY_GID_TOUCH 0xfffffe03U

/* A mkdir from this group succeeds only where a guest-only folder belongs (guest/share-own.h). */
#define SHARE_GID_MOUNT_POINT 0xfffffe04U
