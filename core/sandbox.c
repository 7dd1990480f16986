#include "core/sandbox.h"

#include "common/files.h"
#include "core/fork.h"
#include "core/sandbox-pool.h"
#include "core/sandbox-spec.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define RELEASE_PATIENCE_MS 5000

struct Sandboxes {
    SandboxesConfig config;
    SandboxPool *pool;
    GMutex mutex;
    GQueue members; /* oldest first */
    gboolean is_closed;
};

/* The list holds one reference, and the watch on the tether another. */
typedef struct {
    Sandboxes *sandboxes;
    TetheredVm *tethered;
    GMutex life; /* held to use the tether, which a restore replaces, and for what follows */
    GSource *watch;
} Member;

static void member_clear(gpointer data)
{
    Member *member = data;
    tethered_vm_free(member->tethered);
    g_mutex_clear(&member->life);
}

static void member_unref(gpointer member)
{
    g_atomic_rc_box_release_full(member, member_clear);
}

Sandboxes *sandboxes_new(const SandboxesConfig *config, GError **error)
{
    g_auto(SandboxSpec) usual = {0};
    if ((config->policy && !sandbox_policy_prepare(config->policy, error)) ||
        !sandbox_spec_init(&usual, NULL, config->policy, error))
        return NULL;
    Sandboxes *sandboxes = g_new0(Sandboxes, 1);
    g_autofree char *owner = g_strdup_printf("%s-%d", config->kind, getpid());
    sandboxes->config = *config;
    g_mutex_init(&sandboxes->mutex);
    sandboxes->pool = sandbox_pool_new(owner, config->limit);
    sandbox_pool_keep(sandboxes->pool, usual.machine, config->pool_size, FALSE);
    return sandboxes;
}

static GList *find_member(Sandboxes *sandboxes, const char *id)
{
    GList *link = sandboxes->members.head;
    while (link && g_strcmp0(((Member *)link->data)->tethered->vm->id, id) != 0)
        link = link->next;
    return link;
}

static Member *take_member(Sandboxes *sandboxes, const char *id)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sandboxes->mutex);
    GList *link = find_member(sandboxes, id);
    Member *member = link ? link->data : NULL;
    if (link)
        g_queue_delete_link(&sandboxes->members, link);
    return member;
}

static void unwatch(Member *member)
{
    if (member->watch)
        g_source_destroy(member->watch);
    g_clear_pointer(&member->watch, g_source_unref);
}

static void declare_lost(Sandboxes *sandboxes, const char *id)
{
    Member *lost = take_member(sandboxes, id);
    if (!lost)
        return;
    sandbox_pool_release(sandboxes->pool);
    /* A supervisor that was killed has left the folder. */
    vm_collect_leftovers();
    if (sandboxes->config.on_lost)
        sandboxes->config.on_lost(id, sandboxes->config.data);
    member_unref(lost);
}

/* The main thread may not wait. Whoever has the lock soon fails, or drops this watch. */
static gboolean on_tether_cut(int fd, GIOCondition condition, gpointer data)
{
    Member *member = data;
    if (!g_mutex_trylock(&member->life))
        return G_SOURCE_CONTINUE;
    if (member->watch == g_main_current_source()) {
        unwatch(member);
        declare_lost(member->sandboxes, member->tethered->vm->id);
    }
    g_mutex_unlock(&member->life);
    return G_SOURCE_REMOVE;
}

static void watch(Member *member)
{
    member->watch = g_unix_fd_source_new(link_fd(member->tethered->tether), G_IO_HUP);
    g_source_set_callback(member->watch, G_SOURCE_FUNC(on_tether_cut),
                          g_atomic_rc_box_acquire(member), member_unref);
    g_source_attach(member->watch, NULL);
}

