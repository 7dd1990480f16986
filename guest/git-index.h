/* The indexes of the git folder that is the current folder. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The "index" order of wire/git-sync.h. */
typedef struct {
    const char *worktree;
    const char *bytes;
    size_t size;
    const char *commit;
    long long written;
    const char *old_tree;
} GitIndex;

/* Puts it in place if the worktree has none, and otherwise keeps a copy for git_index_move(). */
bool git_index_offer(const GitIndex *index);

/* Brings the index from one commit to another, keeping what is staged. Either may be NULL. */
bool git_index_move(const char *worktree, const char *from, const char *to);
