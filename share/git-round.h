/* One exchange with one mirror, as the files that carry it out share it. */
#pragma once

#include "share/git-exchange.h"
#include "share/git-state.h"

typedef struct {
    const GitGuest *guest;
    const GitMirror *mirror;
    const GitRepo *repo;
    GitState *state;
    char *private_prefix;   /* "refs/vmctl/VM/" */
    GitTable *host;         /* kept up to date as the host follows */
    GitTable *private_refs; /* likewise */
    GitReport *report;      /* NULL until the guest has answered */
    gboolean baseless;      /* the guest's folder is not the one that the base describes */
} GitRound;

/* git-orders.c: what the guest is told. */

/* The orders that bring the guest to the host's state; empty if it is there. Notes the files
 * among them as sent. */
GString *git_orders_make(GitRound *round, GError **error);

/* git-receive.c: what the guest sends. */

/* Makes sure that the host has @id and all that it leads to. @near is a commit that the host has,
 * or NULL. Fails with VMCTL_ERROR_REFUSED if the objects are unsound. */
gboolean git_receive(GitRound *round, const char *id, const char *near, GError **error);

/* git-judge.c: what the host makes of it. */

typedef enum {
    GIT_FOLLOW, /* the host takes the guest's value */
    GIT_YIELD,  /* the guest takes the host's */
    GIT_LEAVE,  /* each keeps its own */
    GIT_WAIT,   /* the user decides; the commits are on the host */
    GIT_STRAND, /* the commits cannot cross */
} GitVerdict;

/* For a key that the guest has changed. The last two verdicts set @reason. */
GitVerdict git_judge(GitRound *round, const char *key, GError **reason);

/* The commits that @id leads to and no branch, tag or HEAD of the host's does. */
GStrv git_new_commits(GitRound *round, const char *id, GError **error);

/* git-move.c: how the host's repository changes. */

/* Sets @key to @value, or deletes it, with the index of the worktree that stands on it. Fails
 * with VMCTL_ERROR_BUSY if trying again may help. Unless @forced, no hidden file gets tracked. */
gboolean git_move(GitRound *round, const char *key, const char *value, gboolean forced,
                  GError **error);

/* Finishes or undoes a move that a kill cut short. */
void git_move_recover(GitRound *round);

/* Copies a worktree's index, if it has one, with its time stamp. */
gboolean git_copy_index(const GitRepo *repo, const char *path, GError **error);

/* git-keep.c: the refs under refs/vmctl/. */

/* Keeps whatever the guest may borrow from "git gc", and gives each waiting value a ref. */
gboolean git_keep(GitRound *round, GError **error);

char *git_waiting_ref(const char *private_prefix, const char *key);
char *git_private_prefix(const char *vm_id);
