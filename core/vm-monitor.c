/* A VM that is not running is read again only when its folder changes. A live one is asked from a
 * thread of its own, one question at a time, so that a frozen one holds up nothing else. */
#include "core/vm-monitor.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "core/vm-control.h"
#include "core/vm-project.h"
#include "core/vm-status.h"

#include <sys/stat.h>

#define HISTORY_LENGTH 60
#define FAVOURED_PROJECT_AGE (10 * G_TIME_SPAN_SECOND)
#define LIVE_PROJECT_AGE (2 * G_TIME_SPAN_MINUTE)
#define RESTING_AGE (15 * G_TIME_SPAN_MINUTE)

typedef struct {
    json_t *status, *project, *cpu_history, *memory_history;
    gint64 folder_changed, read_at, project_read_at, cpu_time, cpu_read_at, seen_denials;
    gboolean is_live, is_asking, is_reading_project;
} Watched;

typedef struct {
    char *id;
    gboolean is_project;
    json_t *answer;
} Query;

static GHashTable *watched; /* by ID */
static GThreadPool *askers, *project_readers;
static void (*changed)(void);
static char *favoured;

static void watched_free(void *data)
{
    Watched *each = data;
    json_decref(each->status);
    json_decref(each->project);
    json_decref(each->cpu_history);
    json_decref(each->memory_history);
    g_free(each);
}

static void remember(json_t *history, gint64 value)
{
    if (json_array_size(history) == HISTORY_LENGTH)
        json_array_remove(history, 0);
    json_array_append_new(history, json_integer(value));
}

static void sample_use(Watched *each)
{
    pid_t pid = (pid_t)json_member_int(json_object_get(each->status, "pids"), "qemu");
    gint64 cpu_time = process_processor_time(pid);
    if (cpu_time < 0) {
        json_array_clear(each->cpu_history);
        json_array_clear(each->memory_history);
        each->cpu_read_at = 0;
        return;
    }
    gint64 now = g_get_monotonic_time();
    if (now - each->cpu_read_at < G_TIME_SPAN_SECOND)
        return;
    if (each->cpu_read_at)
        remember(each->cpu_history,
                 100 * MAX(0, cpu_time - each->cpu_time) / (now - each->cpu_read_at));
    remember(each->memory_history, json_member_int(each->status, "memory_used"));
    each->cpu_time = cpu_time;
    each->cpu_read_at = now;
}

static void add_need(json_t *needs, gboolean holds, const char *topic, const char *text)
{
    if (holds)
        json_array_append_new(needs, json_pack("{ss ss}", "topic", topic, "text", text));
}

static gint64 denials_of(const Watched *each)
{
    return json_member_int(json_object_get(each->status, "network"), "denials");
}

static void complete_status(Watched *each)
{
    json_t *status = each->status;
    if (!status)
        return;
    const char *checked = json_member_string(json_object_get(status, "check"), "result");
    json_t *questions = json_object_get(json_object_get(status, "network"), "questions");
    json_t *pending = json_object_get(json_object_get(status, "git"), "pending");
    each->seen_denials = MIN(each->seen_denials, denials_of(each));
    json_t *needs = json_array();
    add_need(needs, g_strcmp0(checked, "breach") == 0, "check", "The last check found a breach");
    add_need(needs, g_strcmp0(json_member_string(status, "state"), "crashed") == 0, "log",
             "It has crashed");
    add_need(needs, json_array_size(questions) > 0, "network", "A connection waits for an answer");
    add_need(needs, denials_of(each) > each->seen_denials, "network", "A connection was blocked");
    add_need(needs, json_array_size(pending) > 0, "files", "A git change waits for review");
    add_need(needs, json_member_bool(each->project, "proposes"), "trust",
             "The project proposes settings");
    json_object_update_new(status, json_pack("{so sO? sO sO}", "needs", needs, "project",
                                             each->project, "cpu_history", each->cpu_history,
                                             "memory_history", each->memory_history));
    changed();
}

static void set_status(Watched *each, json_t *status)
{
    const char *state = json_member_string(status, "state");
    each->is_live =
        !g_strv_contains((const char *[]){"stopped", "hibernated", "crashed", NULL}, state);
    json_decref(each->status);
    each->status = status;
    sample_use(each);
    complete_status(each);
}

static gboolean deliver(void *data)
{
    Query *query = data;
    Watched *each = g_hash_table_lookup(watched, query->id);
    if (each && query->is_project) {
        each->is_reading_project = FALSE;
        json_decref(each->project);
        each->project = g_steal_pointer(&query->answer);
        complete_status(each);
    } else if (each) {
        each->is_asking = FALSE;
        if (query->answer)
            set_status(each, g_steal_pointer(&query->answer));
    }
    json_decref(query->answer);
    g_free(query->id);
    g_free(query);
    return G_SOURCE_REMOVE;
}

