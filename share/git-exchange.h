/* Keeps a host's repository and the guest's mirror of it in step.
 *
 * Each branch, tag and HEAD has three values: the host's, the guest's, and the base on which they
 * last agreed. What only the host changed is sent as an order, which the guest carries out if it
 * still has the base. What the guest changed is judged: the host follows, or the change waits for
 * the user. Every move on either side compares before it swaps, under git's own locks, so the
 * user's git commands may run at any moment.
 *
 * The guest's folder carries a generation, which each call renews. If it is not the expected one,
 * after a restored snapshot or a crash, the base is dropped and ancestry alone decides. The host's
 * safety never rests on the base: it is judged against what the host has now.
 *
 * The files of a worktree are shared, so a move changes refs and the index only. Each side has its
 * own index, and what is staged on one stays there. */
#pragma once

#include "share/git-layout.h"

typedef struct {
    const char *vm_id;
    const char *state_folder; /* NULL for a throwaway VM, from which nothing comes back */
    const char *program;      /* the guest program, by its path in the guest */

    /* Runs @argv in the guest as the user, with @input, and writes its output to @output_fd. Fails
     * unless it exits with 0 having written at most @limit bytes. NULL while the VM is stopped. */
    gboolean (*run)(gpointer data, const char *const *argv, const GString *input, int output_fd,
                    guint64 limit, GError **error);

    /* Where the guest sees the host's object folder @path. The caller frees the result. */
    char *(*objects_path)(const char *path);
    gpointer data;
} GitGuest;

/* Runs one exchange, blocking. Unless @guest_changed, the guest is called only if there is
 * something to tell it. Returns {"followed": [{"name", "old", "new"}], "stashed": bool,
 * "retry": bool, "pending": [as git_exchange_pending()]}; "retry" asks for another exchange soon.
 * If the host followed and signs its own commits, "host_signs" is true. */
json_t *git_exchange(const GitGuest *guest, const GitMirror *mirror, gboolean guest_changed,
                     GError **error);

/* The rest work from what the last exchange left, so the VM need not be running. */

/* Returns {"pending": [{"name", "worktree", "state", "reason", "value", "ref"}], "stashes": count,
 * "commits": [those from the guest that are not yet reviewed]}. The state is "waiting" for review,
 * "stranded" in the guest, or "behind" if it is the guest that has not followed. */
json_t *git_exchange_pending(const GitGuest *guest, const GitMirror *mirror, GError **error);

/* Settles the waiting change called @name for the guest's value or for the host's. The losing
 * commit stays reachable. With @expected, fails unless the waiting value starts with that. */
gboolean git_exchange_settle(const GitGuest *guest, const GitMirror *mirror, const char *name,
                             const char *expected, gboolean accept, GError **error);

gboolean git_exchange_mark_reviewed(const GitGuest *guest, const GitMirror *mirror,
                                    const char *const *commits, GError **error);

/* For a VM that is being removed: lets go of the objects that it borrowed, or hands them on to
 * the VMs @heirs, whose disks are copies of its own. What waits stays. */
gboolean git_exchange_release(const GitGuest *guest, const GitMirror *mirror,
                              const char *const *heirs, GError **error);
