#include "share/git-repo.h"

#include "common/files.h"
#include "share/git-run.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_LIMIT (1 << 20)
#define NESTING_LIMIT 6 /* of submodules */

void git_repo_free(GitRepo *repo)
{
    if (!repo)
        return;
    g_free(repo->worktree);
    g_free(repo->git_dir);
    g_free(repo->common_dir);
    g_free(repo);
}

GitRepo *git_repo_copy(const GitRepo *repo)
{
    GitRepo *copy = g_new(GitRepo, 1);
    *copy =
        (GitRepo){g_strdup(repo->worktree), g_strdup(repo->git_dir), g_strdup(repo->common_dir)};
    return copy;
}

static gboolean has(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return access(path, F_OK) == 0;
}

/* Drops only the final line ending, because a path may hold newlines and end in a space. */
static char *read_text(const char *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    gsize length;
    char *text = file_read(path, FILE_LIMIT, &length, error);
    while (text && length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
        text[--length] = '\0';
    return text;
}

static GStrv read_lines(const char *folder, const char *name)
{
    g_autofree char *text = read_text(folder, name, NULL);
    return g_strsplit(text ? text : "", "\n", -1);
}

static char *resolve(const char *base, const char *path)
{
    g_autofree char *joined = g_build_filename(g_path_is_absolute(path) ? "/" : base, path, NULL);
    return realpath(joined, NULL);
}

static char *unquote(const char *text)
{
    gsize length = strlen(text);
    gboolean quoted = length > 1 && text[0] == '"' && text[length - 1] == '"';
    g_autofree char *inner = quoted ? g_strndup(text + 1, length - 2) : g_strdup(text);
    return g_strcompress(inner);
}

/* The values of the lines "@key = value" in a file that git wrote, whatever their section. */
static GStrv read_values(const char *folder, const char *name, const char *key)
{
    g_autoptr(GStrvBuilder) values = g_strv_builder_new();
    g_auto(GStrv) lines = read_lines(folder, name);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) sides = g_strsplit(*line, "=", 2);
        if (sides[0] && sides[1] && g_ascii_strcasecmp(g_strstrip(sides[0]), key) == 0) {
            g_autofree char *value = unquote(g_strstrip(sides[1]));
            g_strv_builder_add(values, value);
        }
    }
    return g_strv_builder_end(values);
}

static gboolean is_bare(const GitRepo *repo)
{
    if (!g_str_equal(repo->git_dir, repo->common_dir))
        return FALSE;
    g_auto(GStrv) values = read_values(repo->common_dir, "config", "bare");
    return g_strv_contains((const char *const *)values, "true");
}

static gboolean refuse_bare(const char *folder, GError **error)
{
    return error_set(error, VMCTL_ERROR_INVALID,
                     "%s is a bare repository; run vmctl in one of its worktrees", folder);
}

static char *follow_git_file(const char *folder, GError **error)
{
    g_autofree char *text = read_text(folder, ".git", error);
    if (!text)
        return NULL;
    char *target = g_str_has_prefix(text, "gitdir: ") ? resolve(folder, text + 8) : NULL;
    if (target && has(target, "HEAD"))
        return target;
    free(target);
    error_set(error, VMCTL_ERROR_INVALID,
              "%s/.git leads to no git folder; run 'git worktree repair' in the main checkout",
              folder);
    return NULL;
}

/* Anyone can leave a .git in a folder such as /tmp, and with it a config of their choosing. */
static gboolean is_planted(const char *folder, const struct stat *dot_git)
{
    struct stat status;
    return dot_git->st_uid != getuid() && stat(folder, &status) == 0 && (status.st_mode & S_IWOTH);
}

