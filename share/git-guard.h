/* What a repository adds to the rules of the share that holds it. */
#pragma once

#include "share/git-layout.h"

/* Fills in each share's extra rules, and adds them to its rules:
 *  - a .git file in each worktree, which leads to the guest's mirror;
 *  - protection for the files that the host's git runs or reads as config, in nested
 *    repositories too;
 *  - the targets of links at protected and hidden paths;
 *  - the tracked files, which no pattern hides;
 *  - the versions of protected files that the host's own history has, which a guest may check out.
 * The last two are slow to find, so they are kept in @state_folder and brought up to date. If
 * that is NULL the guest cannot write to the host, and no versions are looked for. */
gboolean git_guard_apply(GitLayout *layout, const char *state_folder, GError **error);

/* One entry of git's "--raw -z --no-renames" output, which it borrows from. */
typedef struct {
    guint old_mode, new_mode;
    char old_id[65], new_id[65];
    const char *path;
} GitChange;

#define GIT_MODE_LINK 0120000
#define GIT_MODE_EXECUTABLE 0100755
#define GIT_MODE_SUBMODULE 0160000

/* Steps through @output, from *@offset = 0. */
gboolean git_next_change(const GString *output, gsize *offset, GitChange *change);

/* The value of a SHARE_RULE_APPROVED. The same bytes mean something else as a link's target. */
char *git_version_name(guint mode, const char *id);

/* What the listed commits change, each against all its parents. */
GString *git_list_changes(const GitRepo *repo, const char *const *commits, GError **error);