/* Steals @tethered, which is counted in the pool. */
static Vm *adopt(Sandboxes *sandboxes, TetheredVm *tethered, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sandboxes->mutex);
    Vm *vm = sandboxes->is_closed ? NULL : vm_open(tethered->vm->id, error);
    if (!vm) {
        if (sandboxes->is_closed)
            error_set(error, VMCTL_ERROR_CLOSED, "the server is shutting down");
        tethered_vm_free(tethered);
        sandbox_pool_release(sandboxes->pool);
        return NULL;
    }
    Member *member = g_atomic_rc_box_new0(Member);
    *member = (Member){.sandboxes = sandboxes, .tethered = tethered};
    g_mutex_init(&member->life);
    g_queue_push_tail(&sandboxes->members, member);
    g_mutex_lock(&member->life);
    watch(member);
    g_mutex_unlock(&member->life);
    return vm;
}

/* The pool's VMs are closed to everything, and are opened only as far as a request says. */
static gboolean grant(Vm *vm, const SandboxSpec *spec, GError **error)
{
    if (!json_object_size(spec->access) && !json_array_size(spec->shares))
        return TRUE;
    json_t *settings = json_deep_copy(spec->machine);
    json_object_update(settings, spec->access);
    return vm_update(vm, json_pack("{so sO}", "settings", settings, "shares", spec->shares),
                     error) &&
           vm_announce_change(vm, error);
}

Vm *sandboxes_create(Sandboxes *sandboxes, json_t *request, User *user, GError **error)
{
    g_auto(SandboxSpec) spec = {0};
    if (!sandbox_spec_init(&spec, request, sandboxes->config.policy, error))
        return NULL;
    g_autoptr(TetheredVm) taken = sandbox_pool_take(sandboxes->pool, spec.machine, user, error);
    if (taken && grant(taken->vm, &spec, error))
        return adopt(sandboxes, g_steal_pointer(&taken), error);
    if (taken)
        sandbox_pool_release(sandboxes->pool);
    return NULL;
}

static gboolean refuse_unknown(const char *id, GError **error)
{
    return error_set(error, VMCTL_ERROR_NOT_FOUND,
                     "there is no sandbox '%s'; it may have been removed, or have crashed", id);
}

Vm *sandboxes_open(Sandboxes *sandboxes, const char *id, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sandboxes->mutex);
    Vm *vm = find_member(sandboxes, id) ? vm_open(id, NULL) : NULL;
    if (!vm)
        refuse_unknown(id, error);
    return vm;
}

Vm *sandboxes_fork(Sandboxes *sandboxes, const char *id, User *user, GError **error)
{
    g_autoptr(Vm) parent = sandboxes_open(sandboxes, id, error);
    if (!parent || !sandbox_pool_reserve(sandboxes->pool, error))
        return NULL;
    g_autoptr(TetheredVm) child = g_new0(TetheredVm, 1);
    if ((child->vm = vm_fork(parent, NULL, &child->tether, user, error)))
        return adopt(sandboxes, g_steal_pointer(&child), error);
    sandbox_pool_release(sandboxes->pool);
    return NULL;
}

static void member_unlock(Member *member)
{
    g_mutex_unlock(&member->life);
    member_unref(member);
}

typedef Member LockedMember;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LockedMember, member_unlock)

/* A restore saves a snapshot too, of the state that it replaces. */
static LockedMember *lock_for_snapshot(Sandboxes *sandboxes, const char *id, GError **error)
{
    g_mutex_lock(&sandboxes->mutex);
    GList *link = find_member(sandboxes, id);
    Member *found = link ? g_atomic_rc_box_acquire(link->data) : NULL;
    g_mutex_unlock(&sandboxes->mutex);
    if (found)
        g_mutex_lock(&found->life);
    g_autoptr(LockedMember) member = found;
    if (!member || !member->watch || !vm_reload(member->tethered->vm, NULL)) {
        refuse_unknown(id, error);
        return NULL;
    }
    json_auto_t *snapshots = snapshot_list(member->tethered->vm);
    if (json_array_size(snapshots) < sandboxes->config.snapshot_limit)
        return g_steal_pointer(&member);
    error_set(error, VMCTL_ERROR_REFUSED,
              "%u snapshots are all that is permitted, and a restore makes one; remove one first",
              sandboxes->config.snapshot_limit);
    return NULL;
}

