/* What the command line does to VMs. Results are those of its --json. */
#include "rpc/rpc.h"

#include "common/files.h"
#include "core/audit.h"
#include "core/config.h"
#include "core/doctor.h"
#include "core/mount.h"
#include "core/network.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "core/vm-remove.h"
#include "core/vm-status.h"

#include <poll.h>
#include <stdlib.h>

#define WATCH_INTERVAL_MS 200

static json_t *list_vms(RpcCall *call, GError **error)
{
    return vm_status_of_all();
}

static json_t *status(RpcCall *call, GError **error)
{
    return vm_status(call->vm);
}

static json_t *up(RpcCall *call, GError **error)
{
    g_autofree char *given = json_member_dup_bytes(call->params, "folder");
    if (!given == !call->vm)
        return rpc_done(error_set(error, VMCTL_ERROR_INVALID, "give either \"vm\" or \"folder\""));
    g_autofree char *folder = given ? realpath(given, NULL) : NULL;
    if (given && !folder)
        return rpc_done(error_errno(error, "cannot find %s", given));
    g_autoptr(Vm) found =
        given ? vm_ensure(&(VmTarget){.folder = folder}, call->user, error) : NULL;
    Vm *vm = given ? found : call->vm;
    return vm && vm_start(vm, call->user, error) ? vm_status(vm) : NULL;
}

static json_t *stop(RpcCall *call, GError **error)
{
    return rpc_done(vm_stop(call->vm, rpc_flag(call, "force"), error));
}

static json_t *pause_vm(RpcCall *call, GError **error)
{
    return rpc_done(vm_pause(call->vm, error));
}

static json_t *resume(RpcCall *call, GError **error)
{
    return rpc_done(vm_resume(call->vm, error));
}

static json_t *hibernate(RpcCall *call, GError **error)
{
    return rpc_done(vm_hibernate(call->vm, error));
}

static json_t *remove_vm(RpcCall *call, GError **error)
{
    return rpc_done(vm_remove(call->vm, rpc_flag(call, "force"), call->user, error));
}

static json_t *logs(RpcCall *call, GError **error)
{
    g_autofree char *log = vm_logs(call->vm, rpc_text(call, "id"), error);
    return log ? json_pack("{ss}", "text", log) : NULL;
}

static json_t *commands(RpcCall *call, GError **error)
{
    return vm_commands(call->vm, error);
}

static json_t *kill_command(RpcCall *call, GError **error)
{
    const char *name = rpc_text(call, "signal");
    return rpc_done(vm_signal_command(call->vm, rpc_text(call, "id"), name ? name : "TERM", error));
}

static json_t *watch(RpcCall *call, GError **error)
{
    g_autoptr(AuditReader) reader = audit_reader_new(call->vm, AUDIT_ALL);
    json_auto_t *last_state = NULL;
    do {
        json_auto_t *events = audit_reader_take(reader, 0, NULL);
        if (!events)
            break;
        for (gsize i = 0; i < json_array_size(events); i++)
            rpc_event(call, "audit",
                      json_pack("{ss sO}", "vm", call->vm->id, "entry", json_array_get(events, i)));
        json_auto_t *now = vm_status(call->vm);
        if (!json_equal(json_object_get(now, "state"), last_state)) {
            json_decref(last_state);
            last_state = json_incref(json_object_get(now, "state"));
            rpc_event(call, "state", json_pack("{ss sO}", "vm", call->vm->id, "state", last_state));
        }
    } while (!fd_wait(call->cancel, POLLIN, deadline_after(WATCH_INTERVAL_MS)));
    return rpc_done(TRUE);
}

static json_t *prune(RpcCall *call, GError **error)
{
    return vm_prune(call->user, error);
}

static json_t *doctor(RpcCall *call, GError **error)
{
    return doctor_examine();
}

static json_t *get_setting(RpcCall *call, GError **error)
{
    return config_get(call->vm, rpc_text(call, "name"), error);
}

static json_t *set_setting(RpcCall *call, GError **error)
{
    return rpc_done(
        config_set(call->vm, rpc_text(call, "name"), rpc_text(call, "value"), call->user, error));
}

static json_t *list_mounts(RpcCall *call, GError **error)
{
    return mount_list(call->vm);
}

static json_t *add_mount(RpcCall *call, GError **error)
{
    g_autofree char *path = json_member_dup_bytes(call->params, "path");
    return rpc_done(mount_add(call->vm, path, !rpc_flag(call, "writable"), call->user, error));
}

static json_t *remove_mount(RpcCall *call, GError **error)
{
    g_autofree char *path = json_member_dup_bytes(call->params, "path");
    return rpc_done(mount_remove(call->vm, path, error));
}

static json_t *list_rules(RpcCall *call, GError **error)
{
    return network_list(call->vm, error);
}

