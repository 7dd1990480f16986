#include "share/git-exchange.h"

#include "common/files.h"
#include "common/text.h"
#include "share/git-round.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

#include <sys/mman.h>

/* An answer can call for more orders, but an honest guest's third never does. */
#define CALL_LIMIT 4

/* Each judgement runs git several times. The rest are taken up by the next exchange. */
#define JUDGEMENT_LIMIT 100

/* When the guest has sent more commits than this, they count as the host's. */
#define OWN_LIMIT 20000

static void round_end(GitRound *round)
{
    g_clear_pointer(&round->state, git_state_close);
    g_clear_pointer(&round->report, git_report_free);
    g_clear_pointer(&round->host, g_hash_table_unref);
    g_clear_pointer(&round->private_refs, g_hash_table_unref);
    g_free(round->private_prefix);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GitRound, round_end)

static gboolean round_begin(GitRound *round, const GitGuest *guest, const GitMirror *mirror,
                            gboolean to_change, GError **error)
{
    *round = (GitRound){.guest = guest,
                        .mirror = mirror,
                        .repo = mirror->first->repo,
                        .state = git_state_open(guest->state_folder, mirror, to_change, error),
                        .private_prefix = git_private_prefix(guest->vm_id),
                        .host = git_table_new(),
                        .private_refs = git_table_new()};
    return round->state != NULL;
}

static gboolean read_host(GitRound *round, GError **error)
{
    return git_read_host(round->mirror, round->private_prefix, round->host, round->private_refs,
                         error);
}

static GitReport *ask_guest(const GitRound *round, const GString *input, GError **error)
{
    auto_fd output = memfd_create("git-report", MFD_CLOEXEC);
    if (output < 0) {
        error_errno(error, "cannot make room for the guest's answer");
        return NULL;
    }
    const GitGuest *guest = round->guest;
    if (!guest->run(guest->data, GIT_ARGS(guest->program, "git-sync", round->mirror->guest_folder),
                    input, output, GIT_REPORT_LIMIT, error))
        return NULL;
    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(output, FALSE, error);
    if (!mapped)
        return NULL;
    g_autofree char *text =
        g_strndup(g_mapped_file_get_contents(mapped), g_mapped_file_get_length(mapped));
    return git_report_parse(text ? text : "");
}

/* The guest's word counts only for a move to the value that the host has. */
static void note_move(gpointer key, gpointer value, gpointer data)
{
    GitRound *round = data;
    const char *host = git_table_get(round->host, key);
    if (g_str_equal(value, host ? host : GIT_SYNC_NONE))
        git_table_set(round->state->base, key, host);
}

static gboolean call_guest(GitRound *round, const GString *orders, GError **error)
{
    GitState *state = round->state;
    const char *stored = git_table_get(state->folder, "generation");
    g_autofree char *expected = g_strdup(stored ? stored : GIT_SYNC_NONE);
    g_autofree char *next = text_random_hex(8);
    g_autoptr(GString) input = g_string_new(NULL);
    g_string_printf(input, "generation %s %s\n", expected, next);
    g_string_append_len(input, orders->str, (gssize)orders->len);

    g_clear_pointer(&round->report, git_report_free);
    if (!(round->report = ask_guest(round, input, error)))
        return FALSE;
    const char *found = git_table_get(round->report->folder, "generation");
    gboolean obeyed = git_same(found, expected);
    gboolean lost = !obeyed && git_same(found, GIT_SYNC_NONE);
    git_table_set(state->folder, "generation", lost ? NULL : next);
    git_table_set(state->folder, "stashes", git_table_get(round->report->folder, "stashes"));
    round->baseless |= !obeyed || !stored;
    if (obeyed) {
        g_hash_table_foreach(round->report->moved, note_move, round);
    } else {
        g_hash_table_remove_all(state->base);
        g_hash_table_remove_all(state->files);
    }
    return TRUE;
}

