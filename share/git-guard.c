#include "share/git-guard.h"

#include "common/files.h"
#include "common/text.h"
#include "share/git-run.h"
#include "share/link-targets.h"
#include "share/tree-survey.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/stat.h>

#define CACHE_FORMAT 1

/* How far back one look at the history goes. */
#define HISTORY_LIMIT "--max-count=1000"

gboolean git_next_change(const GString *output, gsize *offset, GitChange *change)
{
    for (const char *field; (field = git_next_field(output, offset));) {
        g_auto(GStrv) words = g_strsplit(field + strspn(field, "\n"), " ", 5);
        if (g_strv_length(words) != 5 || words[0][0] != ':')
            continue;
        change->old_mode = (guint)g_ascii_strtoull(words[0] + 1, NULL, 8);
        change->new_mode = (guint)g_ascii_strtoull(words[1], NULL, 8);
        g_strlcpy(change->old_id, words[2], sizeof change->old_id);
        g_strlcpy(change->new_id, words[3], sizeof change->new_id);
        return (change->path = git_next_field(output, offset)) != NULL;
    }
    return FALSE;
}

char *git_version_name(guint mode, const char *id)
{
    return g_strconcat(mode == GIT_MODE_LINK ? "link-" : "", id, NULL);
}

GString *git_list_changes(const GitRepo *repo, const char *const *commits, GError **error)
{
    g_autofree char *joined = g_strjoinv("\n", (char **)commits);
    g_autofree char *input = g_strconcat(joined, *joined ? "\n" : "", NULL);
    return git_run(repo,
                   GIT_ARGS("diff-tree", "--stdin", "-r", "-m", "--root", "--raw", "-z",
                            "--no-renames", "--no-commit-id", "--ignore-submodules=none"),
                   &(GitOptions){.input = input}, error);
}

/* Links are followed as far as they exist: a folder that is missing now can be made later. */
static char *resolve_existing_part(const char *path)
{
    g_autofree char *start = g_strdup(path);
    for (char *end = start + strlen(start); end && end > start; end = strrchr(start, '/')) {
        *end = '\0';
        g_autofree char *real = realpath(start, NULL);
        if (real)
            return g_strconcat(real, path + (end - start), NULL);
    }
    return g_strdup(path);
}

/* Covers @path in every share that has it, both as it is written and where it leads. */
static void cover(const GitLayout *layout, ShareRuleKind kind, const char *path)
{
    g_autofree char *real = resolve_existing_part(path);
    const char *const spellings[] = {path, real};
    for (guint i = 0; i < layout->shares->len * 2; i++) {
        GitShare *share = layout->shares->pdata[i / 2];
        const char *spelling = spellings[i % 2];
        if (!path_is_within(spelling, share->host_path) || g_str_equal(spelling, share->host_path))
            continue;
        const char *within = spelling + strlen(share->host_path) + 1;
        g_autofree char *pattern = share_rules_literal(within);
        if (share_rules_classify(share->rules, within) != SHARE_PATH_GIT)
            share_rules_add(share->extra, kind, pattern, NULL);
    }
}

static void protect_hooks(const GitLayout *layout, const GitTree *tree, const char *configured)
{
    static const char *const at_top[] = {"pre-*",      "post-*",     "*-msg", "*-transaction",
                                         "*-checkout", "*-validate", "update"};
    g_autofree char *folder = configured ? git_settings_path(configured, tree->repo->worktree)
                                         : g_build_filename(tree->repo->common_dir, "hooks", NULL);
    /* Protecting the worktree's top would protect everything. */
    for (gsize i = 0; g_str_equal(folder, tree->share->host_path) && i < G_N_ELEMENTS(at_top);
         i++) {
        g_autofree char *pattern = g_strconcat("/", at_top[i], NULL);
        share_rules_add(tree->share->extra, SHARE_RULE_PROTECT, pattern, NULL);
    }
    cover(layout, SHARE_RULE_PROTECT, folder);

    g_auto(GStrv) names = folder_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *hook = g_build_filename(folder, *name, NULL);
        g_autofree char *target = g_file_read_link(hook, NULL);
        g_autofree char *real_folder = target ? realpath(folder, NULL) : NULL;
        if (real_folder) {
            g_autofree char *path = g_canonicalize_filename(target, real_folder);
            cover(layout, SHARE_RULE_PROTECT, path);
        }
    }
}

static void add_git_file(const GitMirror *mirror, const GitTree *tree)
{
    g_autofree char *folder = g_canonicalize_filename(tree->name, mirror->guest_folder);
    g_autofree char *link = g_strconcat("gitdir: ", folder, "\n", NULL);
    share_rules_add(tree->share->extra, SHARE_RULE_GIT_FILE, tree->prefix, link);
}

