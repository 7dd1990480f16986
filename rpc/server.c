#include "rpc/server.h"

#include "common/files.h"

#include <errno.h>
#include <glib-unix.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#define READ_SIZE ((gsize)256 << 10)
#define IDLE_THREADS 8
#define UNSENT_LIMIT 4096 /* of messages from threads that may not wait */
#define LAST_CALLS_PATIENCE_MS 5000
#define FIRST_FAILURE_CODE (-32000)

typedef struct {
    json_t *answers;
    gsize unanswered;
} Batch;

typedef struct {
    RpcCall call;
    json_t *request;
    Batch *batch;
    gboolean is_withdrawn;
} Job;

/* There is one standard input, so there is one server. */
static struct {
    const RpcProtocol *protocol;
    const SandboxesConfig *config;
    Sandboxes *sandboxes;
    GMainLoop *loop;
    GThreadPool *workers;
    GThreadPool *sender;
    int unsent; /* atomic */
    GString *input;
    gboolean is_skipping_line;

    GMutex mutex; /* for what follows, and for batches */
    GCond job_ended;
    GQueue jobs;
    gboolean has_input_ended;
} server;

static const char *const error_kinds[] = {
    [VMCTL_ERROR_FAILED] = "failed",       [VMCTL_ERROR_INVALID] = "invalid",
    [VMCTL_ERROR_NOT_FOUND] = "not-found", [VMCTL_ERROR_EXISTS] = "exists",
    [VMCTL_ERROR_BUSY] = "busy",           [VMCTL_ERROR_TIMEOUT] = "timeout",
    [VMCTL_ERROR_CLOSED] = "closed",       [VMCTL_ERROR_REFUSED] = "refused",
};

json_t *rpc_done(gboolean has_succeeded)
{
    return has_succeeded ? json_object() : NULL;
}

const RpcMethod *rpc_method_find(const RpcMethod *table, const char *name)
{
    while (table->name && g_strcmp0(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}

gboolean rpc_call_is_cancelled(const RpcCall *call)
{
    return fd_wait(call->cancel, POLLIN, 0);
}

static gboolean quit(gpointer unused)
{
    g_main_loop_quit(server.loop);
    return G_SOURCE_REMOVE;
}

void rpc_shut_down(void)
{
    g_idle_add_full(G_PRIORITY_HIGH, quit, NULL, NULL);
}

static void send_now(json_t *message)
{
    static GMutex writing;
    json_auto_t *owned = message;
    g_autofree char *line = json_dumps(owned, JSON_COMPACT);
    gsize length = strlen(line);
    line[length] = '\n';
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writing);
    if (!fd_write_all(STDOUT_FILENO, line, length + 1))
        rpc_shut_down();
}

static void send_queued(gpointer message, gpointer unused)
{
    send_now(message);
    g_atomic_int_add(&server.unsent, -1);
}

static void send_later(json_t *message)
{
    if (g_atomic_int_get(&server.unsent) < UNSENT_LIMIT) {
        g_atomic_int_inc(&server.unsent);
        g_thread_pool_push(server.sender, message, NULL);
    } else {
        json_decref(message);
        rpc_shut_down();
    }
}

void rpc_notify(const char *method, json_t *params)
{
    json_t *message = json_pack("{ss ss so}", "jsonrpc", "2.0", "method", method, "params", params);
    /* From a call's thread it goes out at once, and so before the call's answer. */
    if (g_main_context_is_owner(NULL))
        send_later(message);
    else
        send_now(message);
}

/* Steals @data. */
static json_t *error_answer(json_t *id, const GError *error, json_t *data)
{
    int code = error->code;
    if (error->domain != RPC_ERROR) {
        gboolean is_ours = error->domain == VMCTL_ERROR && (gsize)code < G_N_ELEMENTS(error_kinds);
        int kind = is_ours ? code : VMCTL_ERROR_FAILED;
        code = kind == VMCTL_ERROR_INVALID ? RPC_INVALID_PARAMS : FIRST_FAILURE_CODE;
        data = json_pack("{ss}", "kind", error_kinds[kind]);
    }
    g_autofree char *message = g_utf8_make_valid(error->message, -1);
    return json_pack("{ss sO? s{si ss so*}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", message, "data", data);
}

static json_t *refusal(json_t *id, int code, const char *message)
{
    g_autoptr(GError) error = g_error_new_literal(RPC_ERROR, code, message);
    return error_answer(id, error, NULL);
}

/* Steals @answer, which may be NULL. Returns what is now to be sent, if anything. */
static json_t *settle(Batch *batch, json_t *answer)
{
    if (!batch)
        return answer;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server.mutex);
    if (answer)
        json_array_append_new(batch->answers, answer);
    if (--batch->unanswered > 0)
        return NULL;
    json_auto_t *answers = batch->answers;
    g_free(batch);
    return json_array_size(answers) ? g_steal_pointer(&answers) : NULL;
}