/* "main", "tags/v1", "HEAD", or "HEAD@" and the name of a linked worktree. */
static char *name_of(const GitMirror *mirror, const char *key)
{
    const GitTree *tree = git_mirror_find_tree(mirror, key);
    if (tree && g_str_equal(tree->repo->git_dir, tree->repo->common_dir))
        return g_strdup("HEAD");
    g_autofree char *linked = tree ? g_path_get_basename(tree->repo->git_dir) : NULL;
    g_autofree char *head = linked ? g_strconcat("HEAD@", linked, NULL) : NULL;
    if (g_str_has_prefix(key, "refs/heads/") && !g_str_has_prefix(key, "refs/heads/HEAD") &&
        !g_str_has_prefix(key, "refs/heads/tags/") && !g_str_has_prefix(key, "refs/heads/-"))
        key += strlen("refs/heads/");
    else if (git_sync_is_symbolic(key))
        key += strlen("refs/");
    return text_sanitize(head ? head : key);
}

static gboolean follow(GitRound *round, const char *key, const char *value, gboolean forced,
                       GError **error)
{
    GitState *state = round->state;
    g_auto(GStrv) commits = NULL;
    if (git_is_object_id(value) && !(commits = git_new_commits(round, value, error)))
        return FALSE;
    gboolean is_new = !git_table_get(round->host, key);
    if (!git_move(round, key, value, forced, error))
        return FALSE;
    if (g_hash_table_size(state->own) > OWN_LIMIT)
        g_hash_table_remove_all(state->own);
    for (guint i = 0; commits && commits[i] && i < OWN_LIMIT; i++)
        git_table_set(state->own, commits[i], "new");
    if (is_new || !value)
        git_table_set(state->made, key, value ? "" : NULL);
    git_table_set(state->base, key, value);
    return TRUE;
}

typedef struct {
    GitTable *waiting, *stranded, *reasons;
    json_t *followed;
    gboolean retry;
    guint judged;
} Outcome;

static void take_change(GitRound *round, const char *key, Outcome *outcome)
{
    const char *value = git_table_get(round->report->refs, key);
    g_autofree char *old = g_strdup(git_table_get(round->host, key));
    g_autoptr(GError) reason = NULL;
    GitVerdict verdict = git_judge(round, key, &reason);
    if (verdict == GIT_FOLLOW && !follow(round, key, value, FALSE, &reason))
        verdict = GIT_WAIT;
    outcome->judged += verdict != GIT_LEAVE && verdict != GIT_YIELD;
    outcome->retry |= error_is(reason, VMCTL_ERROR_BUSY);

    if (verdict == GIT_FOLLOW) {
        g_autofree char *name = name_of(round->mirror, key);
        json_array_append_new(
            outcome->followed,
            json_pack("{sssoso}", "name", name, "old", json_bytes(old), "new", json_bytes(value)));
    } else if (verdict == GIT_YIELD) {
        git_table_set(round->state->base, key, value);
    } else if (reason) {
        git_table_set(verdict == GIT_WAIT ? outcome->waiting : outcome->stranded, key,
                      value ? value : GIT_SYNC_NONE);
        git_table_set(outcome->reasons, key, reason->message);
    }
}

/* A HEAD can only move to a branch that is there, and a branch can only go once HEAD has left. */
enum { STAGE_BRANCHES, STAGE_HEADS, STAGE_DELETIONS, STAGE_TAGS, STAGES };

static int stage_of(const char *key, const char *value)
{
    if (!git_sync_is_symbolic(key))
        return STAGE_HEADS;
    if (g_str_has_prefix(key, "refs/tags/"))
        return STAGE_TAGS;
    return value ? STAGE_BRANCHES : STAGE_DELETIONS;
}

static void replace_table(GitTable **table, GitTable *with)
{
    g_hash_table_unref(*table);
    *table = with;
}