static gboolean guard_config(const GitLayout *layout, GitTree *tree, GError **error)
{
    /* "git init --separate-git-dir" can put it in the tree under any name. */
    cover(layout, SHARE_RULE_HIDE, tree->repo->common_dir);

    g_autoptr(GArray) settings = git_tree_settings(tree, error);
    if (!settings)
        return FALSE;
    protect_hooks(layout, tree, git_settings_get(settings, "core.hookspath"));
    const char *last_file = "";
    for (guint i = 0; i < settings->len; i++) {
        const GitSetting *setting = &g_array_index(settings, GitSetting, i);
        g_autofree char *file = git_settings_path(setting->file, tree->repo->worktree);
        g_autofree char *folder = g_path_get_dirname(file);
        g_autofree char *named = NULL;
        if (g_str_has_prefix(setting->key, "include") && g_str_has_suffix(setting->key, ".path"))
            named = git_settings_path(setting->value, folder);
        else if (g_str_equal(setting->key, "core.fsmonitor") && strchr(setting->value, '/'))
            named = git_settings_path(setting->value, tree->repo->worktree);
        if (named)
            cover(layout, SHARE_RULE_PROTECT, named);
        if (!g_str_equal(setting->file, last_file))
            cover(layout, SHARE_RULE_PROTECT, file);
        last_file = setting->file;
    }
    return TRUE;
}

static gboolean is_among(const GPtrArray *trees, const char *worktree)
{
    for (guint i = 0; i < trees->len; i++) {
        if (g_str_equal(((GitTree *)trees->pdata[i])->repo->worktree, worktree))
            return TRUE;
    }
    return FALSE;
}

/* The guest gets no mirror of these, but the host's git obeys them like any other. One whose config
 * git cannot read runs nothing. */
static void guard_nested(const GitLayout *layout, GitShare *share, const GPtrArray *folders,
                         const GPtrArray *mirrored)
{
    for (guint i = 0; i < folders->len; i++) {
        g_autofree char *path = g_build_filename(share->host_path, folders->pdata[i], NULL);
        g_autoptr(GitRepo) repo = is_among(mirrored, path) ? NULL : git_repo_open(path, NULL);
        if (!repo)
            continue;
        GitTree tree = {.repo = repo, .share = share};
        /* A read-only share may hold hundreds, and asking git about each would slow commits. */
        if (share->read_only)
            cover(layout, SHARE_RULE_HIDE, repo->common_dir);
        else if (guard_config(layout, &tree, NULL))
            g_string_free(tree.config, TRUE);
    }
}

static void guard_whole_share(const GitLayout *layout, GitShare *share, const GPtrArray *mirrored)
{
    g_auto(TreeSurvey) survey = tree_survey(share->host_path, share->rules);
    guard_nested(layout, share, survey.repositories, mirrored);
    g_autoptr(ShareRules) so_far = share_rules_new();
    share_rules_add_all(so_far, share->rules);
    share_rules_add_all(so_far, share->extra);
    g_autoptr(ShareRules) targets =
        share_rules_of_link_targets(so_far, share->host_path, survey.links);
    share_rules_add_all(share->extra, targets);
}

