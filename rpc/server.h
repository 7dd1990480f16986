/* JSON-RPC 2.0 on standard input and output, a message a line. 'vmctl rpc' and 'vmctl mcp' are two
 * protocols on it.
 *
 * Core's calls block, so each request has a thread, and answers go out in any order. The main
 * thread reads, and never writes: a client that is busy writing can always finish doing so. */
#pragma once

#include "core/sandbox.h"
#include "rpc/params.h"

#define RPC_MESSAGE_LIMIT ((gsize)128 << 20)
#define RPC_CALL_LIMIT 1024 /* at once */

/* Errors of this domain have JSON-RPC's own codes. */
#define RPC_ERROR (g_quark_from_static_string("vmctl-rpc-error"))

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
};

typedef struct {
    json_t *id; /* NULL for a notification */
    const char *method;
    json_t *params; /* an object */
    int cancel;     /* becomes readable when the client no longer wants an answer */
    Sandboxes *sandboxes;
    const SandboxesConfig *config;
    Vm *vm; /* the one that the parameters name, if any */
    User *user;
    json_t *error_data; /* may be set along with an RPC_ERROR, and is then stolen */
} RpcCall;

typedef struct {
    const char *name;
    const char *summary;
    /* The parameters have been checked. The caller owns the result. */
    json_t *(*handle)(RpcCall *call, GError **error);
    const Param *params;
} RpcMethod;

typedef struct {
    json_t *(*answer)(RpcCall *call, GError **error);

    /* The notification that cancels a request, and its member that names the request. */
    const char *cancel_method, *cancel_member;
    gboolean answers_cancelled;

    /* Whether the end of the input lets the calls that are under way finish. */
    gboolean finishes_calls;
} RpcProtocol;

/* Serves until the client goes or rpc_shut_down() is called, then removes its sandboxes. */
gboolean rpc_serve(const RpcProtocol *protocol, const SandboxesConfig *config, GError **error);

/* These may be called from any thread. Steals @params. */
void rpc_notify(const char *method, json_t *params);
void rpc_shut_down(void);

gboolean rpc_call_is_cancelled(const RpcCall *call);

/* A table ends with a row whose name is NULL. */
const RpcMethod *rpc_method_find(const RpcMethod *table, const char *name);

/* {} or, if not @has_succeeded, NULL. */
json_t *rpc_done(gboolean has_succeeded);
