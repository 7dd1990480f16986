/* The JSON-RPC server, with the real tables of parameters. No method is carried out. */
#include "tests/fuzz/targets.h"

#include "rpc/mcp.h"
#include "rpc/rpc.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static json_t *check_only(RpcCall *call, GError **error)
{
    static const RpcMethod *const tables[] = {mcp_tools, rpc_sandbox_methods, rpc_guest_methods,
                                              rpc_vm_methods, rpc_project_methods};
    for (gsize i = 0; i < G_N_ELEMENTS(tables); i++) {
        const RpcMethod *method = rpc_method_find(tables[i], call->method);
        if (method)
            return rpc_done(params_check(method->params, call->params, error));
    }
    error_set(error, VMCTL_ERROR_NOT_FOUND, "no method %s", call->method);
    return NULL;
}

static gpointer serve(gpointer unused)
{
    static const RpcProtocol protocol = {check_only, "cancel", "id", TRUE, TRUE};
    static const SandboxesConfig config = {.kind = "fuzz"};
    rpc_serve(&protocol, &config, NULL);
    g_error("the server has stopped");
    return NULL;
}

/* Takes over standard input and output. */
static FILE *start_server(void)
{
    int ours;
    auto_fd theirs = -1;
    g_assert_true(socket_pair(&ours, &theirs, NULL));
    dup2(theirs, STDIN_FILENO);
    dup2(theirs, STDOUT_FILENO);
    g_thread_unref(g_thread_new("server", serve, NULL));
    return fdopen(ours, "r");
}

static gboolean run_rpc(const char *bytes, gsize length)
{
    static FILE *server;
    static json_int_t last_id = G_MAXINT;
    if (!server)
        server = start_server();
    /* One call is answered by a worker, and one from the queue of errors, behind the input's. */
    last_id++;
    g_autofree char *last = g_strdup_printf(
        "\n{\"jsonrpc\":\"2.0\",\"method\":\"last\",\"id\":%" JSON_INTEGER_FORMAT "}\n"
        "{\"jsonrpc\":\"2.0\",\"method\":1,\"id\":%" JSON_INTEGER_FORMAT "}\n",
        last_id, last_id);
    g_assert_true(fd_write_all(fileno(server), bytes, length));
    g_assert_true(fd_write_all(fileno(server), last, strlen(last)));

    /* libFuzzer's timer would cut a read short. */
    struct sigaction timer;
    sigaction(SIGALRM, NULL, &timer);
    timer.sa_flags |= SA_RESTART;
    sigaction(SIGALRM, &timer, NULL);

    /* Answers come in any order, so an input's may be read with the next one's. */
    for (int awaited = 2; awaited > 0;) {
        g_autofree char *line = NULL;
        g_assert_cmpint(getline(&line, &(size_t){0}, server), >, 0);
        json_auto_t *answer = json_loads(line, JSON_ALLOW_NUL, NULL);
        g_assert_true(json_array_size(answer) || json_object_get(answer, "id"));
        awaited -= json_member_int(answer, "id") == last_id;
    }
    return TRUE;
}

static void seed_rpc(GPtrArray *seeds)
{
    fuzz_seed_json(seeds,
                   "{`jsonrpc`:`2.0`,`id`:1,`method`:`exec`,`params`:{`vm`:`a`,`sandbox`:`a`,"
                   "`command`:[`a`,{`base64`:`YQ==`}],`env`:{`A`:`b`},`timeout`:1.5}}\n"
                   "{`jsonrpc`:`2.0`,`method`:`cancel`,`params`:{`id`:1}}");
    for (const RpcMethod **table =
             (const RpcMethod *[]){mcp_tools, rpc_guest_methods, rpc_sandbox_methods, NULL};
         *table; table++) {
        for (const RpcMethod *method = *table; method->name; method++) {
            g_autofree char *text =
                g_strdup_printf("[{`jsonrpc`:`2.0`,`id`:`a`,`method`:`%s`,`params`:{`%s`:`a`}},1]",
                                method->name, method->params ? method->params->name : "a");
            fuzz_seed_json(seeds, text);
        }
    }
}

const FuzzTarget fuzz_rpc_targets[] = {
    {"rpc", run_rpc, seed_rpc},
    {0},
};
