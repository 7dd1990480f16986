/* The sandboxes of one client: throwaway VMs that end when it removes them, or when this process
 * does. Every function may be called from any thread. The caller owns each Vm that is returned. */
#pragma once

#include "core/snapshot.h"

typedef struct Sandboxes Sandboxes;

typedef struct {
    const char *kind;     /* of the client; with our process ID it makes the VMs' owner */
    json_t *policy;       /* see sandbox-spec.h; NULL for none. It must outlive the sandboxes. */
    guint limit;          /* of sandboxes at once */
    guint snapshot_limit; /* for each sandbox */
    guint pool_size;
    /* Optional. Called from any thread when a sandbox ends unasked. The default main context must
     * run. */
    void (*on_lost)(const char *id, void *data);
    void *data;
} SandboxesConfig;

Sandboxes *sandboxes_new(const SandboxesConfig *config, GError **error);

/* Removes them all, and returns when they are gone. Later calls find none and make none. */
void sandboxes_close(Sandboxes *sandboxes);

/* @request is as in sandbox-spec.h. */
Vm *sandboxes_create(Sandboxes *sandboxes, json_t *request, User *user, GError **error);

/* Fails with VMCTL_ERROR_NOT_FOUND unless @id is one of this client's. */
Vm *sandboxes_open(Sandboxes *sandboxes, const char *id, GError **error);
gboolean sandboxes_remove(Sandboxes *sandboxes, const char *id, GError **error);

/* The copy has the same network and shares, and counts against the limit. */
Vm *sandboxes_fork(Sandboxes *sandboxes, const char *id, User *user, GError **error);

/* As snapshot_save() and snapshot_restore(), within the limit of snapshots. */
json_t *sandboxes_save(Sandboxes *sandboxes, const char *id, const char *name, SnapshotFlags flags,
                       User *user, GError **error);
gboolean sandboxes_restore(Sandboxes *sandboxes, const char *id, const char *name, User *user,
                           GError **error);

/* {id, network, allow, shares, home}, and an array of those, oldest first. */
json_t *sandbox_describe(const Vm *vm);
json_t *sandboxes_list(Sandboxes *sandboxes);

/* Keeps @size VMs ready for @request's machine from now on. Returns, when it is full, how many the
 * pool holds, or -1. */
int sandboxes_keep_ready(Sandboxes *sandboxes, json_t *request, guint size, GError **error);
