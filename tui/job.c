#include "tui/job.h"

#include "core/vm-monitor.h"
#include "tui/detail.h"
#include "tui/dialog.h"
#include "tui/list.h"

#define BAR_WIDTH 20
#define SPIN_MS 150
#define OUTCOME_SHOWN (15 * G_TIME_SPAN_SECOND)

typedef struct {
    Work work;
    WorkFunc run;
    char *id, *label;
    User user;
    Progress progress;
    GError *error;
    GString *notices;
    const char *question;
    GAsyncQueue *answers;
    char *step; /* this and the fraction are under the lock */
    double fraction;
} Job;

enum { ANSWER_NO = 1, ANSWER_YES };

static GMutex progress_lock;
static GQueue jobs = G_QUEUE_INIT;
static guint spinner;
static char *outcome;
static gint64 outcome_time;

static void report(Progress *progress, const char *step, double fraction)
{
    Job *job = progress->data;
    g_mutex_lock(&progress_lock);
    g_free(job->step);
    job->step = g_strdup(step);
    job->fraction = step ? fraction : -1;
    g_mutex_unlock(&progress_lock);
}

static void notice(User *user, const char *text)
{
    Job *job = user->data;
    g_string_append_printf(job->notices, "%s\n", text);
}

static void on_answer(const char *answer, void *data)
{
    Job *job = data;
    g_async_queue_push(job->answers, GINT_TO_POINTER(answer ? ANSWER_YES : ANSWER_NO));
}

static gboolean show_question(void *data)
{
    Job *job = data;
    g_autofree char *text = g_strconcat(job->notices->str, job->question, NULL);
    g_string_truncate(job->notices, 0);
    dialog_open(DIALOG_QUESTION, job->label, text, on_answer, job);
    return G_SOURCE_REMOVE;
}

static gboolean confirm(User *user, const char *question)
{
    Job *job = user->data;
    job->question = question;
    g_idle_add(show_question, job);
    if (GPOINTER_TO_INT(g_async_queue_pop(job->answers)) == ANSWER_YES)
        return TRUE;
    job->run = NULL;
    return FALSE;
}

static gboolean finish(void *data)
{
    Job *job = data;
    g_queue_remove(&jobs, job);
    gboolean was_declined = !job->run;
    const char *notices = g_strdelimit(g_strchomp(job->notices->str), "\n", ' ');
    g_free(outcome);
    outcome = g_strdup_printf("%s: %s. %s", job->label,
                              was_declined ? "cancelled"
                              : job->error ? "failed"
                                           : "done",
                              notices);
    outcome_time = g_get_monotonic_time();
    if (job->error && !was_declined)
        dialog_open(DIALOG_NOTICE, job->label, job->error->message, NULL, NULL);
    vm_monitor_refresh(job->id);
    if (job->work.show)
        list_select(job->work.show);
    detail_refresh();
    screen_invalidate();

    g_clear_pointer(&job->work.vm, vm_free);
    g_clear_error(&job->error);
    json_decref(job->work.item);
    g_string_free(job->notices, TRUE);
    g_async_queue_unref(job->answers);
    g_free(job->work.text);
    g_free(job->work.show);
    g_free(job->step);
    g_free(job->label);
    g_free(job->id);
    g_free(job);
    return G_SOURCE_REMOVE;
}

static void *run_job(void *data)
{
    Job *job = data;
    if (job->id && !(job->work.vm = vm_open_damaged(job->id)))
        error_set(&job->error, VMCTL_ERROR_NOT_FOUND, "the VM has been removed");
    else
        job->run(&job->work, &job->error);
    g_idle_add(finish, job);
    return NULL;
}

static gboolean spin(void *unused)
{
    screen_invalidate();
    spinner = jobs.length ? spinner : 0;
    return spinner != 0;
}

void job_start(const char *label, WorkFunc run, const char *id, const char *text, json_t *item)
{
    Job *job = g_new(Job, 1);
    *job = (Job){
        .work = {.text = g_strdup(text), .item = json_deep_copy(item), .user = &job->user},
        .run = run,
        .id = g_strdup(id),
        .label = g_strdup(label),
        .user = {&job->progress, notice, confirm, job},
        .progress = {report, job},
        .notices = g_string_new(NULL),
        .answers = g_async_queue_new(),
        .fraction = -1,
    };
    g_queue_push_tail(&jobs, job);
    if (!spinner)
        spinner = g_timeout_add(SPIN_MS, spin, NULL);
    g_thread_unref(g_thread_new("job", run_job, job));
}

guint job_count(const char *id)
{
    guint count = 0;
    for (GList *each = jobs.head; each; each = each->next)
        count += !id || g_strcmp0(((Job *)each->data)->id, id) == 0;
    return count;
}

void job_draw_status(int y)
{
    const Job *job = g_queue_peek_tail(&jobs);
    gint64 now = g_get_monotonic_time();
    if (!job) {
        if (now - outcome_time < OUTCOME_SHOWN)
            screen_text(y, 1, COLS - 2, STYLE_PLAIN, outcome);
        return;
    }
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%c %s", "|/-\\"[now / 1000 / SPIN_MS % 4], job -> label);
    g_mutex_lock(&progress_lock);
    if (job->step)
        g_string_append_printf(line, ": %s", job->step);
    if (job->fraction >= 0) {
        g_string_append_c(line, ' ');
        for (int i = 0; i < BAR_WIDTH; i++)
            g_string_append(line, i < job->fraction * BAR_WIDTH ? "█" : "·");
    }
    g_mutex_unlock(&progress_lock);
    if (jobs.length > 1)
        g_string_append_printf(line, " (and %u more)", jobs.length - 1);
    screen_text(y, 1, COLS - 2, STYLE_WARNING, line->str);
}
