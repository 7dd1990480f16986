#include "share/git-round.h"

#include "common/files.h"
#include "common/text.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_LIMIT (16 << 20)
#define OFFERED_INDEX_LIMIT (2 << 20)
#define INDEX_LIMIT ((gsize)1 << 30)

/* The guest's own config, which it may change. Automatic gc is off because it would walk all the
 * borrowed objects through the share. */
static const char config_format[] = "[core]\n"
                                    "\trepositoryformatversion = 1\n"
                                    "\tbare = %s\n"
                                    "\tlogAllRefUpdates = true\n"
                                    "\tsharedRepository = 0666\n"
                                    "\tuntrackedCache = true\n"
                                    "\tfsync = committed\n"
                                    "\tfsyncMethod = batch\n"
                                    "[extensions]\n"
                                    "\tobjectFormat = %s\n"
                                    "[gc]\n"
                                    "\tauto = 0\n"
                                    "[maintenance]\n"
                                    "\tauto = false\n"
                                    "[include]\n"
                                    "\tpath = host-config\n";

static void add_default(GString *orders, const char *path, const char *content)
{
    g_string_append_printf(orders, "default %s %zu\n%s", path, strlen(content), content);
}

static void add_default_ref(GString *orders, const char *key, const char *value)
{
    g_autofree char *line =
        g_strconcat(git_sync_is_symbolic(value) ? "ref: " : "", value, "\n", NULL);
    add_default(orders, key, line);
}

/* Sends the file if it has changed. NULL @content is a file that should not be there. */
static void add_file(GitRound *round, GString *orders, const char *folder, const char *name,
                     const char *content)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *digest = content ? text_short_hash(content, 16) : NULL;
    if (git_same(digest, git_table_get(round->state->files, path)))
        return;
    git_table_set(round->state->files, path, digest);
    if (content)
        g_string_append_printf(orders, "file %s %zu\n%s", path, strlen(content), content);
    else
        g_string_append_printf(orders, "forget %s\n", path);
}

static char *read_optional(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return file_read(path, FILE_LIMIT, NULL, NULL);
}

static void add_creation(const GitRound *round, const GArray *settings, GString *orders)
{
    const char *format = git_settings_get(settings, "extensions.objectformat");
    gboolean bare = !git_mirror_find_tree(round->mirror, "./HEAD");
    g_autofree char *config =
        g_strdup_printf(config_format, bare ? "true" : "false", format ? format : "sha1");
    add_default(orders, "config", config);
    if (bare)
        add_default_ref(orders, "HEAD", "refs/heads/no-worktree");

    g_autoptr(GString) packed = g_string_new("# pack-refs with: sorted \n");
    g_auto(GStrv) keys = git_table_keys(round->host, NULL);
    for (char **key = keys; *key; key++) {
        const char *value = git_table_get(round->host, *key);
        if (git_sync_is_symbolic(*key) && git_sync_is_symbolic(value))
            add_default_ref(orders, *key, value);
        else if (git_sync_is_symbolic(*key))
            g_string_append_printf(packed, "%s %s\n", value, *key);
    }
    add_default(orders, "packed-refs", packed->str);
    g_string_append(orders, "folder refs\nfolder hooks\n");
}

/* Both sides must ignore the same files to agree on what is uncommitted. */
static char *ignore_patterns(const GitRound *round, const GArray *settings)
{
    const char *configured = git_settings_get(settings, "core.excludesfile");
    g_autofree char *path = configured
                                ? git_settings_path(configured, round->repo->worktree)
                                : g_build_filename(g_get_user_config_dir(), "git/ignore", NULL);
    /* One in a worktree could be a link of the guest's making, to any file of the user's. */
    gboolean in_reach = FALSE;
    for (guint i = 0; i < round->mirror->trees->len; i++) {
        const GitTree *tree = round->mirror->trees->pdata[i];
        in_reach |= tree->share && path_is_within(path, tree->share->host_path);
    }
    g_autofree char *users = in_reach ? NULL : file_read(path, FILE_LIMIT, NULL, NULL);
    g_autofree char *own = read_optional(round->repo->common_dir, "info/exclude");
    return g_strconcat(users ? users : "", "\n", own ? own : "", NULL);
}

static void add_common_files(GitRound *round, const GArray *settings, GString *orders)
{
    g_autoptr(GString) alternates = g_string_new(NULL);
    g_auto(GStrv) folders = git_repo_object_dirs(round->repo);
    for (char **folder = folders; *folder; folder++) {
        g_autofree char *path = round->guest->objects_path(*folder);
        g_string_append_printf(alternates, "%s\n", path);
    }
    g_autoptr(GString) config = g_string_new("# The host's settings. vmctl replaces this file.\n");
    git_settings_for_guest(settings, "", config);
    g_autofree char *ignored = ignore_patterns(round, settings);
    g_autofree char *shallow = read_optional(round->repo->common_dir, "shallow");
    add_file(round, orders, ".", "objects/info/alternates", alternates->str);
    add_file(round, orders, ".", "host-config", config->str);
    add_file(round, orders, ".", "info/exclude", ignored);
    add_file(round, orders, ".", "shallow", shallow);
}

/* The host's index with HEAD's content. The share shows the host's inode numbers and times, so
 * its entries hold in the guest, whose first "git status" then reads no file. */
