#include "share/git-round.h"

#include "share/git-guard.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

/* How many branches a guest may create, and how many refs it may cause under refs/vmctl/. */
#define BRANCH_LIMIT 1000
#define PRIVATE_REF_LIMIT 20000

#define refuse(reason, ...) error_set(reason, VMCTL_ERROR_REFUSED, __VA_ARGS__)

typedef struct {
    const char *key;
    const char *host, *guest, *base;
} Change;

static gboolean is_ancestor(const GitRound *round, const char *older, const char *newer)
{
    return git_do(round->repo, GIT_ARGS("merge-base", "--is-ancestor", older, newer), NULL, NULL);
}

/* The commits that @id leads to and @other does not, nor, if @or_any, any of the host's refs
 * and HEADs but @except. */
static GStrv commits_beyond(const GitRound *round, const char *id, const char *other,
                            gboolean or_any, const char *except, GError **error)
{
    g_autoptr(GString) input = g_string_new(NULL);
    g_string_printf(input, "%s\n", id);
    if (other)
        g_string_append_printf(input, "^%s\n", other);
    GHashTableIter iter;
    gpointer key, value;
    g_hash_table_iter_init(&iter, round->host);
    while (or_any && g_hash_table_iter_next(&iter, &key, &value)) {
        if (git_is_object_id(value) && !git_same(key, except))
            g_string_append_printf(input, "^%s\n", (const char *)value);
    }
    return git_lines(round->repo, GIT_ARGS("rev-list", "--stdin"), input->str, error);
}

GStrv git_new_commits(GitRound *round, const char *id, GError **error)
{
    return commits_beyond(round, id, NULL, TRUE, NULL, error);
}

/* On a branch of the host's, any commit of the host's counts. On one that the guest made, and on
 * a detached HEAD, those that another ref holds do not. */
static gboolean check_drops_only_own(const GitRound *round, const Change *change, const char *kept,
                                     GError **reason)
{
    gboolean is_guests = !git_sync_is_symbolic(change->key) ||
                         g_hash_table_contains(round->state->made, change->key);
    g_auto(GStrv) dropped =
        commits_beyond(round, change->host, kept, is_guests, change->key, reason);
    for (char **id = dropped; id && *id; id++) {
        if (!g_hash_table_contains(round->state->own, *id))
            return refuse(reason, "it drops commit %.12s, which did not come from this VM", *id);
    }
    return dropped != NULL;
}

static gboolean is_approved(const ShareRules *rules, const char *path, const GitChange *change)
{
    const GPtrArray *versions = share_rules_approved(rules, path);
    g_autofree char *version = git_version_name(change->new_mode, change->new_id);
    return versions &&
           g_ptr_array_find_with_equal_func((GPtrArray *)versions, version, g_str_equal, NULL);
}

/* A folder with a HEAD can be a bare repository, whose config git obeys on entering it. */
static gboolean builds_git_folder(const GitTree *tree, const GitChange *change)
{
    g_autofree char *name = g_path_get_basename(change->path);
    g_autofree char *folder = g_path_get_dirname(change->path);
    g_autofree char *head = g_build_filename(tree->repo->worktree, folder, "HEAD", NULL);
    return change->new_mode &&
           (g_str_equal(name, "HEAD") || g_str_equal(name, "commondir") ||
            (g_str_equal(name, "config") && g_file_test(head, G_FILE_TEST_EXISTS)));
}

static gboolean check_path(const GitTree *tree, const GitChange *change, GError **reason)
{
    const ShareRules *rules = tree->share->rules;
    g_autofree char *path = git_tree_share_path(tree, change->path);
    SharePathClass class = share_rules_classify(rules, path);
    if (share_path_is_private(class))
        return refuse(reason, "a commit changes %s, which is %s", change->path,
                      class == SHARE_PATH_GUEST_ONLY ? "guest-only" : "hidden");
    if (builds_git_folder(tree, change))
        return refuse(reason, "a commit changes %s, which can make a git folder", change->path);
    /* A link in place of a protected file's folder would let any file stand in for it. */
    if (class == SHARE_PATH_PROTECTED ? !is_approved(rules, path, change)
                                      : change->new_mode == GIT_MODE_LINK &&
                                            share_rules_lead_to(rules, SHARE_RULE_PROTECT, path))
        return refuse(reason, "a commit changes %s, which is protected", change->path);
    return TRUE;
}

