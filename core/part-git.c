/* Decides when the git exchange runs, and who waits for it.
 *
 * Nothing is polled. The host's changes come from inotify and the guest's as events, and each
 * moves a clock on. A command waits at its start until the host's changes so far have crossed, and
 * at its end until both sides' have; when the clocks agree, as they mostly do, that costs one read.
 *
 * A host's change first calls for a survey, which gives the share rules and the layout. Surveys
 * never wait for an exchange, so a guest that stalls one cannot delay a stricter rule. */
#include "core/parts.h"

#include "common/files.h"
#include "core/git-vm.h"
#include "core/git-worker.h"
#include "core/share-policy.h"
#include "core/shares.h"
#include "wire/git-sync.h"

#include <glib-unix.h>
#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

/* Unless somebody waits, git gets this long to finish what it is doing. It is also the least
 * pause between exchanges that a guest can bring about. */
#define SETTLE_MS 100
#define FIRST_RETRY_MS 250
#define LAST_RETRY_MS 30000
#define NOTICE_LIMIT 5
#define STOP_WAIT_MS 2000

typedef struct {
    GitClock clock;
    Command *command;     /* or */
    SupervisorCall *call; /* or else it is a hold on the supervisor */
    gboolean wants_notices;
} Waiter;

static struct {
    Supervisor *supervisor;
    GitWatch *watch;
    GitJob *survey, *exchange;
    GitLayout *layout; /* the newest; the running exchange may have an older one */
    GitClock announced, done;
    guint64 surveyed;
    GArray *waiters;
    guint settle_timer, retry_timer, retry_ms;
    gboolean is_frozen; /* a throwaway VM keeps the refs that it started with */
    gboolean is_layout_current, is_first_start;
    gboolean is_at_rest; /* the guest is ending in order, so it has announced all that it did */

    json_t *pending;
    char *failure;    /* of the last survey or exchange */
    gboolean stashed; /* and the user has not been told */
    gboolean host_signs, has_offered_signing;
    GHashTable *told; /* notices that still hold */
} git;

static void advance(void);

static gboolean has_reached(GitClock clock)
{
    return git.done.host >= clock.host && git.done.guest >= clock.guest;
}

static void tell(Command *command, GHashTable *told, char *notice, guint *count)
{
    if (!g_hash_table_contains(git.told, notice) && ++*count <= NOTICE_LIMIT)
        command_notice(command, "%s", notice);
    g_hash_table_add(told, notice);
}

static void tell_news(Command *command)
{
    if (git.stashed)
        command_notice(command, "a commit on the host changed what was staged in the VM, which is "
                                "now in the VM's 'git stash list'");
    git.stashed = FALSE;
    if (git.host_signs && !git.has_offered_signing &&
        !*settings_text(supervisor_settings(git.supervisor), "ssh.sign")) {
        git.has_offered_signing = TRUE;
        command_notice(command, "commits made in the VM are unsigned; 'vmctl key sign' has your "
                                "SSH agent sign them");
    }
    GHashTable *told = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    guint count = 0;
    if (git.failure)
        tell(command, told, g_strconcat("git is out of step with the host: ", git.failure, NULL),
             &count);
    gsize index;
    json_t *entry;
    json_array_foreach (git.pending, index, entry)
        tell(command, told, vm_git_describe_pending(entry), &count);
    if (count > NOTICE_LIMIT)
        command_notice(command, "'vmctl review' lists %u more", count - NOTICE_LIMIT);
    g_hash_table_unref(git.told);
    git.told = told;
}

static void let_go(const Waiter *waiter)
{
    if (waiter->wants_notices)
        tell_news(waiter->command);
    /* A survey may have changed what is hidden, and the guest has cached the old view. */
    if (waiter->command && !waiter->wants_notices)
        shares_release_when_synced(git.supervisor, waiter->command);
    else if (waiter->command)
        command_release(waiter->command);
    else if (waiter->call && git.failure)
        supervisor_call_fail(waiter->call,
                             g_error_new_literal(VMCTL_ERROR, VMCTL_ERROR_FAILED, git.failure));
    else if (waiter->call)
        supervisor_call_finish(waiter->call, NULL);
    else
        supervisor_release(git.supervisor);
}