static void end_job(Job *job)
{
    g_mutex_lock(&server.mutex);
    g_queue_remove(&server.jobs, job);
    if (server.has_input_ended && !server.jobs.length)
        rpc_shut_down();
    g_cond_broadcast(&server.job_ended);
    g_mutex_unlock(&server.mutex);
    fd_clear(&job->call.cancel);
    json_decref(job->call.params);
    json_decref(job->call.id);
    json_decref(job->request);
    g_free(job);
}

static void work(gpointer data, gpointer unused)
{
    Job *job = data;
    RpcCall *call = &job->call;
    g_autoptr(GError) error = NULL;
    json_auto_t *result = server.protocol->answer(call, &error);
    json_auto_t *answer =
        result ? json_pack("{ss sO? sO}", "jsonrpc", "2.0", "id", call->id, "result", result)
               : error_answer(call->id, error, call->error_data);
    gboolean is_wanted =
        call->id && (server.protocol->answers_cancelled || !g_atomic_int_get(&job->is_withdrawn));
    json_t *due = settle(job->batch, is_wanted ? g_steal_pointer(&answer) : NULL);
    if (due)
        send_now(due);
    end_job(job);
}

/* A NULL @id means all. */
static void cancel_jobs(const json_t *id)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server.mutex);
    for (GList *link = server.jobs.head; link; link = link->next) {
        Job *job = link->data;
        if (id && !json_equal(job->call.id, id))
            continue;
        g_atomic_int_set(&job->is_withdrawn, id != NULL);
        eventfd_write(job->call.cancel, 1);
    }
}

static gboolean start_job(json_t *request, Batch *batch)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server.mutex);
    int cancel = server.jobs.length < RPC_CALL_LIMIT ? eventfd(0, EFD_CLOEXEC) : -1;
    if (cancel < 0)
        return FALSE;
    json_t *params = json_object_get(request, "params");
    Job *job = g_new0(Job, 1);
    job->request = json_incref(request);
    job->batch = batch;
    job->call = (RpcCall){.id = json_incref(json_object_get(request, "id")),
                          .method = json_member_string(request, "method"),
                          .params = json_is_object(params) ? json_incref(params) : json_object(),
                          .cancel = cancel,
                          .sandboxes = server.sandboxes,
                          .config = server.config};
    g_queue_push_tail(&server.jobs, job);
    g_thread_pool_push(server.workers, job, NULL);
    return TRUE;
}

/* Returns whether a job will answer. If not, *@answer is the answer, or NULL if none is due. */
static gboolean take_request(json_t *request, Batch *batch, json_t **answer)
{
    json_t *id = json_object_get(request, "id");
    json_t *params = json_object_get(request, "params");
    const char *method = json_member_string(request, "method");
    gboolean has_good_id = !id || json_is_string(id) || json_is_number(id) || json_is_null(id);
    if (!method || !has_good_id || g_strcmp0(json_member_string(request, "jsonrpc"), "2.0") != 0) {
        *answer = refusal(has_good_id ? id : NULL, RPC_INVALID_REQUEST,
                          "a request is an object with \"jsonrpc\": \"2.0\" and a \"method\"");
    } else if (params && !json_is_object(params) && !json_is_null(params)) {
        *answer = id ? refusal(id, RPC_INVALID_PARAMS, "give \"params\" as an object") : NULL;
    } else if (g_str_equal(method, server.protocol->cancel_method) && !id) {
        json_t *withdrawn = json_object_get(params, server.protocol->cancel_member);
        if (withdrawn)
            cancel_jobs(withdrawn);
    } else if (start_job(request, batch)) {
        return TRUE;
    } else if (id) {
        g_autoptr(GError) error = NULL;
        error_set(&error, VMCTL_ERROR_BUSY, "too many calls are under way; wait for some to end");
        *answer = error_answer(id, error, NULL);
    }
    return FALSE;
}