/* Every commit counts, not only the last: a bisection or a rebase checks out each. */
static gboolean check_paths(GitRound *round, const char *id, GError **reason)
{
    g_auto(GStrv) commits = git_new_commits(round, id, reason);
    if (!commits || !*commits)
        return commits != NULL;
    g_autoptr(GString) changes =
        git_list_changes(round->repo, (const char *const *)commits, reason);
    GitChange change;
    for (gsize offset = 0; changes && git_next_change(changes, &offset, &change);) {
        for (guint i = 0; i < round->mirror->trees->len; i++) {
            const GitTree *tree = round->mirror->trees->pdata[i];
            if (git_tree_follows(tree) && !check_path(tree, &change, reason))
                return FALSE;
        }
    }
    return changes != NULL;
}

/* Whether the user, typing @name for something else, would get the branch instead. */
static gboolean is_ambiguous(const GitRound *round, const char *name)
{
    static const char *const kinds[] = {"refs",  "heads", "tags", "remotes",
                                        "vmctl", "stash", "@",    NULL};
    g_autofree char *first = g_strndup(name, strcspn(name, "/"));
    g_autofree char *remote = g_strconcat("refs/remotes/", first, "/", NULL);
    g_autofree char *tag = g_strconcat("refs/tags/", name, NULL);
    gsize digits = strspn(name, "0123456789abcdefABCDEF");
    if (g_strv_contains(kinds, first) || g_str_has_suffix(first, "HEAD") ||
        g_hash_table_contains(round->host, tag))
        return TRUE;
    if (digits >= 4 && !name[digits] &&
        git_do(round->repo, GIT_ARGS("cat-file", "-e", name), NULL, NULL))
        return TRUE;
    GHashTableIter iter;
    gpointer key;
    for (g_hash_table_iter_init(&iter, round->host); g_hash_table_iter_next(&iter, &key, NULL);) {
        if (g_str_has_prefix(key, remote))
            return TRUE;
    }
    return FALSE;
}

/* Prompts and completions on the host expand branch names, and not all of them quote. */
static gboolean check_name(const GitRound *round, const char *branch, GError **reason)
{
    if (!g_str_has_prefix(branch, "refs/heads/"))
        return refuse(reason, "it names something that is no branch");
    const char *name = branch + strlen("refs/heads/");
    gboolean plain = g_utf8_validate(name, -1, NULL) && *name != '-';
    for (const char *at = name; plain && *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        plain = letter < 128 ? g_ascii_isalnum(*at) || strchr("/._-+@#=,", *at)
                             : g_unichar_isgraph(letter);
    }
    if (!plain)
        return refuse(reason, "the branch's name has characters that a shell could act on");
    if (is_ambiguous(round, name))
        return refuse(reason, "the branch's name could be taken for another ref or a commit");
    return g_hash_table_size(round->state->made) < BRANCH_LIMIT ||
           refuse(reason, "the VM has made %d branches; delete some", BRANCH_LIMIT);
}

/* After a restored snapshot the guest has tips that the host has seen and left behind. */
static gboolean is_outdated(const GitRound *round, const Change *change)
{
    if (!round->baseless ||
        git_same(git_table_get(round->state->waiting, change->key), change->guest))
        return FALSE;
    g_autofree char *kept = g_strconcat("--glob=", round->private_prefix, "kept/*", NULL);
    g_autofree char *unseen = git_ask(
        round->repo, GIT_ARGS("rev-list", "--max-count=1", change->guest, "--not", kept), NULL);
    return git_same(unseen, "");
}

static GitVerdict judge_branch(GitRound *round, const Change *change, GError **reason)
{
    const char *host = change->host;
    const char *guest = change->guest;
    const char *base = change->base;
    gboolean sound;
    if (is_outdated(round, change))
        return GIT_YIELD;
    if (!host) {
        sound = base ? refuse(reason, "the host has deleted the branch")
                     : check_name(round, change->key, reason);
    } else if (git_same(host, base)) {
        sound = check_drops_only_own(round, change, guest, reason);
    } else if (is_ancestor(round, guest, host)) {
        return GIT_YIELD;
    } else {
        /* A fast-forward must not bring back what the host has just dropped. */
        sound = (is_ancestor(round, host, guest) &&
                 (!base || is_ancestor(round, base, host) || !is_ancestor(round, base, guest))) ||
                refuse(reason, "both sides have moved the branch");
    }
    return sound && check_paths(round, guest, reason) ? GIT_FOLLOW : GIT_WAIT;
}