static void let_waiters_go(void)
{
    /* Letting one go can bring the next, so the list is searched afresh each time. */
    for (guint i = 0; i < git.waiters->len;) {
        Waiter waiter = g_array_index(git.waiters, Waiter, i++);
        if (has_reached(waiter.clock)) {
            g_array_remove_index(git.waiters, i - 1);
            let_go(&waiter);
            i = 0;
        }
    }
}

static void wait_for(Waiter waiter)
{
    if (waiter.command)
        command_hold(waiter.command);
    else if (!waiter.call)
        supervisor_hold(git.supervisor);
    g_array_append_val(git.waiters, waiter);
    let_waiters_go();
    advance();
}

static gboolean on_settled(gpointer unused)
{
    git.settle_timer = 0;
    advance();
    return G_SOURCE_REMOVE;
}

static void advance_soon(void)
{
    if (git.waiters->len > 0)
        advance();
    else if (!git.settle_timer && !has_reached(git.announced))
        git.settle_timer = g_timeout_add(SETTLE_MS, on_settled, NULL);
}

static gboolean on_retry(gpointer unused)
{
    git.retry_timer = 0;
    git.announced.host++;
    git.announced.guest++;
    advance();
    return G_SOURCE_REMOVE;
}

static void set_retry(gboolean is_needed, const GError *failure)
{
    if (failure && g_strcmp0(git.failure, failure->message) != 0)
        g_message("git: %s", failure->message);
    g_free(git.failure);
    git.failure = failure ? g_strdup(failure->message) : NULL;
    g_clear_handle_id(&git.retry_timer, g_source_remove);
    git.retry_ms = is_needed ? CLAMP(git.retry_ms * 2, FIRST_RETRY_MS, LAST_RETRY_MS) : 0;
    if (is_needed)
        git.retry_timer = g_timeout_add(git.retry_ms, on_retry, NULL);
}

static void audit_if_new(json_t *entry)
{
    if (json_array_holds(git.pending, entry))
        return;
    if (g_str_equal(json_member_string(entry, "state"), "waiting"))
        supervisor_audit(git.supervisor, "refused-git",
                         json_pack("{sOsO}", "ref", json_object_get(entry, "name"), "reason",
                                   json_object_get(entry, "reason")));
}

static gboolean take_results(json_t *results)
{
    gboolean retry = FALSE;
    json_t *pending = json_array();
    gsize index, inner;
    json_t *result, *move;
    json_array_foreach (results, index, result) {
        retry |= json_member_bool(result, "retry");
        git.stashed |= json_member_bool(result, "stashed");
        git.host_signs |= json_member_bool(result, "host_signs");
        json_array_extend(pending, json_object_get(result, "pending"));
        json_array_foreach (json_object_get(result, "followed"), inner, move)
            supervisor_audit(git.supervisor, "git", json_incref(move));
    }
    json_array_foreach (pending, index, result)
        audit_if_new(result);
    json_decref(git.pending);
    git.pending = pending;
    return retry;
}

static gboolean on_exchanged(gpointer unused)
{
    g_autoptr(GitJob) job = g_steal_pointer(&git.exchange);
    git_job_join(job);
    git.done = job->clock;
    /* Before any command has run, the guest's only news is of the folders just made. */
    if (git.is_first_start)
        git.done.guest = git.announced.guest;
    git.is_first_start = FALSE;
    set_retry(take_results(job->results) || job->error, job->error);
    let_waiters_go();
    advance_soon();
    return G_SOURCE_REMOVE;
}

/* Until the repository's config has been read, any path in a new share could be a hook. */
static void close_new_shares(const GitLayout *layout)
{
    for (guint i = 0; i < layout->shares->len; i++) {
        const GitShare *share = layout->shares->pdata[i];
        if (git.layout && git_layout_find_share(git.layout, share->host_path))
            continue;
        g_autoptr(ShareRules) closed =
            share_policy_rules_with_links(supervisor_settings(git.supervisor), share->host_path);
        share_rules_add(closed, SHARE_RULE_PROTECT, "*", NULL);
        shares_set_extra_rules(git.supervisor, share->host_path, closed, NULL);
    }
}

