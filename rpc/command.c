#include "rpc/command.h"

const Param share_params[] = {
    {"path", PARAM_NAME, TRUE, "The folder on the host", NULL},
    {"writable", PARAM_BOOL, FALSE, "Let the sandbox change it; by default it is read-only", NULL},
    {0},
};

static GStrv environment_of(json_t *variables)
{
    g_autoptr(GStrvBuilder) environment = g_strv_builder_new();
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        g_autofree char *text = json_dup_bytes(value);
        g_autofree char *variable = g_strconcat(name, "=", text, NULL);
        g_strv_builder_add(environment, variable);
    }
    return g_strv_builder_end(environment);
}

gboolean rpc_command_init(RpcCommand *command, const RpcCall *call, GError **error)
{
    json_t *params = call->params;
    json_t *argv = json_object_get(params, "argv");
    g_autofree char *script = json_member_dup_bytes(params, "command");
    if (script ? argv != NULL : json_array_size(argv) == 0)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "give either \"command\" or an \"argv\" that is not empty");

    g_autofree char *usual = vm_guest_working_folder(call->vm, NULL);
    g_autofree char *asked = json_member_dup_bytes(params, "cwd");
    char *for_shell[] = {WIRE_GUEST_PROGRAM, "shell", "-c", script, NULL};
    double seconds = json_number_value(json_object_get(params, "timeout"));
    *command = (RpcCommand){
        .argv = (const char *const *)(script ? g_strdupv(for_shell) : json_dup_bytes_array(argv)),
        .environment = (const char *const *)environment_of(json_object_get(params, "env")),
        .cwd = asked && g_path_is_absolute(asked) ? g_strdup(asked)
                                                  : g_build_filename(usual, asked, NULL),
        .as_root = json_member_bool(params, "root"),
        .is_detached = json_member_bool(params, "detach"),
        .timeout_ms = (gint64)(seconds * 1000 + 0.999),
        .cancel = call->cancel,
    };
    return !(command->is_detached && (seconds > 0 || json_object_get(params, "input"))) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "a detached command takes no \"timeout\" and no \"input\"");
}

void rpc_command_clear(RpcCommand *command)
{
    g_strfreev((GStrv)command->argv);
    g_strfreev((GStrv)command->environment);
    g_free((char *)command->cwd);
}

gboolean rpc_capture(const RpcCall *call, Capture *capture, GError **error)
{
    g_auto(RpcCommand) command = {0};
    g_autoptr(GBytes) input = rpc_data_bytes(json_object_get(call->params, "input"));
    return rpc_command_init(&command, call, error) &&
           vm_capture(call->vm, &command, input, capture, error);
}

RpcFile rpc_file(const RpcCall *call)
{
    return (RpcFile){call->vm, json_member_dup_bytes(call->params, "path"),
                     json_member_bool(call->params, "root"), call->cancel};
}

void rpc_file_clear(RpcFile *file)
{
    g_free((char *)file->path);
}

json_t *rpc_hand_over(const RpcCall *call, Vm *vm, GError **error)
{
    g_autoptr(Vm) made = vm;
    if (!made)
        return NULL;
    if (!rpc_call_is_cancelled(call))
        return sandbox_describe(made);
    sandboxes_remove(call->sandboxes, made->id, NULL);
    error_set(error, VMCTL_ERROR_REFUSED, "the call was cancelled");
    return NULL;
}
