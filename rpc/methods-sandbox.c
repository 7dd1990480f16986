#include "rpc/command.h"
#include "rpc/rpc.h"

static json_t *create(RpcCall *call, GError **error)
{
    return rpc_hand_over(call, sandboxes_create(call->sandboxes, call->params, call->user, error),
                         error);
}

static json_t *list(RpcCall *call, GError **error)
{
    return sandboxes_list(call->sandboxes);
}

static json_t *remove_sandbox(RpcCall *call, GError **error)
{
    return rpc_done(sandboxes_remove(call->sandboxes, call->vm->id, error));
}

static json_t *fork_sandbox(RpcCall *call, GError **error)
{
    return rpc_hand_over(call, sandboxes_fork(call->sandboxes, call->vm->id, call->user, error),
                         error);
}

static json_t *keep_ready(RpcCall *call, GError **error)
{
    guint size = (guint)MIN(json_member_int(call->params, "size"), G_MAXINT);
    int ready = sandboxes_keep_ready(call->sandboxes, call->params, size, error);
    return ready < 0 ? NULL : json_pack("{si}", "ready", ready);
}

/* clang-format off */
#define MACHINE_PARAMS \
    {"image", PARAM_TEXT, FALSE, "The image to start from", NULL}, \
    {"cpus", PARAM_COUNT, FALSE, "Processors", NULL}, \
    {"memory", PARAM_TEXT, FALSE, "Memory, such as \"1G\"", NULL}
/* clang-format on */

static const Param create_params[] = {
    MACHINE_PARAMS,
    ACCESS_PARAMS,
    {"deny", PARAM_NAMES, FALSE, "Network rules for what it may never reach", NULL},
    {0},
};

static const Param pool_params[] = {
    {"size", PARAM_COUNT, TRUE, "How many VMs to keep ready", NULL},
    MACHINE_PARAMS,
    {0},
};

static const Param only_vm[] = {VM_PARAM, {0}};

const RpcMethod rpc_sandbox_methods[] = {
    {"sandbox.create", "Start a sandbox", create, create_params},
    {"sandbox.list", "List this client's sandboxes", list, NULL},
    {"sandbox.remove", "Stop a sandbox and delete it", remove_sandbox, only_vm},
    {"sandbox.fork", "Make a running copy of a sandbox", fork_sandbox, only_vm},
    {"pool.keep", "Keep VMs ready, and wait until they are", keep_ready, pool_params},
    {0},
};
