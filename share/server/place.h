/* A name in a share, resolved for one request: its path, what the rules make of it, and the real
 * folder that holds it. That folder is the host's, or the VM's private one if the rules keep the
 * host's file from the guest. No symbolic link is ever followed, and the server has one thread, so
 * what the guard judges is what the request then changes.
 *
 * Functions that return int return 0 or an errno. */
#pragma once

#include "share/server/tree.h"

#include <limits.h>

typedef struct {
    Export *export;
    Node *parent; /* NULL for the top of the share */
    SharePathClass class;
    int folder;
    const char *name; /* in @folder */
    gboolean exists;
    struct statx status; /* if it exists */
    char path[PATH_MAX];
} Place;

void place_clear(Place *place);

/* Declares a Place that is closed by scope. */
#define PLACE(variable)                                                                            \
    __attribute__((cleanup(place_clear))) Place variable;                                          \
    (variable).folder = -1

static inline gboolean place_is_private(const Place *place)
{
    return share_path_is_private(place->class);
}

/* The mode that an entry gets at @place when the guest asks for @mode, type included. Snapshots
 * must be able to read, and restores to delete, all that is private. */
static inline mode_t place_mode(const Place *place, mode_t mode)
{
    return place_is_private(place) ? mode | (S_ISDIR(mode) ? S_IRWXU : S_IRUSR) : mode;
}

/* Succeeds whether or not something has that name. */
int place_of_name(Place *place, Node *parent, const char *name);

/* Fails with ESTALE unless the node is still where it was last seen. */
int place_of_node(Place *place, Node *node);

/* Must come before creating anything: private folders are made on demand. */
int place_prepare(Place *place);

/* Reads the status again. Fails with ENOENT if there is nothing. */
int place_refresh(Place *place);

/* Opens the regular file or folder that the status describes, never anything else, and never
 * blocks. Returns -1 with errno on failure. */
int place_open(const Place *place, int flags);