/* After a failure the rules in force stay, and nothing crosses until a survey succeeds. */
static gboolean adopt_survey(GError **error)
{
    g_autoptr(GitJob) job = g_steal_pointer(&git.survey);
    git_job_join(job);
    git.surveyed = job->clock.host;
    git.is_layout_current =
        !job->error && git_shares_follow(git.supervisor, job->layout, git.layout, &job->error);
    if (git.is_layout_current) {
        g_clear_pointer(&git.layout, git_layout_unref);
        git.layout = git_layout_ref(job->layout);
    } else {
        close_new_shares(job->layout);
        set_retry(TRUE, job->error);
        g_propagate_error(error, g_steal_pointer(&job->error));
    }
    return git.is_layout_current;
}

static gboolean on_surveyed(gpointer unused)
{
    adopt_survey(NULL);
    advance();
    return G_SOURCE_REMOVE;
}

static void begin_survey(GSourceFunc done)
{
    git.survey =
        git_survey_begin((GitJob){.supervisor = git.supervisor,
                                  .clock = git.announced,
                                  .layout = vm_git_layout_new(supervisor_vm(git.supervisor),
                                                              supervisor_settings(git.supervisor)),
                                  .watch = git.watch,
                                  .done = done});
}

static void advance(void)
{
    if (!git.survey && git.surveyed < git.announced.host)
        begin_survey(on_surveyed);
    GitClock next = {git.surveyed, git.announced.guest};
    /* A survey that is under way is waited for, unless the last one has not been used yet. */
    if (git.exchange || has_reached(next) || (git.survey && git.done.host >= git.surveyed) ||
        supervisor_is_paused(git.supervisor))
        return;
    if (!git.is_layout_current || !git.layout->guest_store) {
        git.done = next;
        let_waiters_go();
        return;
    }
    git.exchange = git_exchange_begin((GitJob){.supervisor = git.supervisor,
                                               .clock = next,
                                               .layout = git_layout_ref(git.layout),
                                               .guest_changed = git.done.guest < next.guest,
                                               .done = on_exchanged});
}

static void note_host_changes(void)
{
    git.announced.host += git_watch_changed(git.watch);
}

static gboolean on_host_event(int fd, GIOCondition condition, gpointer unused)
{
    note_host_changes();
    advance_soon();
    return G_SOURCE_CONTINUE;
}

static char *settled_path(void)
{
    g_autofree char *folder = vm_git_state_folder(supervisor_vm(git.supervisor));
    return g_build_filename(folder, VM_GIT_SETTLED, NULL);
}

