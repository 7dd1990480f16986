#include "core/supervisor-private.h"

#include "common/files.h"
#include "common/process.h"
#include "core/memory-image.h"
#include "core/saved.h"
#include "core/vm-disks.h"
#include "core/vm-status.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define ORDERS_TIMEOUT_MS 30000
#define DEFAULT_CPU_LIMIT 8

/* Of each process's private memory. The guest's is shared, and bounded by its size. */
#define DETACHED_DATA_LIMIT ((rlim_t)8 << 30)

typedef struct {
    SupervisorTask task;
    void *data;
} Deferred;

guint supervisor_cpu_count(const Settings *settings)
{
    guint wanted = (guint)settings_number(settings, "vm.cpus");
    return wanted ? wanted : MIN(g_get_num_processors(), DEFAULT_CPU_LIMIT);
}

Vm *supervisor_vm(Supervisor *supervisor)
{
    return supervisor->vm;
}

const Settings *supervisor_settings(Supervisor *supervisor)
{
    return supervisor->settings;
}

const BootSet *supervisor_boot_set(Supervisor *supervisor)
{
    return supervisor->boot_set;
}

GuestPort *supervisor_guest_port(Supervisor *supervisor)
{
    return supervisor->machine ? supervisor->machine->port : NULL;
}

const char *supervisor_woken_from(Supervisor *supervisor)
{
    return supervisor->woken_from;
}

gint64 supervisor_processor_time(Supervisor *supervisor)
{
    return MAX(0, process_processor_time(supervisor->machine->pid));
}

guint64 supervisor_memory_in_use(Supervisor *supervisor)
{
    return memory_in_use(supervisor->machine->memory);
}

void supervisor_audit(Supervisor *supervisor, const char *kind, json_t *details)
{
    FOR_EACH_PART (part, audit)
        part->audit(supervisor, kind, details);
    json_decref(details);
}

gboolean supervisor_reload(Supervisor *supervisor, GError **error)
{
    Settings *settings =
        vm_reload(supervisor->vm, error) ? vm_settings(supervisor->vm, error) : NULL;
    if (!settings)
        return FALSE;
    settings_free(supervisor->settings);
    supervisor->settings = settings;

    /* One part's failure must not keep a tighter policy from another. */
    gboolean is_in_force = TRUE;
    FOR_EACH_PART (part, reload)
        is_in_force = part->reload(supervisor, is_in_force ? error : NULL) && is_in_force;
    supervisor_refresh_environment(supervisor);
    return is_in_force;
}

static void run_deferred(Supervisor *supervisor)
{
    g_clear_handle_id(&supervisor->hold_timer, g_source_remove);
    GQueue due = supervisor->after_holds;
    g_queue_init(&supervisor->after_holds);
    for (Deferred *deferred; (deferred = g_queue_pop_head(&due)); g_free(deferred))
        deferred->task(supervisor, deferred->data);
}

static gboolean on_holds_overdue(gpointer data)
{
    Supervisor *supervisor = data;
    g_message("going on without %u unfinished tasks", supervisor->holds);
    supervisor->hold_timer = 0;
    supervisor->holds = 0;
    run_deferred(supervisor);
    return G_SOURCE_REMOVE;
}

void supervisor_hold(Supervisor *supervisor)
{
    if (supervisor->holds++ == 0)
        supervisor->hold_timer =
            g_timeout_add(SUPERVISOR_HOLD_LIMIT_MS, on_holds_overdue, supervisor);
}

void supervisor_release(Supervisor *supervisor)
{
    if (supervisor->holds > 0 && --supervisor->holds == 0)
        run_deferred(supervisor);
}

void supervisor_after_holds(Supervisor *supervisor, SupervisorTask task, void *data)
{
    if (supervisor->holds == 0)
        task(supervisor, data);
    else
        g_queue_push_tail(&supervisor->after_holds,
                          g_memdup2(&(Deferred){task, data}, sizeof(Deferred)));
}

static gboolean set_flag(gpointer flag)
{
    *(gboolean *)flag = TRUE;
    return G_SOURCE_CONTINUE;
}

