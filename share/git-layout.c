#include "share/git-layout.h"

#include "common/files.h"
#include "common/text.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

#define ID_DIGITS 16

static void share_free(gpointer data)
{
    GitShare *share = data;
    g_free(share->host_path);
    g_free(share->guest_path);
    share_rules_free(share->rules);
    share_rules_free(share->extra);
    g_free(share);
}

static void tree_free(gpointer data)
{
    GitTree *tree = data;
    git_repo_free(tree->repo);
    g_free(tree->name);
    g_free(tree->head_key);
    g_free(tree->guest_path);
    g_free(tree->prefix);
    if (tree->config)
        g_string_free(tree->config, TRUE);
    g_free(tree);
}

static void mirror_free(gpointer data)
{
    GitMirror *mirror = data;
    g_free(mirror->id);
    g_free(mirror->guest_folder);
    g_ptr_array_unref(mirror->trees);
    g_free(mirror);
}

GitLayout *git_layout_new(const char *guest_store)
{
    GitLayout *layout = g_rc_box_new(GitLayout);
    *layout = (GitLayout){g_strdup(guest_store), g_ptr_array_new_with_free_func(share_free),
                          g_ptr_array_new_with_free_func(mirror_free),
                          g_ptr_array_new_with_free_func(g_free)};
    return layout;
}

GitLayout *git_layout_ref(GitLayout *layout)
{
    return g_rc_box_acquire(layout);
}

static void layout_clear(gpointer data)
{
    GitLayout *layout = data;
    g_free(layout->guest_store);
    g_ptr_array_unref(layout->object_dirs);
    g_ptr_array_unref(layout->mirrors);
    g_ptr_array_unref(layout->shares);
}

void git_layout_unref(GitLayout *layout)
{
    g_rc_box_release_full(layout, layout_clear);
}

void git_layout_add_share(GitLayout *layout, const char *host_path, const char *guest_path,
                          gboolean read_only, const ShareRules *rules)
{
    GitShare *share = g_new(GitShare, 1);
    *share = (GitShare){g_strdup(host_path), g_strdup(guest_path), read_only, share_rules_new(),
                        share_rules_new()};
    share_rules_add_all(share->rules, rules);
    g_ptr_array_add(layout->shares, share);
}

static GitShare *innermost_share(const GitLayout *layout, const char *path)
{
    GitShare *found = NULL;
    for (guint i = 0; i < layout->shares->len; i++) {
        GitShare *share = layout->shares->pdata[i];
        if (path_is_within(path, share->host_path) &&
            (!found || path_is_within(share->host_path, found->host_path)))
            found = share;
    }
    return found;
}

GitShare *git_layout_find_share(const GitLayout *layout, const char *host_path)
{
    GitShare *share = innermost_share(layout, host_path);
    return share && g_str_equal(share->host_path, host_path) ? share : NULL;
}

/* Names follow the guest's path, so that a fork, which has another worktree at its parent's
 * path, finds its parent's index under the same name. */
static GitTree *tree_new(const GitLayout *layout, const GitRepo *repo, const char *main_path)
{
    GitTree *tree = g_new0(GitTree, 1);
    tree->repo = git_repo_copy(repo);
    tree->share = innermost_share(layout, repo->worktree);
    const char *below = tree->share ? repo->worktree + strlen(tree->share->host_path) : "";
    tree->prefix = g_strdup(below + (*below == '/'));
    tree->guest_path =
        g_strconcat(tree->share ? tree->share->guest_path : repo->worktree, below, NULL);
    g_autofree char *hash = text_short_hash(tree->guest_path, ID_DIGITS);
    tree->name = g_strcmp0(tree->guest_path, main_path) == 0
                     ? g_strdup(".")
                     : g_strconcat(GIT_SYNC_WORKTREE_PREFIX, hash, NULL);
    tree->head_key = g_strconcat(tree->name, "/HEAD", NULL);
    return tree;
}

/* A fork hides the worktree that it was made from, which keeps its branch all the same. */
static void rename_if_covered(const GitMirror *mirror, GitTree *tree)
{
    for (guint i = 0; !tree->share && i < mirror->trees->len; i++) {
        const GitTree *other = mirror->trees->pdata[i];
        if (!other->share || !g_str_equal(other->name, tree->name))
            continue;
        g_free(tree->name);
        g_free(tree->head_key);
        g_free(tree->guest_path);
        g_autofree char *hash = text_short_hash(tree->repo->git_dir, ID_DIGITS);
        tree->name = g_strconcat(GIT_SYNC_WORKTREE_PREFIX, hash, NULL);
        tree->head_key = g_strconcat(tree->name, "/HEAD", NULL);
        tree->guest_path = g_strconcat("/host", tree->repo->worktree, NULL);
    }
}

