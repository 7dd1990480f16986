#include "core/snapshot.h"

#include "common/files.h"
#include "common/text.h"
#include "core/saved.h"
#include "core/snapshot-files.h"
#include "core/upgrade.h"
#include "core/vm-disks.h"
#include "core/vm-life.h"
#include "core/vm-status.h"
#include "images/delta/layer.h"

#define NAME_LIMIT 64
#define SAFETY_PREFIX "before-restore-"
#define CAPTURE_TIMEOUT_MS 3600000

/* What must be set back along with the disks. */
static const char *const disk_members[] = {"disks",           "kernel",       "data_disk_size",
                                           "data_disk_grown", UPGRADE_BEFORE, UPGRADE_OWED};

static void copy_disk_members(json_t *to, json_t *from)
{
    for (gsize i = 0; i < G_N_ELEMENTS(disk_members); i++) {
        json_t *value = json_object_get(from, disk_members[i]);
        if (value)
            json_object_set_new(to, disk_members[i], json_deep_copy(value));
        else
            json_object_del(to, disk_members[i]);
    }
}

static json_t *snapshots_of(const Vm *vm)
{
    return json_object_get(vm->record, "snapshots");
}

int snapshot_lock(Vm *vm, User *user, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    if (lock < 0)
        return -1;
    if (!vm_has_disks(vm)) {
        error_set(error, VMCTL_ERROR_NOT_FOUND, "'%s' has never run; start it with 'vmctl up'",
                  vm_name(vm));
        return -1;
    }
    if (vm_is_hibernated(vm) && !(vm_launch(vm, NULL, NULL, user, error) && vm_reload(vm, error)))
        return -1;
    return g_steal_fd(&lock);
}

json_t *snapshot_capture(Vm *vm, const char *saved, gboolean is_durable, GError **error)
{
    json_auto_t *live = NULL;
    if (vm_is_alive(vm)) {
        g_autoptr(Link) link = vm_call_begin(
            vm, "capture", json_pack("{ss* sb}", "saved", saved, "durable", is_durable), error);
        if (!link || !(live = vm_call_finish(link, CAPTURE_TIMEOUT_MS, NULL, error)) ||
            !vm_reload(vm, error))
            return NULL;
    } else if (!vm_check_room(vm, 0, error) || !vm_disks_seal(vm, TRUE, error)) {
        return NULL;
    }
    json_t *captured = json_object();
    copy_disk_members(captured, vm->record);
    json_object_update(captured, live);
    return captured;
}

static char *next_name(const Vm *vm, const char *prefix)
{
    guint64 highest = 0;
    const char *name;
    json_t *snapshot;
    json_object_foreach (snapshots_of(vm), name, snapshot) {
        guint64 number;
        if (g_str_has_prefix(name, prefix) &&
            g_ascii_string_to_unsigned(name + strlen(prefix), 10, 0, G_MAXUINT32, &number, NULL))
            highest = MAX(highest, number);
    }
    return g_strdup_printf("%s%" G_GUINT64_FORMAT, prefix, highest + 1);
}

static gboolean check_new_name(const Vm *vm, const char *name, GError **error)
{
    g_autofree char *safe = text_sanitize(name);
    if (!*name || strlen(name) > NAME_LIMIT || !g_str_equal(safe, name))
        return error_set(error, VMCTL_ERROR_INVALID,
                         "a snapshot's name is 1 to %d bytes of plain text", NAME_LIMIT);
    return !json_object_get(snapshots_of(vm), name) ||
           error_set(
               error, VMCTL_ERROR_EXISTS,
               "there is a snapshot '%s' already; choose another name, or 'vmctl snapshot rm' it",
               name);
}

static gboolean add_snapshots(json_t *record, void *added, GError **error)
{
    json_auto_t *members = json_pack("{sO}", "snapshots", added);
    json_object_update_recursive(record, members);
    return TRUE;
}

static void audit(const Vm *vm, const char *action, const char *name)
{
    json_decref(
        vm_call(vm, "audit-snapshot", json_pack("{ss ss}", "action", action, "name", name), NULL));
}

/* Of the save that a restore begins with. */
typedef struct {
    json_t *incoming;     /* NULL, or a snapshot whose files are about to be written */
    gboolean is_captured; /* whether the guest did its part */
    GError *files_failure;
} Safety;

/* @safety may be NULL. */
static gboolean save(Vm *vm, const char *name, SnapshotFlags flags, Safety *safety, GError **error)
{
    g_autofree char *saved = saved_new_name();
    auto_fd hold = layers_hold(error);
    json_auto_t *snapshot =
        hold >= 0 ? snapshot_capture(vm, flags & SNAPSHOT_DISK_ONLY ? NULL : saved, TRUE, error)
                  : NULL;
    if (safety)
        safety->is_captured = snapshot != NULL;
    if (!snapshot)
        return FALSE;
    json_object_update_new(snapshot,
                           json_pack("{sI ss}", "created", (json_int_t)time(NULL), "saved", saved));
    json_auto_t *added = json_pack("{sO}", name, snapshot);
    /* The guest decides the modes of files, so those that a restore leaves must not block it. */
    json_t *incoming = safety ? safety->incoming : NULL;
    GError **passed_over = safety && !incoming ? &safety->files_failure : NULL;
    gboolean is_saved = snapshot_files_save(vm, snapshot, incoming, passed_over, error) &&
                        vm_edit(vm, add_snapshots, added, error);
    saved_collect(vm);
    return is_saved;
}

