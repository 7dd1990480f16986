/* Where a repository keeps things, found by reading its files: no subprocess, because finding
 * the repository is on the path of every command. Every path here is canonical. */
#pragma once

#include "common/error.h"

/* One worktree of a repository. */
typedef struct {
    char *worktree;   /* its top folder */
    char *git_dir;    /* its HEAD and index */
    char *common_dir; /* the refs, objects and config that all worktrees share */
} GitRepo;

void git_repo_free(GitRepo *repo);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitRepo, git_repo_free)

GitRepo *git_repo_copy(const GitRepo *repo);

/* The worktree around @folder, or its superproject's if that is a submodule. NULL without an
 * error if there is none. A bare repository's own folder is an error: it must not be shared. */
GitRepo *git_repo_find(const char *folder, GError **error);

/* The worktree whose top is exactly @folder; NULL without an error if it has no .git. */
GitRepo *git_repo_open(const char *folder, GError **error);

/* Every worktree of the repository that is still on disk, the main one first. Owns its GitRepos. */
GPtrArray *git_repo_worktrees(const GitRepo *repo);

/* The paths that .gitmodules names. A guest may have written them. */
GStrv git_repo_submodule_paths(const GitRepo *repo);

/* The submodules checked out in this worktree, at any depth. Owns its GitRepos. */
GPtrArray *git_repo_submodules(const GitRepo *repo);

/* The repository's object folder, then those that it borrows from. */
GStrv git_repo_object_dirs(const GitRepo *repo);

/* The ref that HEAD names ("refs/heads/main"), or a commit ID if it is detached. */
char *git_repo_head(const GitRepo *repo, GError **error);

/* The branch's short name; NULL if HEAD is detached or unreadable. */
char *git_repo_branch(const GitRepo *repo);
