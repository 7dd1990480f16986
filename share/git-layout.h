/* Which repositories a VM's shares hold, and where each stands in the guest.
 *
 * The guest has a git folder of its own for each repository, its mirror, which borrows the host's
 * objects and has a HEAD for each of the host's worktrees. The worktrees that are not shared are
 * there too, so that the guest's git refuses to take a branch from them, as the host's would. */
#pragma once

#include "share/git-repo.h"
#include "share/rules.h"

typedef struct {
    char *host_path;
    char *guest_path;
    gboolean read_only;
    ShareRules *rules; /* those of the settings; git_guard_apply() adds the extra ones */
    ShareRules *extra; /* what the repositories in it call for */
} GitShare;

typedef struct {
    GitRepo *repo;
    char *name;     /* its folder within the mirror: "." or "worktrees/..." */
    char *head_key; /* the name, then "/HEAD" */
    char *guest_path;
    GitShare *share; /* borrowed; NULL if the guest cannot see it */
    char *prefix;    /* its path within the share */
    GString *config; /* see git_tree_settings() */
} GitTree;

typedef struct {
    char *id;
    char *guest_folder;
    GPtrArray *trees; /* of GitTree */
    GitTree *first;   /* a shared one, in which commands about the whole repository run */
} GitMirror;

typedef struct {
    char *guest_store; /* the guest's folder of mirrors; NULL if it gets none, only the rules */
    GPtrArray *shares; /* of GitShare */
    GPtrArray *mirrors;
    GPtrArray *object_dirs; /* of all the mirrors */
} GitLayout;

GitLayout *git_layout_new(const char *guest_store);
GitLayout *git_layout_ref(GitLayout *layout);
void git_layout_unref(GitLayout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitLayout, git_layout_unref)

/* Copies its arguments. */
void git_layout_add_share(GitLayout *layout, const char *host_path, const char *guest_path,
                          gboolean read_only, const ShareRules *rules);

/* NULL if none is at exactly @host_path. */
GitShare *git_layout_find_share(const GitLayout *layout, const char *host_path);

/* Finds the mirrors, once every share is added. Runs no subprocess. */
void git_layout_discover(GitLayout *layout);

/* Whether the host follows what the guest does in it. */
gboolean git_tree_follows(const GitTree *tree);
gboolean git_mirror_follows(const GitMirror *mirror);

/* NULL if @head_key is that of none. */
GitTree *git_mirror_find_tree(const GitMirror *mirror, const char *head_key);

/* @path, which is relative to the worktree, as the share's rules know it. */
char *git_tree_share_path(const GitTree *tree, const char *path);

typedef struct {
    const char *file;
    const char *key;
    const char *value;
} GitSetting;

/* The host's git config for @tree as GitSettings in order of reading, which borrow from @tree. */
GArray *git_tree_settings(GitTree *tree, GError **error);

/* The last value of @key, or NULL. */
const char *git_settings_get(const GArray *settings, const char *key);

/* A path from the config as git reads it: "~/" is the home folder, and @base any other start. */
char *git_settings_path(const char *value, const char *base);

/* Adds to @config the settings that a guest may have, of those whose keys start with @prefix:
 * names, addresses and line endings, but no program and no credential. */
void git_settings_for_guest(const GArray *settings, const char *prefix, GString *config);
