/* What the host and the guest's git-sync applet say to each other.
 *
 * The applet is given one of the guest's git folders. It carries out the orders on its standard
 * input, then reports that folder's state. Both are lines of words between single spaces.
 *
 * A KEY is a ref's full name or WORKTREE/HEAD, where WORKTREE is "." or "worktrees/NAME". A VALUE
 * is an object ID, a ref's full name, or "-" for none.
 *
 *   Orders
 *   generation OLD NEW           first; the rest is skipped unless the folder's generation is OLD
 *   file PATH SIZE               SIZE bytes follow
 *   default PATH SIZE            the same, unless the file exists
 *   index WORKTREE SIZE COMMIT MTIME [TREE]
 *                                the same, if its HEAD is COMMIT; a later move to COMMIT may also
 *                                use it, in place of an index that holds exactly TREE
 *   move KEY OLD NEW             if KEY is still OLD; the indexes that depend on it follow
 *   folder PATH
 *   forget PATH                  removes it, with all that it holds
 *
 *   Report
 *   folder generation VALUE      as it was found
 *   folder stashes COUNT
 *   moved KEY VALUE
 *   stashed WORKTREE -           a move set staged changes aside
 *   ref KEY VALUE                the first line for a KEY counts
 *   busy WORKTREE VALUE          a merge or rebase is under way; VALUE is the branch being rebased
 *   unindexed WORKTREE - */
#pragma once

#include "wire/protocol.h"

#include <string.h>

#define GIT_SYNC_STORE WIRE_GUEST_DATA "/git"
/* The WIRE_EVENT that says that git has moved something in one of those folders. */
#define GIT_SYNC_EVENT "git"

#define GIT_SYNC_NONE "-"

/* The names of the linked worktrees that stand for the host's begin so. */
#define GIT_SYNC_WORKTREE_PREFIX "worktrees/vmctl-"

/* While a git folder holds one of these, its HEAD and index belong to an unfinished command. */
#define GIT_SYNC_BUSY_MARKS                                                                        \
    "rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"

static inline bool git_sync_is_symbolic(const char *value)
{
    return value && strncmp(value, "refs/", 5) == 0;
}

/* What a branch without a commit counts as, in the hash of the object ID @like. */
static inline const char *git_sync_empty_tree(const char *like)
{
    return strlen(like) == 40 ? "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
                              : "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321";
}