static json_t *add_rule(RpcCall *call, GError **error)
{
    for (RuleAction action = 0; action < RULE_ACTION_COUNT; action++) {
        if (g_str_equal(rpc_text(call, "action"), rule_action_name(action)))
            return rpc_done(network_add_rule(call->vm, action, rpc_text(call, "rule"), NULL,
                                             call->user, error));
    }
    return rpc_done(error_set(error, VMCTL_ERROR_INVALID, "\"action\" is allow, ask or deny"));
}

static json_t *remove_rule(RpcCall *call, GError **error)
{
    return rpc_done(network_remove_rule(call->vm, NULL, rpc_text(call, "rule"), call->user, error));
}

static json_t *test_rules(RpcCall *call, GError **error)
{
    return network_test(call->vm, rpc_text(call, "method"), rpc_text(call, "target"), error);
}

static json_t *answer_question(RpcCall *call, GError **error)
{
    return network_answer(call->vm, json_member_int(call->params, "id"), rpc_flag(call, "allow"),
                          rpc_flag(call, "remember"), NULL, call->user, error);
}

#define YES_PARAM MAY("yes", PARAM_BOOL, "Share the folder even though it is no repository")
#define FOLDER_PARAM NEEDS("path", PARAM_NAME, "The folder on the host")
#define RULE_PARAM NEEDS("rule", PARAM_TEXT, "A network rule")

const RpcMethod rpc_vm_methods[] = {
    {"vm.list", "List all VMs", list_vms, NULL},
    {"vm.status", "Show how a VM is doing", status, PARAMS(VM_PARAM)},
    {"vm.up", "Create, start or wake a project's VM", up,
     PARAMS(MAY("vm", PARAM_TEXT, "A VM's name or ID"),
            MAY("folder", PARAM_NAME, "A folder of the project"), YES_PARAM)},
    {"vm.stop", "Shut a VM down", stop,
     PARAMS(VM_PARAM, MAY("force", PARAM_BOOL, "Cut the power at once"))},
    {"vm.pause", "Freeze a VM", pause_vm, PARAMS(VM_PARAM)},
    {"vm.resume", "Let a paused VM go on", resume, PARAMS(VM_PARAM)},
    {"vm.hibernate", "Save a VM's memory and end its processes", hibernate, PARAMS(VM_PARAM)},
    {"vm.remove", "Delete a VM and its disks", remove_vm,
     PARAMS(VM_PARAM, MAY("force", PARAM_BOOL, "Even if that loses work"))},
    {"vm.logs", "Read the console, or a detached command's output", logs,
     PARAMS(VM_PARAM, MAY("id", PARAM_TEXT, "A detached command's number"))},
    {"vm.commands", "List the commands that are running", commands, PARAMS(VM_PARAM)},
    {"vm.kill", "Signal a running command", kill_command,
     PARAMS(VM_PARAM, NEEDS("id", PARAM_TEXT, "The command's number"),
            MAY("signal", PARAM_TEXT, "By default TERM"))},
    {"vm.watch", "Send a VM's states and audit log as events, until cancelled", watch,
     PARAMS(VM_PARAM)},
    {"prune", "Delete what no VM needs", prune, NULL},
    {"doctor", "Try what vmctl needs of the host", doctor, NULL},

    {"config.get", "Read a VM's settings", get_setting,
     PARAMS(VM_PARAM, MAY("name", PARAM_TEXT, "Only that setting"))},
    {"config.set", "Change a VM's setting", set_setting,
     PARAMS(VM_PARAM, NEEDS("name", PARAM_TEXT, "GROUP.KEY"),
            MAY("value", PARAM_TEXT, "Left out, the setting is unset"))},

    {"mount.list", "List a VM's shares", list_mounts, PARAMS(VM_PARAM)},
    {"mount.add", "Share a folder", add_mount,
     PARAMS(VM_PARAM, FOLDER_PARAM, MAY("writable", PARAM_BOOL, "By default it is read-only"),
            YES_PARAM)},
    {"mount.remove", "Stop sharing a folder", remove_mount, PARAMS(VM_PARAM, FOLDER_PARAM)},

    {"net.list", "List a VM's network rules and open questions", list_rules, PARAMS(VM_PARAM)},
    {"net.add", "Add a network rule", add_rule,
     PARAMS(VM_PARAM, NEEDS("action", PARAM_TEXT, "allow, ask or deny"), RULE_PARAM)},
    {"net.remove", "Remove a network rule", remove_rule, PARAMS(VM_PARAM, RULE_PARAM)},
    {"net.test", "Explain a decision without traffic", test_rules,
     PARAMS(VM_PARAM, NEEDS("target", PARAM_TEXT, "A URL or HOST[:PORT]"),
            MAY("method", PARAM_TEXT, "An HTTP method"))},
    {"net.answer", "Answer what an ask rule is holding", answer_question,
     PARAMS(VM_PARAM, NEEDS("id", PARAM_COUNT, "The question's number"),
            NEEDS("allow", PARAM_BOOL, "The answer"),
            MAY("remember", PARAM_BOOL, "Make a rule of it"))},
    {0},
};