static void reconcile(GitRound *round, Outcome *outcome)
{
    GitState *state = round->state;
    GitTable *theirs = round->report->refs;
    gsize followed_before = json_array_size(outcome->followed);
    *outcome =
        (Outcome){git_table_new(), git_table_new(), git_table_new(), outcome->followed, FALSE, 0};
    g_auto(GStrv) keys = git_table_keys(round->host, theirs, state->base, NULL);
    for (int stage = 0; stage < STAGES; stage++) {
        for (char **key = keys; *key; key++) {
            const char *value = git_table_get(theirs, *key);
            if (stage_of(*key, value) != stage)
                continue;
            if (!git_table_get(round->host, *key))
                git_table_set(state->made, *key, NULL);
            if (git_same(value, git_table_get(round->host, *key)))
                git_table_set(state->base, *key, value);
            else if (git_same(value, git_table_get(state->base, *key)))
                continue;
            else if (outcome->judged < JUDGEMENT_LIMIT)
                take_change(round, *key, outcome);
        }
    }
    /* One move can clear the way for another. */
    outcome->retry |= json_array_size(outcome->followed) > followed_before &&
                      (outcome->judged >= JUDGEMENT_LIMIT || g_hash_table_size(outcome->waiting));
    if (outcome->judged >= JUDGEMENT_LIMIT) {
        git_table_set(outcome->stranded, "refs/heads/...", GIT_SYNC_NONE);
        git_table_set(outcome->reasons, "refs/heads/...",
                      "over " G_STRINGIFY(JUDGEMENT_LIMIT) " refs changed; the rest come later");
    }
    replace_table(&state->waiting, outcome->waiting);
    replace_table(&state->stranded, outcome->stranded);
    replace_table(&state->reasons, outcome->reasons);
}

/* Notes the orders that the guest did not carry out. Returns whether to try again unprompted. */
static gboolean note_lag(GitRound *round)
{
    GitState *state = round->state;
    gboolean busy = g_hash_table_size(round->report->busy) > 0;
    gboolean lags = FALSE;
    g_auto(GStrv) keys = git_table_keys(round->host, state->base, NULL);
    for (char **key = keys; *key; key++) {
        const char *base = git_table_get(state->base, *key);
        if (git_same(base, git_table_get(round->host, *key)) ||
            !git_same(base, git_table_get(round->report->refs, *key)))
            continue;
        lags = TRUE;
        git_table_set(state->reasons, *key,
                      busy ? "a merge or rebase is under way in the VM"
                           : "git in the VM has it locked or checked out");
    }
    return lags && !busy;
}

static json_t *list_pending(const GitRound *round)
{
    const GitState *state = round->state;
    json_t *list = json_array();
    g_auto(GStrv) keys = git_table_keys(state->reasons, NULL);
    for (char **key = keys; *key; key++) {
        const char *waiting = git_table_get(state->waiting, *key);
        const char *stranded = git_table_get(state->stranded, *key);
        const char *value = waiting ? waiting : stranded;
        g_autofree char *name = name_of(round->mirror, *key);
        g_autofree char *reason = text_sanitize(git_table_get(state->reasons, *key));
        g_autofree char *ref =
            git_is_object_id(waiting) ? git_waiting_ref(round->private_prefix, *key) : NULL;
        json_array_append_new(
            list, json_pack("{sssosssssoss?}", "name", name, "worktree",
                            json_bytes(round->repo->worktree), "state",
                            waiting    ? "waiting"
                            : stranded ? "stranded"
                                       : "behind",
                            "reason", reason, "value",
                            json_bytes(git_same(value, GIT_SYNC_NONE) ? NULL : value), "ref", ref));
    }
    return list;
}

static gboolean converse(GitRound *round, gboolean must_call, json_t *result, GError **error)
{
    Outcome outcome = {.followed = json_object_get(result, "followed")};
    g_autoptr(GString) previous = g_string_new(NULL);
    for (int calls = 0; calls < CALL_LIMIT; calls++, must_call = FALSE) {
        g_autoptr(GString) orders = git_orders_make(round, error);
        if (!orders)
            return FALSE;
        if (!must_call && (orders->len == 0 || g_string_equal(orders, previous)))
            break;
        if (!call_guest(round, orders, error))
            return FALSE;
        if (!round->guest->state_folder)
            return TRUE;
        if (g_hash_table_size(round->report->stashed))
            json_object_set_new(result, "stashed", json_true());
        reconcile(round, &outcome);
        g_string_append_len(g_string_truncate(previous, 0), orders->str, (gssize)orders->len);
    }
    if (round->report)
        json_object_set_new(result, "retry", json_boolean(note_lag(round) || outcome.retry));
    return TRUE;
}