static void answer_query(void *data, void *unused)
{
    Query *query = data;
    g_autoptr(Vm) vm = query->is_project ? vm_open(query->id, NULL) : vm_open_damaged(query->id);
    if (vm)
        query->answer = query->is_project ? vm_project_describe(vm) : vm_status(vm);
    g_idle_add(deliver, query);
}

static void ask(const char *id, gboolean is_project)
{
    Query *query = g_new(Query, 1);
    *query = (Query){g_strdup(id), is_project, NULL};
    g_thread_pool_push(is_project ? project_readers : askers, query, NULL);
}

static void look_at_project(const char *id, Watched *each)
{
    gint64 now = g_get_monotonic_time();
    gint64 age = g_strcmp0(id, favoured) == 0 ? FAVOURED_PROJECT_AGE
                 : each->is_live              ? LIVE_PROJECT_AGE
                                              : RESTING_AGE;
    if (each->is_reading_project || (each->project_read_at && now - each->project_read_at < age))
        return;
    each->is_reading_project = TRUE;
    each->project_read_at = now;
    ask(id, TRUE);
}

static void look_at(const char *folder, const char *id)
{
    g_autofree char *path = g_build_filename(folder, id, NULL);
    struct stat status;
    if (*id == '.' || stat(path, &status) < 0)
        return;
    Watched *each = g_hash_table_lookup(watched, id);
    gboolean is_new = !each;
    if (is_new) {
        each = g_new0(Watched, 1);
        each->cpu_history = json_array();
        each->memory_history = json_array();
        g_hash_table_insert(watched, g_strdup(id), each);
    }
    gint64 now = g_get_monotonic_time();
    gint64 folder_changed = status.st_mtim.tv_sec * G_USEC_PER_SEC + status.st_mtim.tv_nsec / 1000;
    gboolean is_stale = folder_changed != each->folder_changed || now - each->read_at > RESTING_AGE;
    if (!each->is_asking && (each->is_live || is_stale)) {
        each->folder_changed = folder_changed;
        each->read_at = now;
        g_autoptr(Vm) vm = each->is_live ? NULL : vm_open_damaged(id);
        each->is_asking = each->is_live || (vm && vm_is_alive(vm));
        if (each->is_asking)
            ask(id, FALSE);
        else if (vm)
            set_status(each, vm_status(vm));
    }
    /* Not in the first round, where running git would delay the first statuses. */
    if (!is_new)
        look_at_project(id, each);
}

static gboolean is_gone(void *id, void *each, void *ids)
{
    return !g_strv_contains(ids, id);
}

static gboolean look_at_all(void *unused)
{
    g_autofree char *folder = paths_data("vms", NULL);
    g_auto(GStrv) ids = folder_list(folder);
    if (g_hash_table_foreach_remove(watched, is_gone, ids))
        changed();
    for (char **id = ids; *id; id++)
        look_at(folder, *id);
    return G_SOURCE_CONTINUE;
}

void vm_monitor_start(void (*on_change)(void))
{
    changed = on_change;
    watched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, watched_free);
    g_thread_pool_set_max_unused_threads(-1);
    askers = g_thread_pool_new(answer_query, NULL, -1, FALSE, NULL);
    project_readers = g_thread_pool_new(answer_query, NULL, 1, FALSE, NULL);
    look_at_all(NULL);
    g_timeout_add_seconds(VM_MONITOR_PERIOD_SECONDS, look_at_all, NULL);
}

json_t *vm_monitor_statuses(void)
{
    json_t *statuses = json_array();
    g_autoptr(GList) all = g_hash_table_get_values(watched);
    for (GList *each = all; each; each = each->next)
        json_array_append(statuses, ((Watched *)each->data)->status);
    return statuses;
}

static gboolean is_awaited(void *id, void *data, void *unused)
{
    const Watched *each = data;
    return each->is_asking && !each->status;
}

gboolean vm_monitor_is_complete(void)
{
    return !g_hash_table_find(watched, is_awaited, NULL);
}

void vm_monitor_refresh(const char *id)
{
    Watched *each = id ? g_hash_table_lookup(watched, id) : NULL;
    if (each)
        each->folder_changed = each->project_read_at = 0;
    look_at_all(NULL);
}

void vm_monitor_favour(const char *id)
{
    g_free(favoured);
    favoured = g_strdup(id);
}

void vm_monitor_acknowledge_denials(const char *id)
{
    Watched *each = g_hash_table_lookup(watched, id);
    if (each && each->seen_denials != denials_of(each)) {
        each->seen_denials = denials_of(each);
        complete_status(each);
    }
}