gboolean supervisor_wait(Supervisor *supervisor, const gboolean *is_done, int timeout_ms,
                         GError **error)
{
    gboolean is_overdue = FALSE;
    guint timer = g_timeout_add((guint)timeout_ms, set_flag, &is_overdue);
    while (!*is_done && !is_overdue && supervisor->state < SUPERVISOR_DRAINING)
        g_main_context_iteration(NULL, TRUE);
    g_source_remove(timer);
    if (supervisor->state >= SUPERVISOR_DRAINING)
        return error_set(error, VMCTL_ERROR_FAILED, "the VM stopped meanwhile");
    return *is_done || error_set(error, VMCTL_ERROR_TIMEOUT, "the guest did not answer in time");
}

static gboolean set_processors(Supervisor *supervisor, const char *command, SupervisorState state,
                               GError **error)
{
    if (supervisor->state > SUPERVISOR_PAUSED ||
        machine_health(supervisor->machine) == MACHINE_DYING)
        return error_set(error, VMCTL_ERROR_BUSY, "'%s' is stopping", vm_name(supervisor->vm));
    if (supervisor->state == state)
        return TRUE;
    if (machine_health(supervisor->machine) == MACHINE_FROZEN)
        return error_set(error, VMCTL_ERROR_FAILED,
                         "QEMU is frozen; end it with 'vmctl stop --force'");
    if (!qmp_client_do(supervisor->machine->qmp, command, NULL, error))
        return FALSE;
    supervisor->state = state;
    g_clear_pointer(&supervisor->pause_reason, g_free);
    return TRUE;
}

gboolean supervisor_pause(Supervisor *supervisor, const char *reason, GError **error)
{
    if (!set_processors(supervisor, "stop", SUPERVISOR_PAUSED, error))
        return FALSE;
    if (!reason || supervisor->pause_reason)
        return TRUE;
    supervisor->pause_reason = g_strdup(reason);
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = 0; i < commands->len; i++)
        command_notice(commands->pdata[i], "the VM is paused: %s", reason);
    return TRUE;
}

gboolean supervisor_is_paused(const Supervisor *supervisor)
{
    return supervisor->state == SUPERVISOR_PAUSED;
}

gboolean supervisor_resume(Supervisor *supervisor, GError **error)
{
    gboolean was_paused = supervisor->state == SUPERVISOR_PAUSED;
    if ((was_paused && !vm_check_room(supervisor->vm, 0, error)) ||
        !set_processors(supervisor, "cont", SUPERVISOR_RUNNING, error))
        return FALSE;
    if (was_paused)
        guest_port_request(supervisor->machine->port, "ping", NULL, NULL, NULL);
    return TRUE;
}

static void write_log(const char *domain, GLogLevelFlags level, const char *message, gpointer log)
{
    static GMutex mutex;
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format_iso8601(now);
    g_autofree char *line = g_strdup_printf("%s %s\n", time, message);
    g_mutex_lock(&mutex);
    bounded_log_write(log, line, strlen(line));
    g_mutex_unlock(&mutex);
}

/* Under systemd we inherit the manager's environment, but proxies, mirrors and the state folder
 * are as the user's shell has them. */
static gboolean adopt_environment(json_t *orders, GError **error)
{
    g_auto(GStrv) environment = json_dup_bytes_array(json_object_get(orders, "environment"));
    clearenv();
    for (char **variable = environment; *variable; variable++)
        putenv(g_strdup(*variable));

    const char *home = g_getenv("VMCTL_HOME");
    g_autofree char *folder = json_member_dup_bytes(orders, "folder");
    g_autofree char *absolute = home && *home ? g_canonicalize_filename(home, folder) : NULL;
    if (absolute)
        g_setenv("VMCTL_HOME", absolute, TRUE);
    return chdir("/") == 0 || error_errno(error, "cannot enter /");
}

static void limit_resources(const char *manager)
{
    /* Whoever started us may have ignored or blocked signals, as nohup does. */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (g_str_equal(manager, "detached"))
        setrlimit(RLIMIT_DATA, &(struct rlimit){DETACHED_DATA_LIMIT, DETACHED_DATA_LIMIT});

    /* If the host runs out of memory, a VM goes before the user's editor does. */
    file_write_setting("/proc/self/oom_score_adj", "500");
}

