#include "share/git-review.h"

#include "share/beneath.h"
#include "share/git-guard.h"
#include "share/git-run.h"
#include "share/git-state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_LIMIT 200000
#define MANIFEST_LIMIT (1 << 20)

/* Names that everyday commands run or obey. A pattern ignores case, and matches at any depth. */
static const struct {
    const char *risk;
    const char *patterns;
} known_risks[] = {
    {"package manifest",
     "package.json package.json5 package.yaml pyproject.toml setup.cfg Cargo.toml "
     "Gemfile *.gemspec composer.json go.mod requirements*.txt Pipfile deno.json*"},
    {"chooses what is installed",
     "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock uv.lock "
     "poetry.lock Cargo.lock pnpm-workspace.yaml .npmrc .yarnrc* .yarn .pnpmfile.* "
     "pip.conf uv.toml .cargo .mvn gradle-wrapper.*"},
    {"build script",
     "Makefile* GNUmakefile *.mk CMakeLists.txt *.cmake configure configure.ac *.m4 "
     "meson.build build.rs setup.py *.gyp *.gradle *.gradle.kts pom.xml Rakefile "
     "Justfile Taskfile.y*ml BUILD.bazel *.bzl *.nix Dockerfile* Containerfile "
     "*compose*.y*ml Vagrantfile *.csproj build.zig mix.exs gulpfile.* Gruntfile.*"},
    {"config that tools run",
     "*.config.js *.config.[cm]js *.config.ts *.config.[cm]ts .*rc.js .*rc.[cm]js "
     "conftest.py noxfile.py tox.ini sitecustomize.py *.pth .lintstagedrc*"},
    {"runs in CI", ".github/workflows .github/actions .gitlab-ci.yml .circleci Jenkinsfile"},
    {"instructs coding agents",
     "AGENTS.md CLAUDE.md GEMINI.md .cursorrules copilot-instructions.md"},
    {"changes what git does", ".gitattributes .gitmodules .gitignore .lfsconfig"},
    {"shell script", "*.sh *.bash *.zsh *.fish"},
};

typedef struct {
    const GitTree *tree; /* set if a commit changed it */
    char first_id[65];   /* the blob before the first such commit */
    char last_id[65];
    guint last_mode;
} File;

struct GitReview {
    const GitLayout *layout;
    const GitShare *share;
    int top;
    GHashTable *files; /* from paths in the share */
    GHashTable *tracked;
    ShareRules *risks[G_N_ELEMENTS(known_risks)];
};