/* Changes if anything replaces or writes the disk that holds the guest's git folders. */
static char *disk_identity(void)
{
    g_autofree char *path = vm_disk_path(supervisor_vm(git.supervisor), "data");
    struct stat status = {0};
    stat(path, &status);
    return g_strdup_printf("1 %ju %jd.%ld\n", (uintmax_t)status.st_ino,
                           (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    git.supervisor = supervisor;
    git.is_frozen =
        vm_is_throwaway(supervisor_vm(supervisor)) && !vm_is_sandbox(supervisor_vm(supervisor));
    git.waiters = g_array_new(FALSE, FALSE, sizeof(Waiter));
    git.told = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *folder = vm_git_state_folder(supervisor_vm(supervisor));
    git.is_first_start = access(folder, F_OK) < 0;

    /* A guest that is as the last exchange left it need not be asked. */
    g_autofree char *path = settled_path();
    g_autofree char *settled = file_read(path, 256, NULL, NULL);
    g_autofree char *identity = disk_identity();
    unlink(path);
    git.announced = (GitClock){1, g_strcmp0(settled, identity) != 0};
    if (!(git.watch = git_watch_new(error)))
        return FALSE;
    begin_survey(NULL);
    return TRUE;
}

static gboolean await_ready(Supervisor *supervisor, GError **error)
{
    if (!adopt_survey(error))
        return FALSE;
    advance();
    return TRUE;
}

static void guest_ready(Supervisor *supervisor)
{
    if (!git.is_frozen)
        g_unix_fd_add(git_watch_descriptor(git.watch), G_IO_IN, on_host_event, NULL);
}

void part_git_add_identity(GString *config)
{
    if (!git.layout || !git.layout->guest_store || git.layout->mirrors->len == 0)
        return;
    const GitMirror *mirror = git.layout->mirrors->pdata[0];
    g_autoptr(GArray) settings = git_tree_settings(mirror->first, NULL);
    if (settings)
        git_settings_for_guest(settings, "user.", config);
}

/* Git would not let the guest's root into the user's worktree. A VM has nobody else to fear. */
static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    wire_fields_add(fields, "env", "GIT_CONFIG_PARAMETERS='safe.directory=*'");
}

/* This part comes before the shares, so that a new share has its rules before it is served. */
static gboolean reload(Supervisor *supervisor, GError **error)
{
    if (git.survey)
        adopt_survey(NULL);
    git.announced.host += !git.is_frozen;
    begin_survey(NULL);
    gboolean adopted = adopt_survey(error);
    advance_soon();
    return adopted;
}

static void command_started(Supervisor *supervisor, Command *command)
{
    git.is_at_rest = FALSE;
    if (!git.is_frozen)
        note_host_changes();
    if (git.done.host < git.announced.host)
        wait_for((Waiter){.clock.host = git.announced.host, .command = command});
}

static void command_ended(Supervisor *supervisor, Command *command)
{
    if (!git.is_frozen)
        note_host_changes();
    if (command->status >= 0 && !command->is_detached)
        wait_for((Waiter){git.announced, command, .wants_notices = TRUE});
}

static void guest_event(Supervisor *supervisor, const char *name)
{
    if (g_str_equal(name, GIT_SYNC_EVENT) && !git.is_frozen) {
        git.announced.guest++;
        advance_soon();
    }
}

static void describe(Supervisor *supervisor, json_t *status)
{
    json_object_set_new(
        status, "git",
        json_pack("{sO?so}", "pending", git.pending, "failure", json_bytes(git.failure)));
    json_t *first = json_array_get(git.pending, 0);
    g_autofree char *summary = git.failure ? g_strdup(git.failure)
                               : first     ? vm_git_describe_pending(first)
                                           : NULL;
    if (summary)
        json_object_set_new(json_object_get(status, "summaries"), "Git", json_bytes(summary));
}

/* Takes up what a pause put off. */
static void tick(Supervisor *supervisor)
{
    git.is_at_rest = FALSE;
    advance_soon();
}

static gboolean is_busy(Supervisor *supervisor)
{
    return !has_reached(git.announced);
}

/* A hibernation ends here; after a snapshot the guest goes on, and so do the ticks. */
static gboolean save(Supervisor *supervisor, const char *folder, GError **error)
{
    git.is_at_rest = TRUE;
    return TRUE;
}

static void drain(Supervisor *supervisor)
{
    if (!git.is_frozen)
        wait_for((Waiter){.clock = git.announced});
    git.is_at_rest = TRUE;
}

static void stop(Supervisor *supervisor)
{
    /* Its guest is gone, so it ends soon; cut short, it would leave a lock in the repository. */
    gint64 deadline = deadline_after(STOP_WAIT_MS);
    gboolean was_idle = !git.exchange;
    while (git.exchange && !g_atomic_int_get(&git.exchange->has_finished) &&
           g_get_monotonic_time() < deadline)
        g_usleep(G_TIME_SPAN_MILLISECOND);
    if (git.is_at_rest && was_idle && !git.failure && git.done.guest >= git.announced.guest) {
        g_autofree char *path = settled_path();
        g_autofree char *identity = disk_identity();
        file_replace_volatile(path, identity, strlen(identity), NULL);
    }
}

static void sync_now(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    git.announced.host++;
    git.announced.guest++;
    if (supervisor_is_paused(supervisor) || git.is_frozen)
        supervisor_call_finish(call, NULL);
    else
        wait_for((Waiter){git.announced, .call = call});
}

static const SupervisorMethod methods[] = {{"git.sync", sync_now}, {0}};

const SupervisorPart part_git = {
    .start = start,
    .await_ready = await_ready,
    .guest_ready = guest_ready,
    .environment = environment,
    .reload = reload,
    .command_started = command_started,
    .command_ended = command_ended,
    .guest_event = guest_event,
    .describe = describe,
    .tick = tick,
    .is_busy = is_busy,
    .save = save,
    .drain = drain,
    .stop = stop,
    .methods = methods,
};
