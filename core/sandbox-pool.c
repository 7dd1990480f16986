/* One thread fills the pool, a VM at a time, so that it never takes more than a core from the
 * sandboxes that are in use. */
#include "core/sandbox-pool.h"

#include "common/files.h"
#include "core/vm-exec.h"
#include "images/base/image.h"

/* The first command in a new sandbox should not compete with the start of its replacement. */
#define REFILL_DELAY_MS 50
#define WARM_UP_LIMIT_MS 1000
#define CLOSE_PATIENCE_MS 5000

struct SandboxPool {
    GMutex mutex;
    GCond changed;
    char *owner;
    guint limit, given_out;

    json_t *machine;
    guint size;
    gboolean is_pinned;
    GQueue ready;

    GThread *filler;
    gint64 refill_time;
    gboolean is_starting;
    gboolean is_start_awaited; /* somebody will take the VM that is starting */
    GError *failure;           /* no more are started until somebody asks for one */
};

void tethered_vm_free(TetheredVm *tethered)
{
    g_clear_pointer(&tethered->tether, link_free);
    g_clear_pointer(&tethered->vm, vm_free);
    g_free(tethered);
}

static TetheredVm *start_vm(const char *owner, json_t *machine, User *user, GError **error)
{
    g_autoptr(TetheredVm) made = g_new0(TetheredVm, 1);
    made->vm = vm_create(NULL,
                         json_pack("{sb ss so}", "throwaway", TRUE, "owner", owner, "settings",
                                   json_deep_copy(machine)),
                         error);
    made->tether = made->vm ? vm_start_tethered(made->vm, user, error) : NULL;
    return made->tether ? g_steal_pointer(&made) : NULL;
}

/* A VM that is starting for somebody who waits is counted already. */
static guint wanted_count(const SandboxPool *pool)
{
    return MIN(pool->size, pool->limit - pool->given_out) + (guint)pool->is_start_awaited;
}

static void trim_to(SandboxPool *pool, guint count)
{
    while (pool->ready.length > count)
        tethered_vm_free(g_queue_pop_tail(&pool->ready));
    g_cond_broadcast(&pool->changed);
}

/* A guest's first command reads libc and the shell from disk, which can be done while it waits. */
static void warm_up(const Vm *vm)
{
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){WIRE_GUEST_PROGRAM, "shell", "-c", ":", NULL};
    command.is_internal = TRUE;
    command.timeout_ms = WARM_UP_LIMIT_MS;
    vm_exec_if_running(vm, &command, NULL, NULL);
}

static void start_one(SandboxPool *pool)
{
    json_auto_t *machine = json_deep_copy(pool->machine);
    g_autoptr(GError) failure = NULL;
    pool->is_starting = TRUE;
    g_mutex_unlock(&pool->mutex);
    g_autoptr(TetheredVm) made = start_vm(pool->owner, machine, NULL, &failure);
    g_mutex_lock(&pool->mutex);
    if (made && pool->machine && !pool->is_start_awaited) {
        g_mutex_unlock(&pool->mutex);
        warm_up(made->vm);
        g_mutex_lock(&pool->mutex);
    }
    pool->is_starting = FALSE;

    if (json_equal(machine, pool->machine)) {
        g_clear_error(&pool->failure);
        pool->failure = g_steal_pointer(&failure);
        if (made)
            g_queue_push_tail(&pool->ready, g_steal_pointer(&made));
    }
    trim_to(pool, wanted_count(pool));
}

static gpointer fill(gpointer data)
{
    SandboxPool *pool = data;
    g_mutex_lock(&pool->mutex);
    while (pool->machine) {
        if (pool->failure || pool->is_start_awaited || pool->ready.length >= wanted_count(pool))
            g_cond_wait(&pool->changed, &pool->mutex);
        else if (g_get_monotonic_time() < pool->refill_time)
            g_cond_wait_until(&pool->changed, &pool->mutex, pool->refill_time);
        else
            start_one(pool);
    }
    g_mutex_unlock(&pool->mutex);
    return NULL;
}

SandboxPool *sandbox_pool_new(const char *owner, guint limit)
{
    SandboxPool *pool = g_new0(SandboxPool, 1);
    g_mutex_init(&pool->mutex);
    g_cond_init(&pool->changed);
    pool->owner = g_strdup(owner);
    pool->limit = limit;
    pool->machine = json_object();
    pool->filler = g_thread_new("pool", fill, pool);
    return pool;
}