json_t *sandboxes_save(Sandboxes *sandboxes, const char *id, const char *name, SnapshotFlags flags,
                       User *user, GError **error)
{
    g_autoptr(LockedMember) member = lock_for_snapshot(sandboxes, id, error);
    return member ? snapshot_save(member->tethered->vm, name, flags, user, error) : NULL;
}

gboolean sandboxes_restore(Sandboxes *sandboxes, const char *id, const char *name, User *user,
                           GError **error)
{
    g_autoptr(LockedMember) member = lock_for_snapshot(sandboxes, id, error);
    if (!member)
        return FALSE;
    TetheredVm *tethered = member->tethered;
    unwatch(member);
    gboolean is_restored =
        snapshot_restore(tethered->vm, name, FALSE, &tethered->tether, user, error);
    if (tethered->tether)
        watch(member);
    else
        declare_lost(sandboxes, id);
    return is_restored;
}

/* The supervisor takes this as the end of the tether, and we can still see it go. */
static void let_go(Member *member)
{
    g_mutex_lock(&member->life);
    unwatch(member);
    if (member->tethered->tether)
        shutdown(link_fd(member->tethered->tether), SHUT_WR);
    g_mutex_unlock(&member->life);
}

static gboolean await_end(Member *member, GError **error)
{
    Link *tether = member->tethered->tether;
    gboolean has_ended = !tether ||
                         fd_wait(link_fd(tether), POLLRDHUP, deadline_after(RELEASE_PATIENCE_MS)) ||
                         vm_stop(member->tethered->vm, TRUE, error);
    sandbox_pool_release(member->sandboxes->pool);
    member_unref(member);
    return has_ended;
}

gboolean sandboxes_remove(Sandboxes *sandboxes, const char *id, GError **error)
{
    Member *member = take_member(sandboxes, id);
    if (!member)
        return refuse_unknown(id, error);
    let_go(member);
    return await_end(member, error);
}

void sandboxes_close(Sandboxes *sandboxes)
{
    g_mutex_lock(&sandboxes->mutex);
    sandboxes->is_closed = TRUE;
    GQueue members = sandboxes->members;
    g_queue_init(&sandboxes->members);
    g_mutex_unlock(&sandboxes->mutex);

    for (GList *link = members.head; link; link = link->next)
        let_go(link->data);
    sandbox_pool_close(sandboxes->pool);
    for (Member *member; (member = g_queue_pop_head(&members));)
        await_end(member, NULL);
}

json_t *sandbox_describe(const Vm *vm)
{
    json_t *settings = json_object_get(vm->record, "settings");
    json_t *shares = json_array();
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), index, share)
        json_array_append_new(shares, json_pack("{sO sb}", "path", json_object_get(share, "path"),
                                                "writable", !json_member_bool(share, "read_only")));
    const char *rules = json_member_string(settings, "network.allow");
    g_auto(GStrv) allowed = g_strsplit(rules ? rules : "", "; ", -1);
    return json_pack("{ss sO? so so so}", "id", vm->id, "network",
                     json_object_get(settings, "network.profile"), "allow",
                     json_bytes_array((const char *const *)allowed), "shares", shares, "home",
                     json_bytes(g_get_home_dir()));
}

json_t *sandboxes_list(Sandboxes *sandboxes)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sandboxes->mutex);
    json_t *list = json_array();
    for (GList *link = sandboxes->members.head; link; link = link->next) {
        g_autoptr(Vm) vm = vm_open(((Member *)link->data)->tethered->vm->id, NULL);
        if (vm)
            json_array_append_new(list, sandbox_describe(vm));
    }
    return list;
}

int sandboxes_keep_ready(Sandboxes *sandboxes, json_t *request, guint size, GError **error)
{
    g_auto(SandboxSpec) spec = {0};
    if (!sandbox_spec_init(&spec, request, sandboxes->config.policy, error))
        return -1;
    sandbox_pool_keep(sandboxes->pool, spec.machine, size, TRUE);
    return sandbox_pool_await(sandboxes->pool, error);
}