GitRepo *git_repo_open(const char *folder, GError **error)
{
    g_autofree char *dot_git = g_build_filename(folder, ".git", NULL);
    struct stat status;
    if (stat(dot_git, &status) < 0 || is_planted(folder, &status) ||
        (S_ISDIR(status.st_mode) && !has(dot_git, "HEAD")))
        return NULL;

    g_autoptr(GitRepo) repo = g_new0(GitRepo, 1);
    repo->git_dir =
        S_ISDIR(status.st_mode) ? realpath(dot_git, NULL) : follow_git_file(folder, error);
    if (!repo->git_dir)
        return NULL;
    g_autofree char *common = read_text(repo->git_dir, "commondir", NULL);
    repo->common_dir = common ? resolve(repo->git_dir, common) : g_strdup(repo->git_dir);
    repo->worktree = realpath(folder, NULL);
    if (!repo->common_dir || !repo->worktree) {
        error_errno(error, "cannot find the repository of %s", folder);
        return NULL;
    }
    if (is_bare(repo)) {
        refuse_bare(folder, error);
        return NULL;
    }
    return g_steal_pointer(&repo);
}

static GitRepo *find_nearest(const char *start, GError **error)
{
    g_autofree char *folder = g_strdup(start);
    g_autofree char *bare = NULL;
    for (char *slash = folder + strlen(folder); slash; slash = strrchr(folder, '/')) {
        *slash = '\0';
        g_autoptr(GError) failure = NULL;
        GitRepo *repo = git_repo_open(*folder ? folder : "/", &failure);
        if (failure)
            g_propagate_error(error, g_error_copy(failure));
        if (repo || failure)
            return repo;
        if (!bare && has(folder, "/HEAD") && has(folder, "/objects") && has(folder, "/refs"))
            bare = g_strdup(folder);
    }
    if (bare)
        refuse_bare(bare, error);
    return NULL;
}

GStrv git_repo_submodule_paths(const GitRepo *repo)
{
    return read_values(repo->worktree, ".gitmodules", "path");
}

/* The submodules that the user has set up, which a guest cannot change as it can .gitmodules. */
static GStrv configured_submodules(const GitRepo *repo)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_auto(GStrv) lines = read_lines(repo->common_dir, "config");
    for (char **line = lines; *line; line++) {
        if (!g_str_has_prefix(g_strstrip(*line), "[submodule \"") || !g_str_has_suffix(*line, "]"))
            continue;
        *strrchr(*line, ']') = '\0';
        g_autofree char *name = unquote(strchr(*line, '"'));
        g_strv_builder_add(names, name);
    }
    return g_strv_builder_end(names);
}

static gboolean is_submodule_of(const GitRepo *inner, const GitRepo *outer)
{
    g_autofree char *modules = g_build_filename(outer->git_dir, "modules", NULL);
    if (path_is_within(inner->git_dir, modules))
        return TRUE;
    g_auto(GStrv) names = configured_submodules(outer);
    return g_strv_contains((const char *const *)names,
                           inner->worktree + strlen(outer->worktree) + 1);
}

GitRepo *git_repo_find(const char *folder, GError **error)
{
    g_autofree char *start = realpath(folder, NULL);
    if (!start) {
        error_errno(error, "cannot open the folder %s", folder);
        return NULL;
    }
    GitRepo *repo = find_nearest(start, error);
    while (repo && !g_str_equal(repo->worktree, "/")) {
        g_autofree char *parent = g_path_get_dirname(repo->worktree);
        g_autoptr(GitRepo) outer = find_nearest(parent, NULL);
        if (!outer || !is_submodule_of(repo, outer))
            break;
        git_repo_free(repo);
        repo = g_steal_pointer(&outer);
    }
    return repo;
}

/* @dot_git counts only if it leads back to @git_dir: its folder may have been reused. */
static void add_worktree(GPtrArray *list, const char *git_dir, const char *dot_git)
{
    g_autofree char *folder = g_path_get_dirname(dot_git);
    g_autoptr(GitRepo) repo = git_repo_open(folder, NULL);
    if (repo && g_str_equal(repo->git_dir, git_dir))
        g_ptr_array_add(list, g_steal_pointer(&repo));
}

GPtrArray *git_repo_worktrees(const GitRepo *repo)
{
    GPtrArray *list = g_ptr_array_new_with_free_func((GDestroyNotify)git_repo_free);
    if (g_str_equal(repo->git_dir, repo->common_dir))
        g_ptr_array_add(list, git_repo_copy(repo));
    else
        add_worktree(list, repo->common_dir, repo->common_dir);

    g_autofree char *folder = g_build_filename(repo->common_dir, "worktrees", NULL);
    g_auto(GStrv) names = folder_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *git_dir = g_build_filename(folder, *name, NULL);
        g_autofree char *link = read_text(git_dir, "gitdir", NULL);
        g_autofree char *dot_git = link ? resolve(git_dir, link) : NULL;
        if (g_str_equal(git_dir, repo->git_dir))
            g_ptr_array_add(list, git_repo_copy(repo));
        else if (dot_git)
            add_worktree(list, git_dir, dot_git);
    }
    return list;
}

