#include "core/vm-status.h"

#include "common/files.h"
#include "common/text.h"
#include "core/bounded-log.h"
#include "core/check.h"
#include "core/machine-args.h"
#include "core/saved.h"
#include "core/upgrade.h"
#include "core/vm-control.h"
#include "core/vm-disks.h"

#include <sys/stat.h>

#define STATE_FORMAT 1

void vm_note_state(const Vm *vm, const char *state, const char *reason)
{
    g_autofree char *path = vm_path(vm, VM_LAST_STATE);
    json_auto_t *noted = json_pack("{ss so}", "state", state, "reason", json_bytes(reason));
    json_file_save_volatile(path, noted, STATE_FORMAT, NULL);
}

static json_int_t disk_used(const Vm *vm)
{
    json_int_t bytes = 0;
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        g_autofree char *path = vm_disk_path(vm, machine_disk_names[disk]);
        struct stat status;
        if (stat(path, &status) == 0)
            bytes += (json_int_t)status.st_blocks * 512;
    }
    return bytes;
}

static json_t *describe_record(const Vm *vm)
{
    json_t *status =
        json_pack("{so so}", "id", json_bytes(vm->id), "name", json_bytes(vm_name(vm)));
    static const char *const copied[] = {"owner", "repository", "folder", "shares", "created"};
    for (gsize i = 0; i < G_N_ELEMENTS(copied); i++) {
        json_t *value = json_object_get(vm->record, copied[i]);
        json_object_set(status, copied[i], value ? value : json_null());
    }
    json_object_set_new(status, "outdated", json_boolean(vm_is_outdated(vm)));
    json_object_set_new(status, "disk_used", json_integer(disk_used(vm)));
    return status;
}

static json_t *describe_unsupervised(const Vm *vm)
{
    json_t *damage = json_object_get(vm->record, "damage");
    if (damage)
        return json_pack("{ss sO}", "state", "crashed", "reason", damage);
    g_autofree char *lock = vm_path(vm, VM_OPERATION_LOCK);
    if (!vm_has_disks(vm) && file_is_locked(lock))
        return json_pack("{ss}", "state", "creating");

    if (vm_is_hibernated(vm))
        return json_pack("{ss}", "state", "hibernated");
    g_autofree char *path = vm_path(vm, VM_LAST_STATE);
    json_auto_t *last = json_file_load(path, STATE_FORMAT, NULL);
    const char *state = json_member_string(last, "state");
    if (g_strcmp0(state, "running") == 0)
        return json_pack("{ss ss}", "state", "crashed", "reason",
                         "its supervisor was killed, or the host went down");
    json_t *reason = json_object_get(last, "reason");
    return json_pack("{ss sO*}", "state", state ? state : "stopped", "reason",
                     json_is_null(reason) ? NULL : reason);
}

static void add_last_check(const Vm *vm, json_t *status)
{
    json_t *check = check_last(vm);
    if (!check)
        return;
    json_object_del(check, "probes");
    g_autofree char *age =
        text_format_duration(MAX(0, time(NULL) - json_member_int(check, "time")));
    json_t *summary = json_sprintf(
        "%s, %s ago%s", json_member_string(check, "result"), age,
        json_member_bool(check, "stale") ? "; stale, since the settings have changed" : "");
    json_auto_t *members = json_pack("{so s{so}}", "check", check, "summaries", "check", summary);
    json_object_update_recursive(status, members);
}

/* Frees @asking, which is NULL if no supervisor listens. */
static json_t *finish_status(const Vm *vm, Link *asking, gint64 deadline)
{
    g_autoptr(Link) link = asking;
    g_autoptr(GError) error = NULL;
    int left_ms = (int)MAX(0, (deadline - g_get_monotonic_time()) / 1000);
    json_t *live = link ? vm_call_finish(link, left_ms, NULL, &error) : NULL;
    if (error_is(error, VMCTL_ERROR_TIMEOUT)) {
        g_autofree char *lock = vm_path(vm, VM_OPERATION_LOCK);
        live = file_is_locked(lock)
                   ? json_pack("{ss}", "state", "creating")
                   : json_pack("{ss sb}", "state", "running", "unresponsive", TRUE);
    }
    json_t *status = describe_record(vm);
    json_object_update_new(status, live ? live : describe_unsupervised(vm));
    add_last_check(vm, status);
    return status;
}

static Link *ask_status(const Vm *vm)
{
    return vm_is_alive(vm) ? vm_call_begin(vm, "status", NULL, NULL) : NULL;
}

json_t *vm_status(const Vm *vm)
{
    return finish_status(vm, ask_status(vm), deadline_after(VM_STATUS_TIMEOUT_MS));
}

json_t *vm_status_of_all(void)
{
    g_autoptr(GPtrArray) vms = vm_list();
    g_autoptr(GPtrArray) links = g_ptr_array_new();
    for (guint i = 0; i < vms->len; i++)
        g_ptr_array_add(links, ask_status(vms->pdata[i]));
    json_t *all = json_array();
    gint64 deadline = deadline_after(VM_STATUS_TIMEOUT_MS);
    for (guint i = 0; i < vms->len; i++)
        json_array_append_new(all, finish_status(vms->pdata[i], links->pdata[i], deadline));
    return all;
}

static char *read_log(const Vm *vm, const char *file)
{
    g_autofree char *path = vm_path(vm, file);
    return bounded_log_read(path);
}

char *vm_logs(const Vm *vm, const char *command_id, GError **error)
{
    if (!command_id) {
        g_autofree char *console = read_log(vm, VM_CONSOLE_LOG);
        g_autofree char *supervisor = read_log(vm, VM_SUPERVISOR_LOG);
        return g_strconcat("== console\n", console ? console : "", "== supervisor\n", supervisor,
                           NULL);
    }
    g_autofree char *file = g_build_filename(VM_COMMAND_LOGS, command_id, NULL);
    char *output = g_ascii_string_to_unsigned(command_id, 10, 1, G_MAXUINT32, NULL, NULL)
                       ? read_log(vm, file)
                       : NULL;
    if (!output)
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "'%s' kept no output of a command %s; only 'exec --detach' keeps any, until the "
                  "next start",
                  vm_name(vm), command_id);
    return output;
}

gboolean vm_is_running(const Vm *vm)
{
    json_auto_t *status = vm_status(vm);
    return g_strcmp0(json_member_string(status, "state"), "running") == 0;
}