static char *index_identity(const GitTree *tree)
{
    g_autofree char *path = g_build_filename(tree->repo->git_dir, "index", NULL);
    struct stat status = {0};
    stat(path, &status);
    return g_strdup_printf("%ju %jd.%ld %jd", (uintmax_t)status.st_ino,
                           (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                           (intmax_t)status.st_size);
}

static gboolean update_tracked(const GitTree *tree, json_t *cache, GError **error)
{
    g_autofree char *identity = index_identity(tree);
    if (g_strcmp0(identity, json_member_string(cache, "index")) == 0)
        return TRUE;
    g_autoptr(GString) listed = git_run(tree->repo, GIT_ARGS("ls-files", "-z"), NULL, error);
    if (!listed)
        return FALSE;
    json_t *tracked = json_array();
    gsize offset = 0;
    for (const char *entry; (entry = git_next_field(listed, &offset));) {
        g_autofree char *path = git_tree_share_path(tree, entry);
        SharePathClass class = share_rules_classify(tree->share->rules, path);
        if (class == SHARE_PATH_HIDDEN || class == SHARE_PATH_GUEST_ONLY)
            json_array_append_new(tracked, json_bytes(path));
    }
    json_object_set_new(cache, "tracked", tracked);
    json_object_set_new(cache, "index", json_string(identity));
    return TRUE;
}

static void note_versions(const GitTree *tree, const GString *log, json_t *versions)
{
    GitChange change;
    for (gsize offset = 0; git_next_change(log, &offset, &change);) {
        g_autofree char *path = git_tree_share_path(tree, change.path);
        if (!share_rules_match(tree->share->rules, SHARE_RULE_PROTECT, path))
            continue;
        /* An ID of zeros stands for a version without the file. */
        g_autofree char *escaped = g_strescape(path, NULL);
        for (int i = change.old_mode ? 0 : 1; i < 2; i++) {
            g_autofree char *version = i ? git_version_name(change.new_mode, change.new_id)
                                         : git_version_name(change.old_mode, change.old_id);
            g_autofree char *key = g_strconcat(version, " ", escaped, NULL);
            json_object_set_new(versions, key, json_true());
        }
    }
}

/* Reads the commits that have come since the last look. If git cannot, as in a partial clone, the
 * guest is only refused more. */
static void update_versions(const GitTree *tree, json_t *cache)
{
    g_autofree char *tips =
        git_ask(tree->repo, GIT_ARGS("rev-parse", "--not", "--branches", "--remotes"), NULL);
    const char *seen = json_member_string(cache, "seen");
    if (!tips || g_strcmp0(tips, seen ? seen : "") == 0)
        return;
    g_autofree char *input = g_strconcat(seen ? seen : "", "\n", NULL);
    g_autoptr(GString) log =
        git_run(tree->repo,
                GIT_ARGS("log", HISTORY_LIMIT, "--ignore-missing", "--branches", "--remotes",
                         "--stdin", "--format=", "--raw", "-z", "--root", "--no-abbrev",
                         "--no-renames", "--diff-merges=first-parent"),
                &(GitOptions){.input = input}, NULL);
    if (log)
        note_versions(tree, log, json_object_get(cache, "versions"));
    json_object_set_new(cache, "seen", json_string(tips));
}

static void add_cached_rules(const json_t *cache, ShareRules *rules)
{
    g_auto(GStrv) tracked = json_dup_bytes_array(json_object_get(cache, "tracked"));
    for (char **path = tracked; path && *path; path++)
        share_rules_add(rules, SHARE_RULE_TRACKED, *path, NULL);
    const char *key;
    json_t *unused;
    json_object_foreach (json_object_get(cache, "versions"), key, unused) {
        g_auto(GStrv) words = g_strsplit(key, " ", 2);
        g_autofree char *path = g_strcompress(words[1] ? words[1] : "");
        share_rules_add(rules, SHARE_RULE_APPROVED, path, words[0]);
    }
}

static char *rules_digest(const ShareRules *rules)
{
    json_auto_t *list = share_rules_to_json(rules);
    g_autofree char *text = json_dumps(list, JSON_COMPACT | JSON_ENCODE_ANY);
    return text_short_hash(text, 16);
}

static gboolean guard_content(const GitTree *tree, const char *state_folder, ShareRules *found,
                              GError **error)
{
    g_autofree char *hash = text_short_hash(tree->repo->git_dir, 16);
    g_autofree char *path =
        state_folder ? g_strdup_printf("%s/guard-%s.json", state_folder, hash) : NULL;
    g_autofree char *digest = rules_digest(tree->share->rules);
    json_auto_t *stored = path ? json_file_load(path, CACHE_FORMAT, NULL) : NULL;
    json_auto_t *cache = g_strcmp0(json_member_string(stored, "rules"), digest) == 0
                             ? json_deep_copy(stored)
                             : json_pack("{sss{}}", "rules", digest, "versions");
    if (!update_tracked(tree, cache, error))
        return FALSE;
    if (path && git_tree_follows(tree))
        update_versions(tree, cache);
    add_cached_rules(cache, found);
    if (path && !json_equal(cache, stored)) {
        json_object_set_new(cache, "format", json_integer(CACHE_FORMAT));
        g_autofree char *text = json_dumps(cache, JSON_COMPACT);
        file_replace_volatile(path, text, strlen(text), NULL);
    }
    return TRUE;
}

static void adopt_extra_rules(const GitLayout *layout)
{
    for (guint i = 0; i < layout->shares->len; i++) {
        GitShare *share = layout->shares->pdata[i];
        share_rules_add_all(share->rules, share->extra);
    }
}

gboolean git_guard_apply(GitLayout *layout, const char *state_folder, GError **error)
{
    g_autoptr(GPtrArray) shared = g_ptr_array_new();
    for (guint i = 0; i < layout->mirrors->len; i++) {
        const GitMirror *mirror = layout->mirrors->pdata[i];
        for (guint k = 0; k < mirror->trees->len; k++) {
            GitTree *tree = mirror->trees->pdata[k];
            if (!tree->share)
                continue;
            if (mirror->guest_folder)
                add_git_file(mirror, tree);
            if (!guard_config(layout, tree, error))
                return FALSE;
            g_ptr_array_add(shared, tree);
        }
    }
    for (guint i = 0; i < layout->shares->len; i++)
        guard_whole_share(layout, layout->shares->pdata[i], shared);
    /* The rules so far decide which paths are worth looking for. */
    adopt_extra_rules(layout);
    for (guint i = 0; i < shared->len; i++) {
        const GitTree *tree = shared->pdata[i];
        if (!guard_content(tree, state_folder, tree->share->extra, error))
            return FALSE;
    }
    adopt_extra_rules(layout);
    return TRUE;
}