void sandbox_pool_close(SandboxPool *pool)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    g_clear_pointer(&pool->machine, json_decref);
    pool->size = 0;
    trim_to(pool, 0);
    /* A VM that has no supervisor yet would leave its folder behind. */
    gint64 deadline = deadline_after(CLOSE_PATIENCE_MS);
    while (pool->is_starting && g_cond_wait_until(&pool->changed, &pool->mutex, deadline))
        continue;
}

static void change_machine(SandboxPool *pool, json_t *machine)
{
    if (!pool->machine || json_equal(machine, pool->machine))
        return;
    json_decref(pool->machine);
    pool->machine = json_deep_copy(machine);
    trim_to(pool, 0);
}

void sandbox_pool_keep(SandboxPool *pool, json_t *machine, guint size, gboolean is_pinned)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    change_machine(pool, machine);
    pool->size = size;
    pool->is_pinned = is_pinned;
    g_clear_error(&pool->failure);

    /* Building the base image takes minutes, which nobody has asked for yet. */
    Image *base = is_pinned ? NULL : image_open(BASE_IMAGE, &pool->failure);
    g_clear_pointer(&base, image_free);
    trim_to(pool, wanted_count(pool));
}

int sandbox_pool_await(SandboxPool *pool, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    while (pool->machine && !pool->failure && pool->ready.length < wanted_count(pool))
        g_cond_wait(&pool->changed, &pool->mutex);
    if (!pool->failure)
        return (int)pool->ready.length;
    g_propagate_error(error, g_error_copy(pool->failure));
    return -1;
}

static gboolean count_one_more(SandboxPool *pool, GError **error)
{
    if (!pool->machine)
        return error_set(error, VMCTL_ERROR_CLOSED, "the server is shutting down");
    if (pool->given_out == pool->limit)
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "%u sandboxes are all that is permitted; remove one first", pool->limit);
    pool->given_out++;
    return TRUE;
}

/* Makes room for a VM that the pool does not start itself. */
static void make_room(SandboxPool *pool)
{
    while (pool->is_starting && !pool->is_start_awaited && pool->given_out == pool->limit)
        g_cond_wait(&pool->changed, &pool->mutex);
    guint room = pool->limit - pool->given_out + (guint)pool->is_start_awaited;
    trim_to(pool, room - MIN(room, (guint)pool->is_starting));
}

/* While it waited, the VM may have been stopped, or its image built anew. */
static gboolean is_fit(const TetheredVm *waiting)
{
    const char *layer = json_member_string(json_object_get(waiting->vm->record, "disks"), "system");
    return vm_is_alive(waiting->vm) && !image_is_outdated(layer);
}

static TetheredVm *take_ready(SandboxPool *pool, json_t *machine)
{
    if (!json_equal(machine, pool->machine))
        return NULL;
    if (!pool->ready.length && pool->is_starting && !pool->is_start_awaited) {
        pool->is_start_awaited = TRUE;
        while (pool->is_starting)
            g_cond_wait(&pool->changed, &pool->mutex);
        pool->is_start_awaited = FALSE;
    }
    while (json_equal(machine, pool->machine) && pool->ready.length) {
        g_autoptr(TetheredVm) waiting = g_queue_pop_head(&pool->ready);
        if (is_fit(waiting))
            return g_steal_pointer(&waiting);
    }
    return NULL;
}

TetheredVm *sandbox_pool_take(SandboxPool *pool, json_t *machine, User *user, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    if (!count_one_more(pool, error))
        return NULL;
    TetheredVm *taken = take_ready(pool, machine);
    if (!taken) {
        make_room(pool);
        g_mutex_unlock(&pool->mutex);
        taken = start_vm(pool->owner, machine, user, error);
        g_mutex_lock(&pool->mutex);
    }

    if (!taken)
        pool->given_out--;
    else if (!pool->is_pinned)
        change_machine(pool, machine);
    if (taken)
        g_clear_error(&pool->failure);
    pool->refill_time = deadline_after(REFILL_DELAY_MS);
    g_cond_broadcast(&pool->changed);
    return taken;
}

gboolean sandbox_pool_reserve(SandboxPool *pool, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    if (!count_one_more(pool, error))
        return FALSE;
    make_room(pool);
    return TRUE;
}

void sandbox_pool_release(SandboxPool *pool)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    pool->given_out--;
    g_cond_broadcast(&pool->changed);
}
