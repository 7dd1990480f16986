/* The one way in which vmctl runs the host's git. Whatever the repository's config and attributes
 * say, it runs no hook, filter, monitor, external diff, pager or transport, and it is bounded in
 * time, memory and output, because a guest may have made the objects that it reads. */
#pragma once

#include "share/git-repo.h"

#define GIT_ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Every member may be left out. */
typedef struct {
    const char *const *environment; /* NAME=VALUE */
    const char *const *settings;    /* section.key=value */
    const char *input;              /* standard input as text, */
    const char *input_path;         /* or as a file */
} GitOptions;

/* @arguments start with the subcommand, which runs at the top of the worktree. Returns standard
 * output, owned by the caller, or NULL unless git exits with 0. @options may be NULL. */
GString *git_run(const GitRepo *repo, const char *const *arguments, const GitOptions *options,
                 GError **error);

/* The same, where the output does not matter. */
gboolean git_do(const GitRepo *repo, const char *const *arguments, const GitOptions *options,
                GError **error);

/* The output without its final newline. */
char *git_ask(const GitRepo *repo, const char *const *arguments, GError **error);

/* The output's lines. @input may be NULL. */
GStrv git_lines(const GitRepo *repo, const char *const *arguments, const char *input,
                GError **error);

/* Steps through the NUL-terminated fields of @output, from *@offset = 0. NULL at the end. */
const char *git_next_field(const GString *output, gsize *offset);
