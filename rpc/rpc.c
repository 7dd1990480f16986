#include "config.h"

#include "rpc/rpc.h"

#include "core/vm-find.h"

#define PROGRESS_INTERVAL_US 100000

typedef struct {
    const RpcCall *call;
    gint64 last_time;
    guint last_step; /* its hash */
} Reporter;

static json_t *hello(RpcCall *call, GError **error);

static json_t *shut_down(RpcCall *call, GError **error)
{
    rpc_shut_down();
    return rpc_done(TRUE);
}

static const Param hello_params[] = {
    {"protocol", PARAM_COUNT, FALSE, "The version that the client speaks", NULL},
    {"describe", PARAM_BOOL, FALSE, "Also list the methods, with their parameters' schemas", NULL},
    {0},
};

static const RpcMethod session_methods[] = {
    {"hello", "Agree on the protocol's version", hello, hello_params},
    {"shutdown", "Cancel all calls, remove the sandboxes and exit", shut_down, NULL},
    {0},
};

static const RpcMethod *const tables[] = {session_methods, rpc_sandbox_methods, rpc_guest_methods,
                                          rpc_vm_methods, rpc_project_methods};

static json_t *describe_methods(void)
{
    json_t *methods = json_object();
    for (gsize i = 0; i < G_N_ELEMENTS(tables); i++) {
        for (const RpcMethod *method = tables[i]; method->name; method++)
            json_object_set_new(methods, method->name,
                                json_pack("{ss so}", "summary", method->summary, "params",
                                          params_schema(method->params)));
    }
    return methods;
}

static json_t *hello(RpcCall *call, GError **error)
{
    json_t *asked = json_object_get(call->params, "protocol");
    if (asked && json_integer_value(asked) != RPC_PROTOCOL_VERSION) {
        error_set(error, VMCTL_ERROR_INVALID,
                  "this vmctl speaks protocol %d, not %" JSON_INTEGER_FORMAT
                  "; upgrade whichever of vmctl and the client is older",
                  RPC_PROTOCOL_VERSION, json_integer_value(asked));
        return NULL;
    }
    return json_pack("{si ss so*}", "protocol", RPC_PROTOCOL_VERSION, "version", PACKAGE_VERSION,
                     "methods",
                     json_member_bool(call->params, "describe") ? describe_methods() : NULL);
}

void rpc_event(const RpcCall *call, const char *type, json_t *fields)
{
    json_t *event = json_pack("{ss sO*}", "type", type, "request", call ? call->id : NULL);
    json_object_update_new(event, fields);
    rpc_notify("event", event);
}

static json_t *valid_string(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

static void report_progress(Progress *progress, const char *step, double fraction)
{
    Reporter *reporter = progress->data;
    gint64 now = g_get_monotonic_time();
    if (!step || (g_str_hash(step) == reporter->last_step &&
                  now - reporter->last_time < PROGRESS_INTERVAL_US))
        return;
    *reporter = (Reporter){reporter->call, now, g_str_hash(step)};
    rpc_event(reporter->call, "progress",
              json_pack("{so so*}", "step", valid_string(step), "fraction",
                        fraction < 0 ? NULL : json_real(fraction)));
}

static void report_notice(User *user, const char *text)
{
    rpc_event(user->data, "notice", json_pack("{so}", "text", valid_string(text)));
}

static gboolean confirm(User *user, const char *question)
{
    return json_member_bool(((const RpcCall *)user->data)->params, "yes");
}

static Vm *open_vm(const RpcCall *call, const char *name, GError **error)
{
    Vm *own = sandboxes_open(call->sandboxes, name, NULL);
    return own ? own : vm_find(&(VmTarget){.name = name}, error);
}

static json_t *answer(RpcCall *call, GError **error)
{
    const RpcMethod *method = NULL;
    for (gsize i = 0; !method && i < G_N_ELEMENTS(tables); i++)
        method = rpc_method_find(tables[i], call->method);
    if (!method) {
        g_set_error(error, RPC_ERROR, RPC_METHOD_NOT_FOUND,
                    "there is no method '%.80s'; \"hello\" with \"describe\" lists them",
                    call->method);
        return NULL;
    }
    if (!params_check(method->params, call->params, error))
        return NULL;
    const char *name = json_member_string(call->params, "vm");
    g_autoptr(Vm) vm = name ? open_vm(call, name, error) : NULL;
    if (name && !vm)
        return NULL;

    Progress progress = {report_progress, &(Reporter){.call = call}};
    User user = {&progress, report_notice, confirm, call};
    RpcCall full = *call;
    full.vm = vm;
    full.user = &user;
    return method->handle(&full, error);
}

static void report_lost(const char *id, void *unused)
{
    rpc_event(NULL, "lost", json_pack("{ss}", "vm", id));
}

gboolean rpc_run(guint pool_size, GError **error)
{
    static const RpcProtocol protocol = {answer, "cancel", "request", .answers_cancelled = TRUE,
                                         .finishes_calls = TRUE};
    static SandboxesConfig config = {
        .kind = "rpc", .limit = G_MAXUINT / 2, .snapshot_limit = G_MAXUINT, .on_lost = report_lost};
    config.pool_size = pool_size;
    return rpc_serve(&protocol, &config, error);
}