static void add_submodule(GPtrArray *list, GHashTable *seen, const GitRepo *outer, const char *base,
                          const char *path)
{
    char *folder = resolve(base, path);
    if (!folder || !g_hash_table_add(seen, folder) || g_str_equal(folder, outer->worktree) ||
        !path_is_within(folder, outer->worktree))
        return;
    g_autoptr(GitRepo) inner = git_repo_open(folder, NULL);
    if (inner && is_submodule_of(inner, outer))
        g_ptr_array_add(list, g_steal_pointer(&inner));
}

static void add_submodules(GPtrArray *list, const GitRepo *repo)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);
    g_auto(GStrv) names = configured_submodules(repo);
    for (char **name = names; *name; name++) {
        g_autofree char *git_dir = g_build_filename(repo->git_dir, "modules", *name, NULL);
        g_auto(GStrv) places = read_values(git_dir, "config", "worktree");
        add_submodule(list, seen, repo, places[0] ? git_dir : repo->worktree,
                      places[0] ? places[0] : *name);
    }
    g_auto(GStrv) paths = git_repo_submodule_paths(repo);
    for (char **path = paths; *path; path++)
        add_submodule(list, seen, repo, repo->worktree, *path);
}

GPtrArray *git_repo_submodules(const GitRepo *repo)
{
    GPtrArray *list = g_ptr_array_new_with_free_func((GDestroyNotify)git_repo_free);
    add_submodules(list, repo);
    for (guint depth = 1, i = 0; depth < NESTING_LIMIT; depth++) {
        for (guint end = list->len; i < end; i++)
            add_submodules(list, list->pdata[i]);
    }
    return list;
}

static void add_object_dir(GPtrArray *list, const char *base, const char *path)
{
    char *folder = resolve(base, path);
    if (folder && !g_ptr_array_find_with_equal_func(list, folder, g_str_equal, NULL))
        g_ptr_array_add(list, folder);
    else
        free(folder);
}

GStrv git_repo_object_dirs(const GitRepo *repo)
{
    GPtrArray *list = g_ptr_array_new();
    add_object_dir(list, repo->common_dir, "objects");
    for (guint i = 0; i < list->len; i++) {
        g_auto(GStrv) lines = read_lines(list->pdata[i], "info/alternates");
        for (char **line = lines; *line; line++) {
            g_autofree char *path = **line == '"' ? unquote(*line) : g_strdup(*line);
            g_autofree char *packs = g_build_filename(path, "pack", NULL);
            g_autofree char *real_packs = resolve(list->pdata[i], packs);
            /* These folders get shared, so one that holds no objects is left out. */
            if (**line && **line != '#' && real_packs)
                add_object_dir(list, list->pdata[i], path);
        }
    }
    g_ptr_array_add(list, NULL);
    return (GStrv)g_ptr_array_free(list, FALSE);
}

char *git_repo_head(const GitRepo *repo, GError **error)
{
    g_autofree char *text = read_text(repo->git_dir, "HEAD", error);
    if (!text)
        return NULL;
    /* A repository that keeps its refs in a reftable has this placeholder. */
    if (g_str_equal(text, "ref: refs/heads/.invalid")) {
        char *name = git_ask(repo, GIT_ARGS("symbolic-ref", "-q", "HEAD"), NULL);
        return name ? name : git_ask(repo, GIT_ARGS("rev-parse", "HEAD"), error);
    }
    return g_strdup(g_str_has_prefix(text, "ref: ") ? text + 5 : text);
}

char *git_repo_branch(const GitRepo *repo)
{
    g_autofree char *head = git_repo_head(repo, NULL);
    return head && g_str_has_prefix(head, "refs/heads/") ? g_strdup(head + 11) : NULL;
}
