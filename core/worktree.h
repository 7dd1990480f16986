/* The worktrees of a repository, which share its VM. */
#pragma once

#include "core/vm-find.h"

/* Each as {"path", "branch", "shared", "made_by_vmctl"}. The branch is null if HEAD is detached. */
json_t *worktree_list(const VmTarget *target, GError **error);

/* Checks @branch out in a new worktree and shares that. The branch is created at @start, or at
 * HEAD, unless it or a remote's of that name exists. @path and @start may be NULL; by default the
 * worktree is the one that has the branch already, or a new one beside the main one. Returns it as
 * worktree_list() would. */
json_t *worktree_add(const VmTarget *target, const char *branch, const char *path,
                     const char *start, User *user, GError **error);

/* @which is a branch or a path. Takes the worktree from the VM, and deletes it if vmctl made it.
 * Unless @force, one with uncommitted changes is refused. The branch stays. */
gboolean worktree_remove(const VmTarget *target, const char *which, gboolean force, User *user,
                         GError **error);
