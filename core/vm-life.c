#include "core/vm-life.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"
#include "core/saved.h"
#include "core/supervisor.h"
#include "core/trust.h"
#include "core/vm-disks.h"
#include "systemd/unit.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define SUPERVISOR_APPEAR_MS 30000
#define START_STEP_TIMEOUT_MS 600000
#define SETTLE_TIMEOUT_MS 120000
#define FORCE_PATIENCE_MS 2000
#define POLL_INTERVAL_US 5000

/* For QEMU's translated code and caches, the file server and the gateway. */
#define MEMORY_OVERHEAD ((guint64)1536 << 20)
#define TASK_LIMIT 8192 /* the gateway has a thread for each connection */

static void leave_session(gpointer unused)
{
    setsid();
}

/* Returns how it runs: "systemd" or "detached". */
static const char *spawn_supervisor(const Vm *vm, const Settings *settings, GError **error)
{
    g_autofree char *self = program_self();
    const char *argv[] = {self, SUPERVISOR_VERB, vm->state_dir, NULL};
    if (unit_manager_is_present()) {
        /* The hash tells apart VMs of one name in different state folders. */
        g_autofree char *hash = text_short_hash(vm->state_dir, 8);
        g_autofree char *instance = g_strdup_printf("%s-%s", vm_name(vm), hash);
        UnitLimits limits = {(guint64)settings_number(settings, "vm.memory") + MEMORY_OVERHEAD,
                             supervisor_cpu_count(settings) + 1, TASK_LIMIT};
        return unit_start(instance, argv, &limits, error) ? "systemd" : NULL;
    }
    return g_spawn_async("/", (char **)argv, NULL,
                         G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL, leave_session,
                         NULL, NULL, error)
               ? "detached"
               : NULL;
}

/* The supervisor calls back, so that it gets the user's environment, and the user its progress and
 * its errors, in the same way whoever started it. */
static Link *launch(Vm *vm, const char *saved, gboolean is_tethered, User *user, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings || !vm_disks_prepare(vm, settings, saved != NULL, user, error))
        return NULL;
    g_autofree char *path = vm_path(vm, VM_LAUNCH_SOCKET);
    auto_fd listener = socket_listen(path, error);
    const char *manager = listener >= 0 ? spawn_supervisor(vm, settings, error) : NULL;
    if (!manager)
        return NULL;
    int fd = fd_wait(listener, POLLIN, deadline_after(SUPERVISOR_APPEAR_MS))
                 ? accept4(listener, NULL, NULL, SOCK_CLOEXEC)
                 : -1;
    if (fd < 0) {
        error_set(error, VMCTL_ERROR_FAILED, "the supervisor did not start; try 'vmctl doctor'");
        return NULL;
    }

    g_autoptr(Link) link = link_new(fd);
    g_auto(GStrv) environment = g_get_environ();
    g_autofree char *folder = g_get_current_dir();
    json_t *orders = json_pack(
        "{so so ss sb ss*}", "environment", json_bytes_array((const char *const *)environment),
        "folder", json_bytes(folder), "manager", manager, "tethered", is_tethered, "saved", saved);
    if (!link_send(link, orders, error))
        return NULL;
    if (!is_tethered)
        trust_mention_proposal(vm, user);
    json_auto_t *result = vm_call_finish(link, START_STEP_TIMEOUT_MS, user, error);
    return result ? g_steal_pointer(&link) : NULL;
}

static gboolean await_end(const Vm *vm, GError **error)
{
    for (gint64 deadline = deadline_after(SETTLE_TIMEOUT_MS); vm_is_alive(vm);
         g_usleep(POLL_INTERVAL_US)) {
        if (g_get_monotonic_time() > deadline)
            return error_set(error, VMCTL_ERROR_TIMEOUT,
                             "a process of '%s' will not end; look for a hung disk on the host",
                             vm_name(vm));
    }
    return TRUE;
}

gboolean vm_launch(Vm *vm, const char *saved, Link **tether, User *user, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autofree char *hibernated = saved ? NULL : saved_hibernation(vm, &failure);
    g_autoptr(Link) link =
        failure ? NULL : launch(vm, saved ? saved : hibernated, tether != NULL, user, &failure);
    gboolean had_memory = saved || vm_is_hibernated(vm) || hibernated;
    if (error_is(failure, VMCTL_ERROR_STALE)) {
        if (had_memory)
            user_notice(user, "'%s' starts from its disks, without its saved processes: %s",
                        vm_name(vm), failure->message);
        g_clear_error(&failure);
        if (await_end(vm, &failure) && saved_forget_hibernation(vm, &failure))
            link = launch(vm, NULL, tether != NULL, user, &failure);
    }
    if (!link) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return FALSE;
    }
    if (tether)
        *tether = g_steal_pointer(&link);
    return TRUE;
}