static gboolean add_index(const GitTree *tree, const char *commit, const char *old_tree,
                          GString *orders, GError **error)
{
    g_autofree char *folder = g_dir_make_tmp("vmctl-index-XXXXXX", error);
    if (!folder)
        return FALSE;
    g_autofree char *path = g_build_filename(folder, "index", NULL);
    g_autofree char *variable = g_strconcat("GIT_INDEX_FILE=", path, NULL);
    const GitOptions options = {
        .environment = GIT_ARGS(variable),
        .settings =
            GIT_ARGS("core.splitIndex=false", "core.untrackedCache=false", "index.sparse=false")};
    gsize length;
    g_autofree char *bytes = NULL;
    struct stat status = {0};
    if (git_copy_index(tree->repo, path, error) &&
        git_do(tree->repo, GIT_ARGS("read-tree", "--reset", "-i", commit), &options, error))
        bytes = file_read(path, INDEX_LIMIT, &length, error);
    stat(path, &status);
    folder_remove_tree(folder, NULL);
    if (!bytes)
        return FALSE;
    g_string_append_printf(orders, "index %s %zu %s %jd %s\n", tree->name, length, commit,
                           (intmax_t)status.st_mtime, old_tree);
    g_string_append_len(orders, bytes, (gssize)length);
    return TRUE;
}

/* Starting git in the guest takes longer than sending an index of modest size. */
static void offer_index(const GitRound *round, const GitTree *tree, const char *commit,
                        GString *orders)
{
    GitTable *base = round->state->base;
    const char *old = git_table_resolve(base, git_table_get(base, tree->head_key));
    g_autofree char *path = g_build_filename(tree->repo->git_dir, "index", NULL);
    if (round->report || !old || git_same(old, commit) ||
        path_disk_usage(path) > OFFERED_INDEX_LIMIT)
        return;
    g_autofree char *name = g_strconcat(old, "^{tree}", NULL);
    g_autofree char *old_tree = git_ask(tree->repo, GIT_ARGS("rev-parse", "--verify", name), NULL);
    if (old_tree)
        add_index(tree, commit, old_tree, orders, NULL);
}

static gboolean add_tree(GitRound *round, const GitTree *tree, GString *orders, GString *indexes,
                         GError **error)
{
    const char *head = git_table_get(round->host, tree->head_key);
    if (!head)
        return TRUE;
    g_autofree char *link_path = g_build_filename(tree->name, "gitdir", NULL);
    gboolean is_new = !git_table_get(round->state->base, tree->head_key);
    if (is_new) {
        add_default_ref(orders, tree->head_key, head);
        git_table_set(round->state->files, link_path, NULL);
    }
    if (is_new && !g_str_equal(tree->name, ".")) {
        g_autofree char *path = g_build_filename(tree->name, "commondir", NULL);
        add_default(orders, path, "../..\n");
    }
    g_autofree char *link = g_strconcat(tree->guest_path, "/.git\n", NULL);
    g_autofree char *sparse = read_optional(tree->repo->git_dir, "info/sparse-checkout");
    add_file(round, orders, tree->name, "gitdir", link);
    add_file(round, orders, tree->name, "info/sparse-checkout", sparse);
    /* The lock keeps "git worktree prune" away, and marks the moment at which a tree is shared. */
    g_autofree char *lock_path = g_build_filename(tree->name, "locked", NULL);
    is_new |= g_hash_table_contains(round->state->files, lock_path);
    add_file(round, orders, tree->name, "locked", tree->share ? NULL : "not shared with this VM\n");

    const char *commit = git_table_resolve(round->host, head);
    gboolean lacks_index =
        round->report ? g_hash_table_contains(round->report->unindexed, tree->name) : is_new;
    if (!tree->share || !commit)
        return TRUE;
    if (lacks_index)
        return add_index(tree, commit, "", indexes, error);
    offer_index(round, tree, commit, orders);
    return TRUE;
}

static void add_moves(GitRound *round, GString *orders)
{
    g_autoptr(GString) heads = g_string_new(NULL);
    g_autoptr(GString) deletions = g_string_new(NULL);
    GitTable *base = round->state->base;
    g_auto(GStrv) keys = git_table_keys(round->host, base, NULL);
    for (char **key = keys; *key; key++) {
        const char *old = git_table_get(base, *key);
        const char *new = git_table_get(round->host, *key);
        gboolean is_head = !git_sync_is_symbolic(*key);
        if (git_same(old, new) || (is_head && !old))
            continue;
        if (is_head && !new) {
            g_autofree char *worktree = g_path_get_dirname(*key);
            if (g_str_has_prefix(worktree, GIT_SYNC_WORKTREE_PREFIX))
                g_string_append_printf(heads, "forget %s\n", worktree);
            git_table_set(base, *key, NULL);
        } else if (!round->report || git_same(old, git_table_get(round->report->refs, *key))) {
            g_string_append_printf(is_head ? heads
                                   : new   ? orders
                                           : deletions,
                                   "move %s %s %s\n", *key, old ? old : GIT_SYNC_NONE,
                                   new ? new : GIT_SYNC_NONE);
        }
    }
    g_string_append(orders, heads->str);
    g_string_append(orders, deletions->str);
}

GString *git_orders_make(GitRound *round, GError **error)
{
    g_autoptr(GArray) settings = git_tree_settings(round->mirror->first, error);
    if (!settings)
        return NULL;
    g_autoptr(GString) orders = g_string_new(NULL);
    g_autoptr(GString) indexes = g_string_new(NULL);
    gboolean exists = g_hash_table_contains(round->state->folder, "generation");
    if (!exists)
        add_creation(round, settings, orders);
    add_common_files(round, settings, orders);
    for (guint i = 0; i < round->mirror->trees->len; i++) {
        if (!add_tree(round, round->mirror->trees->pdata[i], orders, indexes, error))
            return NULL;
    }
    if (exists)
        add_moves(round, orders);
    g_string_append_len(orders, indexes->str, (gssize)indexes->len);
    return g_steal_pointer(&orders);
}