static void take_line(const char *line, gsize length)
{
    json_error_t failure;
    json_auto_t *message = json_loadb(line, length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &failure);
    if (!message) {
        if (strspn(line, " \t\r") < length)
            send_later(refusal(NULL, RPC_PARSE_ERROR, failure.text));
        return;
    }
    gsize count = json_array_size(message);
    Batch *batch = count ? g_memdup2(&(Batch){json_array(), count}, sizeof(Batch)) : NULL;
    for (gsize i = 0; i < MAX(count, 1); i++) {
        json_t *answer = NULL;
        if (!take_request(count ? json_array_get(message, i) : message, batch, &answer) &&
            (answer = settle(batch, answer)))
            send_later(answer);
    }
}

static void take_lines(gsize scanned)
{
    GString *input = server.input;
    gsize start = 0;
    for (char *end; (end = memchr(input->str + scanned, '\n', input->len - scanned));) {
        scanned = (gsize)(end - input->str) + 1;
        if (!server.is_skipping_line)
            take_line(input->str + start, scanned - 1 - start);
        server.is_skipping_line = FALSE;
        start = scanned;
    }
    g_string_erase(input, 0, (gssize)start);
    if (input->len > RPC_MESSAGE_LIMIT && !server.is_skipping_line) {
        send_later(refusal(NULL, RPC_INVALID_REQUEST,
                           "a message is over 128 MiB; send large data in parts"));
        server.is_skipping_line = TRUE;
    }
    if (server.is_skipping_line)
        g_string_truncate(input, 0);
}

static gboolean on_input(int fd, GIOCondition condition, gpointer unused)
{
    gsize old_length = server.input->len;
    g_string_set_size(server.input, old_length + READ_SIZE);
    gssize count = read(fd, server.input->str + old_length, READ_SIZE);
    gboolean has_ended = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
    g_string_truncate(server.input, old_length + (gsize)MAX(count, 0));
    if (has_ended)
        g_string_append_c(server.input, '\n');
    take_lines(old_length);
    if (!has_ended)
        return G_SOURCE_CONTINUE;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server.mutex);
    server.has_input_ended = TRUE;
    if (!server.protocol->finishes_calls || !server.jobs.length)
        rpc_shut_down();
    return G_SOURCE_REMOVE;
}

static gboolean on_reader_gone(int fd, GIOCondition condition, gpointer unused)
{
    return quit(NULL);
}

/* What has not ended by then, such as the building of an image, ends with the process. */
static void await_last_calls(void)
{
    gint64 deadline = deadline_after(LAST_CALLS_PATIENCE_MS);
    g_mutex_lock(&server.mutex);
    while (server.jobs.length && g_cond_wait_until(&server.job_ended, &server.mutex, deadline))
        continue;
    g_mutex_unlock(&server.mutex);
    while (g_atomic_int_get(&server.unsent) > 0 && g_get_monotonic_time() < deadline)
        g_usleep(1000);
}

gboolean rpc_serve(const RpcProtocol *protocol, const SandboxesConfig *config, GError **error)
{
    /* Ctrl-C is for the client, which may outlive it, as an interactive Python does. */
    if (!isatty(STDIN_FILENO))
        signal(SIGINT, SIG_IGN);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    if (!(server.sandboxes = sandboxes_new(config, error)))
        return FALSE;
    server.protocol = protocol;
    server.config = config;
    server.input = g_string_new(NULL);
    server.loop = g_main_loop_new(NULL, FALSE);
    g_thread_pool_set_max_unused_threads(IDLE_THREADS);
    server.workers = g_thread_pool_new(work, NULL, -1, FALSE, NULL);
    server.sender = g_thread_pool_new(send_queued, NULL, 1, FALSE, NULL);
    g_unix_fd_add(STDIN_FILENO, G_IO_IN, on_input, NULL);
    g_unix_fd_add(STDOUT_FILENO, G_IO_ERR | G_IO_HUP, on_reader_gone, NULL);
    g_main_loop_run(server.loop);

    cancel_jobs(NULL);
    sandboxes_close(server.sandboxes);
    await_last_calls();
    return TRUE;
}
