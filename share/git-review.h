/* What a guest has changed in a share, with what the host might run picked out. */
#pragma once

#include "share/git-layout.h"

typedef struct GitReview GitReview;

/* Borrows @share, and @layout, which holds it. */
GitReview *git_review_new(const GitLayout *layout, const GitShare *share);
void git_review_free(GitReview *review);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitReview, git_review_free)

/* A path in the share that the guest wrote to. A folder stands for all that it holds. */
void git_review_add_path(GitReview *review, const char *path);

/* Adds the files that the commits @ids change, and returns each as {"id", "subject"}, oldest
 * first. Those that are gone from the repository are left out. */
json_t *git_review_add_commits(GitReview *review, const GitTree *tree, const char *const *ids,
                               GError **error);

/* Each file as {"path", "change", "risk", "details"}, the risky first. The change is "changed",
 * "deleted", or "committed" if the worktree does not have it. The risk is null or says why the
 * host might run it, and the details are lines of text, not yet sanitized. */
json_t *git_review_files(GitReview *review);

/* Whether files were left out, because there were too many. */
gboolean git_review_is_cut_short(const GitReview *review);