GitReview *git_review_new(const GitLayout *layout, const GitShare *share)
{
    GitReview *review = g_new0(GitReview, 1);
    review->layout = layout;
    review->share = share;
    review->top = open(share->host_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    review->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (gsize i = 0; i < G_N_ELEMENTS(known_risks); i++) {
        review->risks[i] = share_rules_new();
        g_auto(GStrv) patterns = g_strsplit(known_risks[i].patterns, " ", -1);
        for (char **pattern = patterns; *pattern; pattern++)
            share_rules_add(review->risks[i], SHARE_RULE_PROTECT, *pattern, NULL);
    }
    return review;
}

void git_review_free(GitReview *review)
{
    fd_clear(&review->top);
    g_hash_table_unref(review->files);
    g_clear_pointer(&review->tracked, g_hash_table_unref);
    for (gsize i = 0; i < G_N_ELEMENTS(known_risks); i++)
        share_rules_free(review->risks[i]);
    g_free(review);
}

gboolean git_review_is_cut_short(const GitReview *review)
{
    return g_hash_table_size(review->files) >= FILE_LIMIT;
}

static File *add_file(GitReview *review, const char *path)
{
    File *file = g_hash_table_lookup(review->files, path);
    if (!file && !git_review_is_cut_short(review))
        g_hash_table_insert(review->files, g_strdup(path), file = g_new0(File, 1));
    return file;
}

void git_review_add_path(GitReview *review, const char *path)
{
    g_autoptr(GPtrArray) queue = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(queue, g_strdup(path));
    for (guint i = 0; i < queue->len; i++) {
        const char *next = queue->pdata[i];
        /* What the host has at these paths is not the guest's work. */
        if (share_path_is_private(share_rules_classify(review->share->rules, next)) && i > 0)
            continue;
        g_autoptr(DIR) listing = beneath_open_listing(review->top, next);
        if (!listing)
            add_file(review, next);
        for (struct dirent *entry;
             listing && queue->len < FILE_LIMIT * 2 && (entry = beneath_next_entry(listing));)
            g_ptr_array_add(queue, g_strconcat(next, *next ? "/" : "", entry->d_name, NULL));
    }
}

json_t *git_review_add_commits(GitReview *review, const GitTree *tree, const char *const *ids,
                               GError **error)
{
    if (!*ids)
        return json_array();
    g_autofree char *input = g_strjoinv("\n", (char **)ids);
    g_auto(GStrv) lines =
        git_lines(tree->repo,
                  GIT_ARGS("rev-list", "--ignore-missing", "--no-walk", "--reverse",
                           "--no-commit-header", "--format=%H %<(200,trunc)%s", "--stdin"),
                  input, error);
    if (!lines)
        return NULL;
    json_auto_t *commits = json_array();
    for (char **line = lines; *line; line++) {
        char *subject = strchrnul(*line, ' ');
        if (*subject)
            *subject++ = '\0';
        json_array_append_new(commits, json_pack("{soso}", "id", json_bytes(*line), "subject",
                                                 json_bytes(g_strchomp(subject))));
    }
    g_autoptr(GString) changes = git_list_changes(tree->repo, (const char *const *)lines, error);
    GitChange change;
    for (gsize offset = 0; changes && git_next_change(changes, &offset, &change);) {
        g_autofree char *path = git_tree_share_path(tree, change.path);
        File *file = add_file(review, path);
        if (!file)
            break;
        if (!file->tree)
            g_strlcpy(file->first_id, change.old_id, sizeof file->first_id);
        file->tree = tree;
        file->last_mode = change.new_mode;
        g_strlcpy(file->last_id, change.new_id, sizeof file->last_id);
    }
    return changes ? json_incref(commits) : NULL;
}

static GPtrArray *trees_of(const GitReview *review)
{
    GPtrArray *trees = g_ptr_array_new();
    for (guint i = 0; i < review->layout->mirrors->len; i++) {
        const GitMirror *mirror = review->layout->mirrors->pdata[i];
        for (guint k = 0; k < mirror->trees->len; k++) {
            if (((GitTree *)mirror->trees->pdata[k])->share == review->share)
                g_ptr_array_add(trees, mirror->trees->pdata[k]);
        }
    }
    return trees;
}

/* From each tracked path to its tree. Empty if there is no repository. */
static GHashTable *tracked_files(GitReview *review)
{
    if (review->tracked)
        return review->tracked;
    review->tracked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) trees = trees_of(review);
    for (guint i = 0; i < trees->len; i++) {
        GitTree *tree = trees->pdata[i];
        g_autoptr(GString) listed = git_run(tree->repo, GIT_ARGS("ls-files", "-z"), NULL, NULL);
        gsize offset = 0;
        for (const char *name; listed && (name = git_next_field(listed, &offset));)
            g_hash_table_insert(review->tracked, git_tree_share_path(tree, name), tree);
    }
    return review->tracked;
}

static char *read_blob(const GitTree *tree, const char *name)
{
    g_autofree char *size = git_ask(tree->repo, GIT_ARGS("cat-file", "-s", name), NULL);
    if (!size || g_ascii_strtoull(size, NULL, 10) > MANIFEST_LIMIT)
        return NULL;
    return git_ask(tree->repo, GIT_ARGS("cat-file", "blob", name), NULL);
}

static char *read_before(GitReview *review, const char *path, const File *file)
{
    if (file->tree)
        return read_blob(file->tree, file->first_id);
    const GitTree *tree = g_hash_table_lookup(tracked_files(review), path);
    if (!tree)
        return NULL;
    g_autofree char *name =
        g_strconcat("HEAD:", path + strlen(tree->prefix) + (*tree->prefix != 0), NULL);
    return read_blob(tree, name);
}

static char *read_on_disk(const GitReview *review, const char *path)
{
    auto_fd fd = beneath_open(review->top, path, O_RDONLY | O_NONBLOCK, 0);
    g_autofree char *by_number = g_strdup_printf("/proc/self/fd/%d", fd);
    return fd >= 0 ? file_read(by_number, MANIFEST_LIMIT, NULL, NULL) : NULL;
}

static json_t *parse_manifest(const char *text)
{
    return text ? json_loads(text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0), 0, NULL)
                : NULL;
}

