/* The guest's reflogs, stashes and commits lean on the host's objects, and a host's "git gc" knows
 * nothing of them. So every tip that the guest was given stays reachable from a ref under kept/
 * for as long as the VM exists. A tip that a newer one leads to needs no ref of its own. */
#include "share/git-round.h"

#include "common/text.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

char *git_private_prefix(const char *vm_id)
{
    return g_strdup_printf("refs/vmctl/%s/", vm_id);
}

char *git_waiting_ref(const char *private_prefix, const char *key)
{
    g_autofree char *hash = text_short_hash(key, 12);
    static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._-";
    /* The user will paste this name into a shell. */
    if (!git_sync_is_symbolic(key) || key[strspn(key, plain)])
        return g_strconcat(private_prefix, "waiting/", hash, NULL);
    return g_strconcat(private_prefix, "waiting/", key + strlen("refs/"), NULL);
}

static gboolean update_refs(GitRound *round, GitTable *changes, GError **error)
{
    g_auto(GStrv) names = git_table_keys(changes, NULL);
    g_autoptr(GString) orders = g_string_new(NULL);
    for (char **name = names; *name; name++) {
        const char *id = git_table_get(changes, *name);
        g_string_append_printf(orders, *id ? "update %s %s\n" : "delete %s%s\n", *name, id);
        git_table_set(round->private_refs, *name, *id ? id : NULL);
    }
    return orders->len == 0 || git_do(round->repo, GIT_ARGS("update-ref", "--stdin"),
                                      &(GitOptions){.input = orders->str}, error);
}

/* Marks in @changes the kept refs that one of @tips leads to. */
static gboolean drop_covered(GitRound *round, GitTable *tips, GitTable *changes, GError **error)
{
    g_autofree char *kept = g_strconcat(round->private_prefix, "kept/", NULL);
    g_autoptr(GitTable) candidates = git_table_new();
    g_autoptr(GString) input = g_string_new(NULL);
    g_auto(GStrv) names = git_table_keys(round->private_refs, NULL);
    for (char **name = names; *name; name++) {
        const char *id = git_table_get(round->private_refs, *name);
        if (g_str_has_prefix(*name, kept) && !g_hash_table_contains(tips, id)) {
            git_table_set(candidates, id, *name);
            g_string_append_printf(input, "%s\n", id);
        }
    }
    if (input->len == 0)
        return TRUE;
    g_auto(GStrv) ids = git_table_keys(tips, NULL);
    for (char **id = ids; *id; id++)
        g_string_append_printf(input, "^%s\n", *id);
    g_auto(GStrv) uncovered =
        git_lines(round->repo, GIT_ARGS("rev-list", "--stdin"), input->str, error);
    for (char **id = uncovered; id && *id; id++)
        git_table_set(candidates, *id, NULL);
    g_auto(GStrv) covered = git_table_keys(candidates, NULL);
    for (char **id = covered; uncovered && *id; id++)
        git_table_set(changes, git_table_get(candidates, *id), "");
    return uncovered != NULL;
}

static gboolean keep_tips(GitRound *round, GitTable *tips, GError **error)
{
    g_autoptr(GitTable) changes = git_table_new();
    g_auto(GStrv) ids = git_table_keys(tips, NULL);
    for (char **id = ids; *id; id++) {
        g_autofree char *name = g_strconcat(round->private_prefix, "kept/", *id, NULL);
        if (!g_hash_table_contains(round->private_refs, name))
            git_table_set(changes, name, *id);
    }
    return g_hash_table_size(changes) == 0 ||
           (drop_covered(round, tips, changes, error) && update_refs(round, changes, error));
}

gboolean git_keep(GitRound *round, GError **error)
{
    if (!round->guest->state_folder || !git_mirror_follows(round->mirror))
        return TRUE;
    g_autoptr(GitTable) tips = git_table_new();
    g_auto(GStrv) keys = git_table_keys(round->host, round->state->waiting, NULL);
    g_autoptr(GitTable) wanted = git_table_new();
    for (char **key = keys; *key; key++) {
        const char *id = git_table_get(round->host, *key);
        if (git_is_object_id(id) &&
            (g_str_has_prefix(*key, "refs/heads/") || !git_sync_is_symbolic(*key)))
            git_table_set(tips, id, "");
        const char *waiting = git_table_get(round->state->waiting, *key);
        g_autofree char *name =
            git_is_object_id(waiting) ? git_waiting_ref(round->private_prefix, *key) : NULL;
        if (name)
            git_table_set(wanted, name, waiting);
    }

    g_autofree char *waiting_prefix = g_strconcat(round->private_prefix, "waiting/", NULL);
    g_autoptr(GitTable) dropped = git_table_new();
    g_auto(GStrv) names = git_table_keys(round->private_refs, NULL);
    for (char **name = names; *name; name++) {
        const char *id = git_table_get(round->private_refs, *name);
        const char *wanted_id = git_table_get(wanted, *name);
        if (git_same(id, wanted_id)) {
            git_table_set(wanted, *name, NULL);
        } else if (g_str_has_prefix(*name, waiting_prefix)) {
            git_table_set(tips, id, "");
            git_table_set(dropped, *name, wanted_id ? NULL : "");
        }
    }
    /* In this order nothing is ever unreachable, and no name is in another's way. */
    return keep_tips(round, tips, error) && update_refs(round, dropped, error) &&
           update_refs(round, wanted, error);
}

gboolean git_exchange_release(const GitGuest *guest, const GitMirror *mirror,
                              const char *const *heirs, GError **error)
{
    g_autofree char *prefix = git_private_prefix(guest->vm_id);
    g_autofree char *kept = g_strconcat(prefix, "kept/", NULL);
    const GitRepo *repo = mirror->first->repo;
    g_auto(GStrv) names =
        git_lines(repo, GIT_ARGS("for-each-ref", "--format=%(refname)", kept), NULL, error);
    g_autoptr(GString) orders = g_string_new(NULL);
    for (char **name = names; name && *name; name++) {
        const char *id = *name + strlen(kept);
        for (const char *const *heir = heirs; *heir; heir++) {
            g_autofree char *heirs_prefix = git_private_prefix(*heir);
            g_string_append_printf(orders, "update %skept/%s %s\n", heirs_prefix, id, id);
        }
        g_string_append_printf(orders, "delete %s\n", *name);
    }
    return names && (orders->len == 0 || git_do(repo, GIT_ARGS("update-ref", "--stdin"),
                                                &(GitOptions){.input = orders->str}, error));
}