static void add_mirror(GitLayout *layout, const GitRepo *repo, GPtrArray *found)
{
    g_autofree char *id = text_short_hash(repo->common_dir, ID_DIGITS);
    for (guint i = 0; i < layout->mirrors->len; i++) {
        if (g_str_equal(((GitMirror *)layout->mirrors->pdata[i])->id, id))
            return;
    }
    GitMirror *mirror = g_new0(GitMirror, 1);
    mirror->guest_folder =
        layout->guest_store ? g_build_filename(layout->guest_store, id, NULL) : NULL;
    mirror->id = g_steal_pointer(&id);
    mirror->trees = g_ptr_array_new_with_free_func(tree_free);
    g_ptr_array_add(layout->mirrors, mirror);

    g_autoptr(GPtrArray) worktrees = git_repo_worktrees(repo);
    const GitRepo *main = worktrees->len ? worktrees->pdata[0] : repo;
    const char *main_path = g_str_equal(main->git_dir, main->common_dir) ? main->worktree : NULL;
    for (guint i = 0; i < worktrees->len; i++) {
        GitTree *tree = tree_new(layout, worktrees->pdata[i], main_path);
        g_ptr_array_add(mirror->trees, tree);
        if (g_str_equal(tree->repo->git_dir, repo->git_dir))
            mirror->first = tree;
        if (tree->share)
            g_ptr_array_extend_and_steal(found, git_repo_submodules(tree->repo));
    }
    for (guint i = 0; i < mirror->trees->len; i++)
        rename_if_covered(mirror, mirror->trees->pdata[i]);
    if (!mirror->first) {
        g_ptr_array_remove(layout->mirrors, mirror);
        return;
    }
    g_auto(GStrv) object_dirs = git_repo_object_dirs(repo);
    for (char **folder = object_dirs; layout->guest_store && *folder; folder++)
        g_ptr_array_add(layout->object_dirs, g_strdup(*folder));
}

void git_layout_discover(GitLayout *layout)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)git_repo_free);
    for (guint i = 0; i < layout->shares->len; i++) {
        GitRepo *repo = git_repo_open(((GitShare *)layout->shares->pdata[i])->host_path, NULL);
        if (repo)
            g_ptr_array_add(found, repo);
    }
    for (guint i = 0; i < found->len; i++)
        add_mirror(layout, found->pdata[i], found);
}

gboolean git_tree_follows(const GitTree *tree)
{
    return tree->share && !tree->share->read_only;
}

gboolean git_mirror_follows(const GitMirror *mirror)
{
    for (guint i = 0; i < mirror->trees->len; i++) {
        if (git_tree_follows(mirror->trees->pdata[i]))
            return TRUE;
    }
    return FALSE;
}

GitTree *git_mirror_find_tree(const GitMirror *mirror, const char *head_key)
{
    for (guint i = 0; i < mirror->trees->len; i++) {
        GitTree *tree = mirror->trees->pdata[i];
        if (g_str_equal(tree->head_key, head_key))
            return tree;
    }
    return NULL;
}

char *git_tree_share_path(const GitTree *tree, const char *path)
{
    return g_strconcat(tree->prefix, *tree->prefix && *path ? "/" : "", path, NULL);
}

/* Leaves each setting as three NUL-terminated fields. A key that stands alone means true. */
static GString *read_config(const GitRepo *repo, GError **error)
{
    g_autoptr(GString) listed =
        git_run(repo, GIT_ARGS("config", "-z", "--list", "--show-origin"), NULL, error);
    if (!listed)
        return NULL;
    GString *config = g_string_new(NULL);
    gsize offset = 0;
    for (const char *origin, *entry;
         (origin = git_next_field(listed, &offset)) && (entry = git_next_field(listed, &offset));) {
        const char *newline = strchrnul(entry, '\n');
        if (g_str_has_prefix(origin, "file:"))
            g_string_append_printf(config, "%s%c%.*s%c%s%c", origin + strlen("file:"), 0,
                                   (int)(newline - entry), entry, 0,
                                   *newline ? newline + 1 : "true", 0);
    }
    return config;
}

GArray *git_tree_settings(GitTree *tree, GError **error)
{
    if (!tree->config && !(tree->config = read_config(tree->repo, error)))
        return NULL;
    GArray *settings = g_array_new(FALSE, FALSE, sizeof(GitSetting));
    gsize offset = 0;
    for (GitSetting setting; (setting.file = git_next_field(tree->config, &offset));) {
        setting.key = git_next_field(tree->config, &offset);
        setting.value = git_next_field(tree->config, &offset);
        g_array_append_val(settings, setting);
    }
    return settings;
}

const char *git_settings_get(const GArray *settings, const char *key)
{
    for (guint i = settings->len; i > 0; i--) {
        const GitSetting *setting = &g_array_index(settings, GitSetting, i - 1);
        if (g_str_equal(setting->key, key))
            return setting->value;
    }
    return NULL;
}

char *git_settings_path(const char *value, const char *base)
{
    gboolean at_home = g_str_has_prefix(value, "~/");
    const char *home = g_getenv("HOME");
    return g_canonicalize_filename(at_home ? value + 2 : value, !at_home ? base
                                                                : home   ? home
                                                                         : g_get_home_dir());
}