static void add_new_scripts(const char *before, const char *after, json_t *seen, json_t *details)
{
    json_auto_t *old = parse_manifest(before);
    json_auto_t *new = parse_manifest(after);
    const char *name;
    json_t *script;
    json_object_foreach (json_object_get(new, "scripts"), name, script) {
        if (!json_is_string(script) || json_equal(script, json_object_get(seen, name)) ||
            json_equal(script, json_object_get(json_object_get(old, "scripts"), name)))
            continue;
        json_object_set(seen, name, script);
        json_array_append_new(details, json_sprintf("%s: %s", name, json_string_value(script)));
    }
}

static const char *judge_manifest(GitReview *review, const char *path, const File *file,
                                  json_t *details)
{
    g_autofree char *before = read_before(review, path, file);
    g_autofree char *on_disk = read_on_disk(review, path);
    g_autofree char *committed = file->tree ? read_blob(file->tree, file->last_id) : NULL;
    json_auto_t *seen = json_object();
    add_new_scripts(before, on_disk, seen, details);
    add_new_scripts(before, committed, seen, details);
    return json_array_size(details) ? "package.json scripts" : NULL;
}

/* Both as it is written and as it resolves now, since it may pass through other links. */
static gboolean leads_out(const GitReview *review, const char *path, const char *target)
{
    const char *top = review->share->host_path;
    g_autofree char *link = g_build_filename(top, path, NULL);
    g_autofree char *folder = g_path_get_dirname(link);
    g_autofree char *written = g_canonicalize_filename(target, folder);
    g_autofree char *real = realpath(link, NULL);
    const char *const ends[] = {written, real ? real : written};
    for (gsize i = 0; i < G_N_ELEMENTS(ends); i++) {
        if (!path_is_within(ends[i], top) ||
            (ends[i][strlen(top)] &&
             share_rules_classify(review->share->rules, ends[i] + strlen(top) + 1) !=
                 SHARE_PATH_PLAIN))
            return TRUE;
    }
    return FALSE;
}

static const char *judge(GitReview *review, const char *path, const File *file, int fd, mode_t mode,
                         json_t *details)
{
    char target[PATH_MAX] = "";
    if (S_ISLNK(mode) && readlinkat(fd, "", target, sizeof target - 1) < 0)
        *target = '\0';
    g_autofree char *committed =
        !*target && file->last_mode == GIT_MODE_LINK ? read_blob(file->tree, file->last_id) : NULL;
    const char *link = committed ? committed : target;
    if (*link && leads_out(review, path, link)) {
        json_array_append_new(details, json_bytes(link));
        return "link out of the tree";
    }
    const char *risk = NULL;
    if (g_str_equal(beneath_name(path), "package.json"))
        risk = judge_manifest(review, path, file, details);
    for (gsize i = 0; !risk && i < G_N_ELEMENTS(known_risks); i++) {
        if (share_rules_match(review->risks[i], SHARE_RULE_PROTECT, path))
            risk = known_risks[i].risk;
    }
    if (!risk && share_rules_match(review->share->rules, SHARE_RULE_PROTECT, path))
        risk = "protected";
    if (!risk && file->last_mode == GIT_MODE_SUBMODULE)
        risk = "submodule";
    gboolean executable =
        (S_ISREG(mode) && (mode & 0111)) || file->last_mode == GIT_MODE_EXECUTABLE;
    return risk || !executable ? risk : "executable";
}

json_t *git_review_files(GitReview *review)
{
    json_t *risky = json_array();
    json_auto_t *others = json_array();
    g_auto(GStrv) paths = git_table_keys(review->files, NULL);
    for (char **path = paths; *path; path++) {
        const File *file = g_hash_table_lookup(review->files, *path);
        auto_fd fd = beneath_open(review->top, *path, O_PATH | O_NOFOLLOW, 0);
        struct stat status = {0};
        gboolean exists = fd >= 0 && fstat(fd, &status) == 0;
        /* Most files that are gone and that git never knew were temporary ones. */
        if (!exists && !file->tree && g_hash_table_size(tracked_files(review)) &&
            !g_hash_table_contains(tracked_files(review), *path))
            continue;
        json_t *details = json_array();
        const char *risk = exists || file->last_mode
                               ? judge(review, *path, file, fd, status.st_mode, details)
                               : NULL;
        g_autofree char *full = g_build_filename(review->share->host_path, *path, NULL);
        json_array_append_new(risk ? risky : others,
                              json_pack("{sossss?so}", "path", json_bytes(full), "change",
                                        exists            ? "changed"
                                        : file->last_mode ? "committed"
                                                          : "deleted",
                                        "risk", risk, "details", details));
    }
    json_array_extend(risky, others);
    return risky;
}