static GitVerdict judge_deletion(const GitRound *round, const Change *change, GError **reason)
{
    gboolean sound = g_hash_table_contains(round->state->made, change->key)
                         ? check_drops_only_own(round, change, NULL, reason)
                         : refuse(reason, "it deletes a branch of the host's");
    return sound ? GIT_FOLLOW : GIT_WAIT;
}

static GitVerdict judge_head(GitRound *round, const Change *change, GError **reason)
{
    const char *guest = change->guest;
    const char *commit = git_table_resolve(round->report->refs, guest);
    gboolean sound;
    if (!git_same(change->host, change->base)) {
        /* The files are those of the host's switch, and a branch loses nothing by being left. */
        if (git_sync_is_symbolic(guest) || is_outdated(round, change))
            return GIT_YIELD;
        g_auto(GStrv) unsaved = git_new_commits(round, guest, NULL);
        if (unsaved && !*unsaved)
            return GIT_YIELD;
        sound = refuse(reason, "both sides have moved HEAD");
    } else if (!git_sync_is_symbolic(guest)) {
        sound = check_paths(round, guest, reason);
    } else if (!git_same(commit, git_table_resolve(round->host, guest))) {
        sound = refuse(reason, "the VM switched to a branch that waits");
    } else {
        sound =
            (commit && g_str_has_prefix(guest, "refs/heads/")) || check_name(round, guest, reason);
    }
    if (sound && git_is_object_id(change->host))
        sound = check_drops_only_own(round, change, commit, reason);
    return sound ? GIT_FOLLOW : GIT_WAIT;
}

/* Whether the host takes no notice of the guest's value. */
static gboolean is_one_way(const GitRound *round, const Change *change, const GitTree *tree)
{
    if (tree)
        return !git_tree_follows(tree) || !change->guest;
    if (!change->guest && g_str_has_prefix(change->key, "refs/tags/"))
        return TRUE;
    return !git_mirror_follows(round->mirror) || g_str_has_prefix(change->key, "refs/remotes/") ||
           git_sync_is_symbolic(change->host) || git_sync_is_symbolic(change->guest);
}

static GitVerdict judge_foreign_head(const GitRound *round, const Change *change, GError **reason)
{
    if (g_str_has_prefix(change->key, GIT_SYNC_WORKTREE_PREFIX) ||
        g_str_equal(change->key, "./HEAD") || !git_is_object_id(change->guest) ||
        git_do(round->repo, GIT_ARGS("cat-file", "-e", change->guest), NULL, NULL))
        return GIT_LEAVE;
    refuse(reason, "a worktree that was made in the VM has commits on no branch");
    return GIT_STRAND;
}

GitVerdict git_judge(GitRound *round, const char *key, GError **reason)
{
    const Change change = {key, git_table_get(round->host, key),
                           git_table_get(round->report->refs, key),
                           git_table_get(round->state->base, key)};
    const GitTree *tree = git_mirror_find_tree(round->mirror, key);
    gboolean host_moved = !git_same(change.host, change.base);
    if (!tree && !git_sync_is_symbolic(key))
        return judge_foreign_head(round, &change, reason);
    if (is_one_way(round, &change, tree))
        return host_moved || (tree && !change.guest) ? GIT_YIELD : GIT_LEAVE;
    if (!change.guest)
        return host_moved ? GIT_YIELD : judge_deletion(round, &change, reason);
    if (tree && g_hash_table_contains(round->report->busy, tree->name)) {
        refuse(reason, "a merge or rebase is under way in the VM");
        return GIT_STRAND;
    }

    if (g_hash_table_size(round->private_refs) >= PRIVATE_REF_LIMIT) {
        refuse(reason, "%s holds %d refs; delete some", round->private_prefix, PRIVATE_REF_LIMIT);
        return GIT_STRAND;
    }
    if (git_is_object_id(change.guest) && !git_receive(round, change.guest, change.host, reason))
        return GIT_STRAND;
    if (tree)
        return judge_head(round, &change, reason);
    if (g_str_has_prefix(key, "refs/heads/"))
        return judge_branch(round, &change, reason);
    refuse(reason, "a tag can start a release, so none crosses unasked");
    return GIT_WAIT;
}