static gboolean try_start(Vm *vm, User *user, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    if (lock < 0)
        return FALSE;
    if (!vm_is_alive(vm))
        return vm_launch(vm, NULL, NULL, user, error);

    g_autoptr(GError) failure = NULL;
    if (vm_resume(vm, &failure))
        return TRUE;
    if (error_is(failure, VMCTL_ERROR_CLOSED))
        failure->code = VMCTL_ERROR_BUSY;
    g_propagate_error(error, g_steal_pointer(&failure));
    return FALSE;
}

gboolean vm_start(Vm *vm, User *user, GError **error)
{
    /* BUSY is a supervisor on its way in or out. */
    for (gint64 deadline = deadline_after(SETTLE_TIMEOUT_MS);; g_usleep(POLL_INTERVAL_US)) {
        g_autoptr(GError) failure = NULL;
        if (try_start(vm, user, &failure))
            return TRUE;
        if (!error_is(failure, VMCTL_ERROR_BUSY) || g_get_monotonic_time() > deadline) {
            g_propagate_prefixed_error(error, g_steal_pointer(&failure),
                                       "cannot start '%s': ", vm_name(vm));
            return FALSE;
        }
    }
}

Link *vm_start_tethered(Vm *vm, User *user, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    Link *link = NULL;
    if (lock >= 0 && vm_launch(vm, NULL, &link, user, error))
        return link;
    g_prefix_error(error, "cannot start the VM: ");
    if (vm_is_throwaway(vm))
        vm_delete_folder(vm, NULL);
    return NULL;
}

/* Its children die with it. */
static void kill_supervisor(Link *link)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(link_fd(link), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0)
        kill(peer.pid, SIGKILL);
}

static gboolean stop(Vm *vm, gboolean force, gboolean keep, GError **error)
{
    gint64 deadline = deadline_after(SETTLE_TIMEOUT_MS);
    while (vm_is_alive(vm)) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(Link) link =
            vm_call_begin(vm, "stop", json_pack("{sb sb}", "force", force, "keep", keep), NULL);
        json_auto_t *result =
            link ? vm_call_finish(link, force ? FORCE_PATIENCE_MS : VM_CALL_TIMEOUT_MS, NULL,
                                  &failure)
                 : NULL;
        /* The supervisor answers after it has let go of its lock, which another may then take. */
        if (result)
            break;
        if (force && link) {
            kill_supervisor(link);
        } else if (failure && !error_is(failure, VMCTL_ERROR_CLOSED)) {
            return error_set(error, VMCTL_ERROR_FAILED,
                             "cannot stop '%s': %s; 'vmctl stop --force' cuts its power",
                             vm_name(vm), failure->message);
        }
        if (g_get_monotonic_time() > deadline)
            return await_end(vm, error);
        g_usleep(POLL_INTERVAL_US);
    }

    /* Whatever ended it, it is now as the user wants it. */
    g_autofree char *last_state = vm_path(vm, VM_LAST_STATE);
    if (!vm_is_alive(vm))
        unlink(last_state);
    return TRUE;
}

gboolean vm_stop(Vm *vm, gboolean force, GError **error)
{
    /* A hibernated guest is woken, so that its programs can end as they wish. */
    if (vm_is_hibernated(vm) &&
        !(force ? saved_forget_hibernation(vm, error) : vm_start(vm, NULL, error)))
        return FALSE;
    return stop(vm, force, FALSE, error);
}

gboolean vm_halt(Vm *vm, GError **error)
{
    return stop(vm, TRUE, TRUE, error);
}

gboolean vm_hibernate(Vm *vm, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    if (lock < 0 || vm_is_hibernated(vm))
        return lock >= 0;
    g_autoptr(Link) link = vm_call_begin(vm, "hibernate", NULL, error);
    json_auto_t *result = link ? vm_call_finish(link, START_STEP_TIMEOUT_MS, NULL, error) : NULL;
    return result != NULL;
}

gboolean vm_pause(const Vm *vm, GError **error)
{
    json_auto_t *result = vm_call(vm, "pause", NULL, error);
    return result != NULL;
}

gboolean vm_resume(const Vm *vm, GError **error)
{
    json_auto_t *result = vm_call(vm, "resume", NULL, error);
    return result != NULL;
}