static int listen_in(const char *state_dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(state_dir, name, NULL);
    return socket_listen(path, error);
}

static gboolean claim_vm(Supervisor *supervisor, const char *state_dir, GError **error)
{
    g_autofree char *lock = g_build_filename(state_dir, VM_SUPERVISOR_LOCK, NULL);
    g_autofree char *log = g_build_filename(state_dir, VM_SUPERVISOR_LOG, NULL);
    g_autofree char *id = g_path_get_basename(state_dir);
    if ((supervisor->lock = file_lock(lock, FALSE, error)) < 0 ||
        (supervisor->control_listener = listen_in(state_dir, VM_CONTROL_SOCKET, error)) < 0 ||
        (supervisor->session_listener = listen_in(state_dir, VM_SESSION_SOCKET, error)) < 0 ||
        !(supervisor->vm = vm_open(id, error)))
        return FALSE;
    g_log_set_default_handler(write_log, bounded_log_open(log));
    vm_note_state(supervisor->vm, "running", NULL);
    return (supervisor->settings = vm_settings(supervisor->vm, error)) != NULL;
}

static void report_progress(Progress *progress, const char *step, double fraction)
{
    link_send(progress->data, json_pack("{ss? sf}", "progress", step, "fraction", fraction), NULL);
}

static void on_tether_message(Link *link, json_t *message, void *supervisor)
{
    if (!message)
        supervisor_end(supervisor, NULL);
}

static gboolean on_terminate(gpointer supervisor)
{
    supervisor_begin_stop(supervisor);
    return G_SOURCE_CONTINUE;
}

static void serve(Supervisor *supervisor, gboolean is_tethered)
{
    supervisor->started = g_get_real_time();
    supervisor_refresh_environment(supervisor);
    supervisor_serve_control(supervisor);
    supervisor_serve_sessions(supervisor);
    FOR_EACH_PART (part, guest_ready)
        part->guest_ready(supervisor);

    link_send(supervisor->launcher, json_pack("{s{}}", "result"), NULL);
    supervisor_shorten_chains(supervisor);
    if (supervisor->woken_from)
        saved_release(supervisor->vm, supervisor->woken_from);
    if (is_tethered)
        link_watch(supervisor->launcher, on_tether_message, supervisor);
    else
        g_clear_pointer(&supervisor->launcher, link_free);
    g_unix_signal_add(SIGTERM, on_terminate, supervisor);
    g_unix_signal_add(SIGINT, on_terminate, supervisor);
    if (supervisor->state != SUPERVISOR_ENDED)
        g_main_loop_run(supervisor->loop);
}

int supervisor_main(const char *state_dir)
{
    static Supervisor supervisor = {.lock = -1, .control_listener = -1, .session_listener = -1};
    g_autofree char *path = g_build_filename(state_dir, VM_LAUNCH_SOCKET, NULL);
    int fd = socket_connect(path, NULL);
    supervisor.launcher = fd >= 0 ? link_new(fd) : NULL;
    json_auto_t *orders =
        fd >= 0 ? link_receive(supervisor.launcher, ORDERS_TIMEOUT_MS, NULL) : NULL;
    supervisor.manager = json_member_dup_bytes(orders, "manager");
    if (!supervisor.manager)
        return 1;

    limit_resources(supervisor.manager);
    supervisor.loop = g_main_loop_new(NULL, FALSE);
    supervisor.stop_calls = g_ptr_array_new();
    Progress progress = {report_progress, supervisor.launcher};
    g_autoptr(GError) error = NULL;
    if (adopt_environment(orders, &error) && claim_vm(&supervisor, state_dir, &error) &&
        supervisor_start(&supervisor, json_member_string(orders, "saved"), &progress, &error))
        serve(&supervisor, json_member_bool(orders, "tethered"));
    else
        supervisor.crash_reason = g_strconcat("it did not start: ", error->message, NULL);

    supervisor_tear_down(&supervisor);
    if (error)
        link_send(supervisor.launcher, supervisor_error_message(error), NULL);
    return supervisor.crash_reason != NULL;
}
