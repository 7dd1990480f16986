#include "core/git-worker.h"

#include "common/files.h"
#include "common/text.h"
#include "core/git-transport.h"
#include "core/git-vm.h"
#include "core/shares.h"
#include "share/git-guard.h"

#define SYNC_TIMEOUT_MS 10000

static char *objects_share_name(const char *path)
{
    g_autofree char *hash = text_short_hash(path, 12);
    return g_strconcat("objects-", hash, NULL);
}

static char *objects_guest_path(const char *path)
{
    g_autofree char *name = objects_share_name(path);
    return g_build_filename(WIRE_GUEST_SHARES, name, NULL);
}

static gboolean share_objects(Supervisor *supervisor, const GitLayout *layout, GError **error)
{
    /* The guest's own list names every folder; the host's would name paths that it lacks. */
    g_autoptr(ShareRules) rules = share_rules_new();
    share_rules_add(rules, SHARE_RULE_HIDE, "/info/*alternates", NULL);
    for (guint i = 0; i < layout->object_dirs->len; i++) {
        const char *path = layout->object_dirs->pdata[i];
        g_autofree char *name = objects_share_name(path);
        const Share share = {.name = name, .host_path = path, .read_only = TRUE, .rules = rules};
        if (!shares_add(supervisor, &share, error))
            return FALSE;
    }
    return TRUE;
}

gboolean git_shares_follow(Supervisor *supervisor, const GitLayout *layout,
                           const GitLayout *previous, GError **error)
{
    for (guint i = 0; previous && i < previous->object_dirs->len; i++) {
        const char *path = previous->object_dirs->pdata[i];
        g_autofree char *name = objects_share_name(path);
        if (!g_ptr_array_find_with_equal_func(layout->object_dirs, path, g_str_equal, NULL))
            shares_remove(supervisor, name);
    }
    for (guint i = 0; i < layout->shares->len; i++) {
        const GitShare *share = layout->shares->pdata[i];
        if (!shares_set_extra_rules(supervisor, share->host_path, share->extra, error))
            return FALSE;
    }
    return share_objects(supervisor, layout, error);
}

typedef struct {
    Supervisor *supervisor;
    GAsyncQueue *answer;
} SyncRequest;

static void on_synced(void *answer)
{
    g_async_queue_push(answer, answer);
    g_async_queue_unref(answer);
}

static gboolean ask_for_sync(gpointer data)
{
    const SyncRequest *request = data;
    shares_sync(request->supervisor, on_synced, request->answer);
    return G_SOURCE_REMOVE;
}

/* The guest's kernel caches the object folders, and must see the objects that it is told of. */
static void await_shares(Supervisor *supervisor)
{
    g_autoptr(GAsyncQueue) answer = g_async_queue_new();
    SyncRequest request = {supervisor, g_async_queue_ref(answer)};
    g_idle_add_full(G_PRIORITY_DEFAULT, ask_for_sync, g_memdup2(&request, sizeof request), g_free);
    g_async_queue_timeout_pop(answer, SYNC_TIMEOUT_MS * G_TIME_SPAN_MILLISECOND);
}

static gboolean run_in_guest(gpointer data, const char *const *argv, const GString *input,
                             int output_fd, guint64 limit, GError **error)
{
    const GitJob *job = data;
    await_shares(job->supervisor);
    return git_transport_run(job->socket_path, argv, input, output_fd, limit, error);
}

static gpointer finish(GitJob *job)
{
    g_atomic_int_set(&job->has_finished, TRUE);
    if (job->done)
        g_idle_add_full(G_PRIORITY_DEFAULT, job->done, job, NULL);
    return NULL;
}

static gpointer survey(gpointer data)
{
    GitJob *job = data;
    git_layout_discover(job->layout);
    if (git_watch_cover(job->watch, job->layout, &job->error) &&
        (!job->state_folder || folder_make(job->state_folder, &job->error)))
        git_guard_apply(job->layout, job->state_folder, &job->error);
    return finish(job);
}

static gpointer exchange(gpointer data)
{
    GitJob *job = data;
    const GitGuest guest = {job->vm_id,   job->state_folder,  WIRE_GUEST_PROGRAM,
                            run_in_guest, objects_guest_path, job};
    job->results = json_array();
    /* One repository's failure must not hold up the others. */
    for (guint i = 0; i < job->layout->mirrors->len; i++)
        json_array_append_new(job->results,
                              git_exchange(&guest, job->layout->mirrors->pdata[i],
                                           job->guest_changed, job->error ? NULL : &job->error));
    return finish(job);
}

static GitJob *begin(const GitJob *wanted, GThreadFunc work)
{
    GitJob *job = g_memdup2(wanted, sizeof *job);
    const Vm *vm = supervisor_vm(job->supervisor);
    job->vm_id = g_strdup(vm->id);
    job->state_folder = vm_is_throwaway(vm) ? NULL : vm_git_state_folder(vm);
    job->socket_path = vm_path(vm, VM_SESSION_SOCKET);
    job->thread = g_thread_new("git", work, job);
    return job;
}

GitJob *git_survey_begin(GitJob job)
{
    return begin(&job, survey);
}

GitJob *git_exchange_begin(GitJob job)
{
    return begin(&job, exchange);
}

void git_job_join(GitJob *job)
{
    if (job->thread)
        g_thread_join(g_steal_pointer(&job->thread));
    g_idle_remove_by_data(job);
}

void git_job_free(GitJob *job)
{
    git_job_join(job);
    git_layout_unref(job->layout);
    json_decref(job->results);
    g_clear_error(&job->error);
    g_free(job->vm_id);
    g_free(job->state_folder);
    g_free(job->socket_path);
    g_free(job);
}