static json_t *describe(const Vm *vm, const char *name)
{
    json_t *snapshot = json_object_get(snapshots_of(vm), name);
    return json_pack("{ss sI sb sb sI sO*}", "name", name, "created",
                     (json_int_t)json_member_int(snapshot, "created"), "has_memory",
                     json_object_get(snapshot, "boot_set") != NULL, "has_files",
                     json_object_get(snapshot, "files") != NULL, "size",
                     (json_int_t)json_member_int(snapshot, "size"), "paused_seconds",
                     json_object_get(snapshot, "paused_seconds"));
}

json_t *snapshot_save(Vm *vm, const char *name, SnapshotFlags flags, User *user, GError **error)
{
    auto_fd lock = snapshot_lock(vm, user, error);
    g_autofree char *chosen = name ? g_strdup(name) : next_name(vm, "");
    if (lock < 0 || !check_new_name(vm, chosen, error))
        return NULL;
    if (!save(vm, chosen, flags, NULL, error)) {
        g_prefix_error(error, "no snapshot of '%s' was saved: ", vm_name(vm));
        return NULL;
    }
    audit(vm, "save", chosen);
    return describe(vm, chosen);
}

json_t *snapshot_list(const Vm *vm)
{
    json_t *list = json_array();
    const char *name;
    json_t *snapshot;
    json_object_foreach (snapshots_of(vm), name, snapshot)
        json_array_append_new(list, describe(vm, name));
    return list;
}

/* The caller owns the name. */
static char *find(const Vm *vm, const char *wanted, GError **error)
{
    const char *found = NULL;
    const char *name;
    json_t *snapshot;
    json_object_foreach (snapshots_of(vm), name, snapshot) {
        if (wanted ? g_str_equal(name, wanted) : !g_str_has_prefix(name, SAFETY_PREFIX))
            found = name;
    }
    if (!found)
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "'%s' has no snapshot%s%s; 'vmctl snapshot ls' lists them", vm_name(vm),
                  wanted ? " " : "", wanted ? wanted : "");
    return g_strdup(found);
}

/* A guest that is stuck cannot help with a save, and is the one that most needs restoring. */
static gboolean save_and_halt(Vm *vm, const char *name, Safety *safety, User *user, GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_auto_t *status = vm_status(vm);
    if (!vm_check_room(vm, (guint64)json_member_int(status, "memory_used"), error))
        return FALSE;
    if (save(vm, name, SNAPSHOT_WHOLE, safety, &failure))
        return vm_halt(vm, error);
    if (safety->is_captured || !vm_is_alive(vm)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return FALSE;
    }
    user_notice(user, "only the disks of the present state are kept: %s", failure->message);
    return vm_halt(vm, error) && vm_reload(vm, error) &&
           save(vm, name, SNAPSHOT_DISK_ONLY, safety, error);
}

static gboolean set_disks_back(json_t *record, void *snapshot, GError **error)
{
    g_autofree char *generation = text_random_hex(8);
    copy_disk_members(record, snapshot);
    json_object_update_new(record,
                           json_pack("{sb ss}", "tops_are_stale", TRUE, "generation", generation));
    return TRUE;
}

gboolean snapshot_restore(Vm *vm, const char *name, gboolean with_files, Link **tether, User *user,
                          GError **error)
{
    auto_fd lock = snapshot_lock(vm, user, error);
    g_autofree char *found = lock >= 0 ? find(vm, name, error) : NULL;
    if (!found)
        return FALSE;
    json_auto_t *snapshot = json_deep_copy(json_object_get(snapshots_of(vm), found));
    if (with_files && !json_object_get(snapshot, "files"))
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "the snapshot '%s' holds no files; leave out --files", found);

    g_autofree char *safety = next_name(vm, SAFETY_PREFIX);
    Safety how = {with_files ? snapshot : NULL, FALSE, NULL};
    gboolean is_safe = save_and_halt(vm, safety, &how, user, error);
    g_autoptr(GError) files_failure = how.files_failure;
    if (!is_safe) {
        g_prefix_error(error, "nothing was restored, since the present state could not be saved: ");
        return FALSE;
    }
    user_notice(user, "the state that this replaces is the snapshot '%s'", safety);
    if (files_failure)
        user_notice(user, "it lacks the worktree's files, which stay as they are: %s",
                    files_failure->message);
    if (tether)
        g_clear_pointer(tether, link_free);
    const char *memory =
        json_object_get(snapshot, "boot_set") ? json_member_string(snapshot, "saved") : NULL;
    if (!vm_edit(vm, set_disks_back, snapshot, error) ||
        !snapshot_files_restore_private(vm, snapshot, error) ||
        (with_files &&
         !snapshot_files_restore(vm, snapshot, json_object_get(snapshots_of(vm), safety), error)) ||
        !vm_launch(vm, memory, tether, user, error))
        return FALSE;
    audit(vm, "restore", found);
    return TRUE;
}

static gboolean drop_snapshot(json_t *record, void *name, GError **error)
{
    json_object_del(json_object_get(record, "snapshots"), name);
    return TRUE;
}

gboolean snapshot_remove(Vm *vm, const char *name, GError **error)
{
    auto_fd lock = vm_lock(vm, error);
    g_autofree char *found = lock >= 0 ? find(vm, name, error) : NULL;
    if (!found || !vm_edit(vm, drop_snapshot, found, error))
        return FALSE;
    saved_collect(vm);
    audit(vm, "remove", found);
    return TRUE;
}
