#include "core/vm-control.h"

#include "common/files.h"

gboolean vm_is_alive(const Vm *vm)
{
    g_autofree char *path = vm_path(vm, VM_SUPERVISOR_LOCK);
    return file_is_locked(path);
}

Link *vm_call_begin(const Vm *vm, const char *method, json_t *params, GError **error)
{
    json_auto_t *request =
        json_pack("{ss so}", "method", method, "params", params ? params : json_object());
    g_autofree char *path = vm_path(vm, VM_CONTROL_SOCKET);
    g_autoptr(GError) failure = NULL;
    int fd = socket_connect(path, &failure);
    g_autoptr(Link) link = fd >= 0 ? link_new(fd) : NULL;
    if (link && link_send(link, json_incref(request), &failure))
        return g_steal_pointer(&link);
    if (error_is(failure, VMCTL_ERROR_CLOSED))
        error_set(error, VMCTL_ERROR_CLOSED, "'%s' is not running; start it with 'vmctl up'",
                  vm_name(vm));
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}

json_t *vm_call_finish(Link *link, int timeout_ms, User *user, GError **error)
{
    for (;;) {
        json_auto_t *message = link_receive(link, timeout_ms, error);
        if (!message) {
            g_prefix_error(error, "the VM's supervisor did not answer (see 'vmctl logs'): ");
            return NULL;
        }
        if (json_object_get(message, "result"))
            return json_incref(json_object_get(message, "result"));
        g_autofree char *failure = json_member_dup_bytes(message, "error");
        if (failure) {
            error_set(error, (VmctlError)json_member_int(message, "code"), "%s", failure);
            return NULL;
        }
        g_autofree char *notice = json_member_dup_bytes(message, "notice");
        if (notice)
            user_notice(user, "%s", notice);
        else
            progress_report(user_progress(user), json_member_string(message, "progress"),
                            json_number_value(json_object_get(message, "fraction")));
    }
}

json_t *vm_call(const Vm *vm, const char *method, json_t *params, GError **error)
{
    g_autoptr(Link) link = vm_call_begin(vm, method, params, error);
    return link ? vm_call_finish(link, VM_CALL_TIMEOUT_MS, NULL, error) : NULL;
}

gboolean vm_announce_change(const Vm *vm, GError **error)
{
    /* A supervisor listens before it reads the record, so one that is not there yet will see it. */
    g_autoptr(GError) failure = NULL;
    json_auto_t *result = vm_call(vm, "reload", NULL, &failure);
    if (result || error_is(failure, VMCTL_ERROR_CLOSED))
        return TRUE;
    g_propagate_error(error, g_steal_pointer(&failure));
    return FALSE;
}

void vm_announce_change_to_all(User *user)
{
    g_autoptr(GPtrArray) vms = vm_list();
    for (guint i = 0; i < vms->len; i++) {
        g_autoptr(GError) error = NULL;
        if (!vm_announce_change(vms->pdata[i], &error))
            user_notice(user, "'%s' keeps its old settings: %s", vm_name(vms->pdata[i]),
                        error->message);
    }
}