static gboolean host_signs(const GitMirror *mirror)
{
    g_autoptr(GArray) settings = git_tree_settings(mirror->first, NULL);
    const char *value = settings ? git_settings_get(settings, "commit.gpgsign") : NULL;
    return value &&
           g_regex_match_simple("^(true|yes|on|1)$", value, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

json_t *git_exchange(const GitGuest *guest, const GitMirror *mirror, gboolean guest_changed,
                     GError **error)
{
    g_auto(GitRound) round = {0};
    if (!round_begin(&round, guest, mirror, TRUE, error))
        return NULL;
    git_move_recover(&round);
    json_auto_t *result = json_pack("{s[]sbsb}", "followed", "stashed", FALSE, "retry", FALSE);
    gboolean must_call = guest_changed || g_hash_table_size(round.state->reasons) > 0;
    if (!read_host(&round, error) || !converse(&round, must_call, result, error))
        return NULL;
    if ((round.report && !git_state_save(round.state, error)) || !git_keep(&round, error))
        return NULL;
    if (json_array_size(json_object_get(result, "followed")) && host_signs(mirror))
        json_object_set_new(result, "host_signs", json_true());
    json_object_set_new(result, "pending", list_pending(&round));
    return json_incref(result);
}

json_t *git_exchange_pending(const GitGuest *guest, const GitMirror *mirror, GError **error)
{
    g_auto(GitRound) round = {0};
    if (!round_begin(&round, guest, mirror, FALSE, error))
        return NULL;
    json_t *commits = json_array();
    g_auto(GStrv) own = git_table_keys(round.state->own, NULL);
    for (char **id = own; *id; id++) {
        if (git_same(git_table_get(round.state->own, *id), "new"))
            json_array_append_new(commits, json_string(*id));
    }
    const char *stashes = git_table_get(round.state->folder, "stashes");
    return json_pack("{sososI}", "pending", list_pending(&round), "commits", commits, "stashes",
                     (json_int_t)g_ascii_strtoll(stashes ? stashes : "0", NULL, 10));
}

static char *find_waiting(const GitRound *round, const char *name)
{
    g_auto(GStrv) keys = git_table_keys(round->state->waiting, NULL);
    for (char **key = keys; *key; key++) {
        g_autofree char *its_name = name_of(round->mirror, *key);
        if (g_str_equal(its_name, name))
            return g_strdup(*key);
    }
    return NULL;
}

gboolean git_exchange_settle(const GitGuest *guest, const GitMirror *mirror, const char *name,
                             const char *expected, gboolean accept, GError **error)
{
    g_auto(GitRound) round = {0};
    if (!round_begin(&round, guest, mirror, TRUE, error) || !read_host(&round, error))
        return FALSE;
    g_autofree char *key = find_waiting(&round, name);
    if (!key)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "nothing called '%s' waits for review; 'vmctl review' lists what does",
                         name);
    const char *waiting = git_table_get(round.state->waiting, key);
    if (expected && !g_str_has_prefix(waiting, expected))
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "the VM has moved '%s' on from %s; review it again", name, expected);
    const char *value = g_str_equal(waiting, GIT_SYNC_NONE) ? NULL : waiting;
    if (accept && !follow(&round, key, value, TRUE, error))
        return FALSE;
    /* With the guest's value for the base, it is the host that has moved, and the guest follows. */
    git_table_set(round.state->base, key, value);
    git_table_set(round.state->waiting, key, NULL);
    git_table_set(round.state->reasons, key, NULL);
    return git_state_save(round.state, error) && git_keep(&round, error);
}

gboolean git_exchange_mark_reviewed(const GitGuest *guest, const GitMirror *mirror,
                                    const char *const *commits, GError **error)
{
    if (!*commits)
        return TRUE;
    g_autoptr(GitState) state = git_state_open(guest->state_folder, mirror, TRUE, error);
    if (!state)
        return FALSE;
    for (; *commits; commits++)
        git_table_set(state->own, *commits, "reviewed");
    return git_state_save(state, error);
}
