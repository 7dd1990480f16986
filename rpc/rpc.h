/* 'vmctl rpc': core's operations as JSON-RPC methods. docs/rpc.md is the contract. */
#pragma once

#include "rpc/server.h"

/* Raised only by a change that breaks a client. */
#define RPC_PROTOCOL_VERSION 1

/* clang-format off */
#define VM_PARAM {"vm", PARAM_TEXT, TRUE, "A sandbox's ID, or a VM's name or ID", NULL}
#define NEEDS(name, type, summary) {name, type, TRUE, summary, NULL}
#define MAY(name, type, summary) {name, type, FALSE, summary, NULL}
#define PARAMS(...) ((const Param[]){__VA_ARGS__, {0}})
/* clang-format on */

static inline const char *rpc_text(const RpcCall *call, const char *name)
{
    return json_member_string(call->params, name);
}

static inline gboolean rpc_flag(const RpcCall *call, const char *name)
{
    return json_member_bool(call->params, name);
}

extern const RpcMethod rpc_sandbox_methods[];
extern const RpcMethod rpc_guest_methods[];
extern const RpcMethod rpc_vm_methods[];
extern const RpcMethod rpc_project_methods[];

gboolean rpc_run(guint pool_size, GError **error);

/* Sends an "event" of @type. Steals @fields. @call, which may be NULL, is what caused it. */
void rpc_event(const RpcCall *call, const char *type, json_t *fields);
