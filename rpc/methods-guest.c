/* Commands and files in a guest. */
#include "rpc/command.h"
#include "rpc/rpc.h"

#define DEFAULT_OUTPUT_LIMIT ((gsize)16 << 20)
#define PROCESS_LIMIT 1024
#define MODE_LIMIT 07777

static GMutex processes_mutex;
static GHashTable *processes; /* by number */

static json_t *describe_end(const ProcessEnd *end)
{
    return json_pack("{si sb so}", "status", end->status, "timed_out", end->timed_out, "notices",
                     json_bytes_array((const char *const *)end->notices));
}

static gboolean read_limit(const RpcCall *call, const char *name, gsize *limit, GError **error)
{
    if (json_object_get(call->params, name))
        *limit = (gsize)json_member_int(call->params, name);
    return *limit <= VM_FILE_LIMIT ||
           error_set(error, VMCTL_ERROR_INVALID, "\"%s\" is over 64 MiB; read the data in parts",
                     name);
}

static json_t *exec(RpcCall *call, GError **error)
{
    g_auto(Capture) capture = {.head_limit = DEFAULT_OUTPUT_LIMIT};
    if (!read_limit(call, "limit", &capture.head_limit, error) ||
        !rpc_capture(call, &capture, error))
        return NULL;
    json_t *result = describe_end(&capture.end);
    json_object_update_new(
        result, json_pack("{so so sb}", "stdout",
                          rpc_data(capture.output.head->str, capture.output.head->len), "stderr",
                          rpc_data(capture.error.head->str, capture.error.head->len), "truncated",
                          capture.output.dropped || capture.error.dropped));
    return result;
}

static json_t *start_process(RpcCall *call, GError **error)
{
    static gsize last_number;
    g_auto(RpcCommand) command = {0};
    if (!rpc_command_init(&command, call, error))
        return NULL;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&processes_mutex);
    if (!processes)
        processes = g_hash_table_new(NULL, NULL);
    if (g_hash_table_size(processes) == PROCESS_LIMIT) {
        error_set(error, VMCTL_ERROR_BUSY,
                  "%d processes are open; read some to their end, or close them", PROCESS_LIMIT);
        return NULL;
    }
    VmProcess *process = vm_process_start(call->vm, &command, error);
    if (!process)
        return NULL;
    g_hash_table_insert(processes, GSIZE_TO_POINTER(++last_number), process);
    return json_pack("{sI}", "process", (json_int_t)last_number);
}

/* Returns a reference: the table's own if @forget. */
static VmProcess *find_process(const RpcCall *call, gboolean forget, GError **error)
{
    gint64 number = json_member_int(call->params, "process");
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&processes_mutex);
    VmProcess *process =
        processes ? g_hash_table_lookup(processes, GSIZE_TO_POINTER(number)) : NULL;
    if (!process)
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "there is no process %" G_GINT64_FORMAT "; it has ended, or was closed", number);
    else if (forget)
        g_hash_table_remove(processes, GSIZE_TO_POINTER(number));
    return process && !forget ? vm_process_ref(process) : process;
}

static json_t *close_process(RpcCall *call, GError **error)
{
    g_autoptr(VmProcess) process = find_process(call, TRUE, NULL);
    if (process)
        vm_process_hang_up(process);
    return rpc_done(TRUE);
}

static json_t *read_process(RpcCall *call, GError **error)
{
    g_autoptr(VmProcess) process = find_process(call, FALSE, error);
    WireStream stream;
    g_autoptr(GBytes) bytes =
        process ? vm_process_read(process, &stream, call->cancel, error) : NULL;
    gsize length = bytes ? g_bytes_get_size(bytes) : 0;
    if (length > 0)
        return json_pack("{ss so}", "stream", stream == WIRE_OUTPUT ? "stdout" : "stderr", "data",
                         rpc_data(g_bytes_get_data(bytes, NULL), length));
    if (bytes || !rpc_call_is_cancelled(call))
        json_decref(close_process(call, NULL));
    return bytes ? json_pack("{so}", "exit", describe_end(vm_process_end(process))) : NULL;
}

static json_t *write_process(RpcCall *call, GError **error)
{
    g_autoptr(VmProcess) process = find_process(call, FALSE, error);
    g_autoptr(GBytes) bytes = rpc_data_bytes(json_object_get(call->params, "data"));
    if (!process || (bytes && !vm_process_write(process, bytes, call->cancel, error)))
        return NULL;
    if (json_member_bool(call->params, "end"))
        vm_process_end_input(process);
    return rpc_done(TRUE);
}

static json_t *signal_process(RpcCall *call, GError **error)
{
    const char *name = json_member_string(call->params, "signal");
    g_autoptr(VmProcess) process = find_process(call, FALSE, error);
    return rpc_done(process && vm_process_signal(process, name ? name : "TERM", error));
}

static json_t *read_file(RpcCall *call, GError **error)
{
    g_auto(RpcFile) file = rpc_file(call);
    gsize length = VM_FILE_LIMIT;
    gboolean has_more = FALSE;
    g_autoptr(GBytes) bytes =
        read_limit(call, "length", &length, error)
            ? guest_file_read(&file, (guint64)json_member_int(call->params, "offset"), length,
                              &has_more, error)
            : NULL;
    if (!bytes)
        return NULL;
    if (has_more && !json_object_get(call->params, "length")) {
        error_set(error, VMCTL_ERROR_REFUSED,
                  "%s is over 64 MiB; read it in parts with \"offset\" and \"length\"", file.path);
        return NULL;
    }
    return json_pack("{so sb}", "data",
                     rpc_data(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)), "more",
                     has_more);
}

static json_t *write_file(RpcCall *call, GError **error)
{
    g_auto(RpcFile) file = rpc_file(call);
    g_autoptr(GBytes) bytes = rpc_data_bytes(json_object_get(call->params, "data"));
    json_t *mode = json_object_get(call->params, "mode");
    if (json_integer_value(mode) > MODE_LIMIT)
        return rpc_done(error_set(error, VMCTL_ERROR_INVALID, "\"mode\" is over octal 7777"));
    return rpc_done(guest_file_write(&file, bytes, json_member_bool(call->params, "append"),
                                     mode ? (int)json_integer_value(mode) : -1, error));
}

static json_t *list_files(RpcCall *call, GError **error)
{
    g_auto(RpcFile) folder = rpc_file(call);
    return guest_file_list(&folder, error);
}

/* clang-format off */
#define TIMEOUT_PARAM {"timeout", PARAM_SECONDS, FALSE, "End the command after that long", NULL}
#define PROCESS_PARAM {"process", PARAM_COUNT, TRUE, "The number from process.start", NULL}
/* clang-format on */

static const Param exec_params[] = {
    VM_PARAM,
    COMMAND_PARAMS,
    TIMEOUT_PARAM,
    {"input", PARAM_DATA, FALSE, "Its standard input", NULL},
    {"limit", PARAM_COUNT, FALSE, "Bytes to keep of each output; by default 16 MiB", NULL},
    {"detach", PARAM_BOOL, FALSE, "Leave it running; its output is then its number", NULL},
    {0},
};

static const Param start_params[] = {VM_PARAM, COMMAND_PARAMS, TIMEOUT_PARAM, {0}};
static const Param only_process[] = {PROCESS_PARAM, {0}};

static const Param input_params[] = {
    PROCESS_PARAM,
    {"data", PARAM_DATA, FALSE, "For its standard input", NULL},
    {"end", PARAM_BOOL, FALSE, "End the input after that", NULL},
    {0},
};

static const Param signal_params[] = {
    PROCESS_PARAM,
    {"signal", PARAM_TEXT, FALSE, "By default TERM", NULL},
    {0},
};

static const Param read_params[] = {
    VM_PARAM,
    FILE_PARAMS,
    {"offset", PARAM_COUNT, FALSE, "Where to start", NULL},
    {"length", PARAM_COUNT, FALSE, "The most bytes to read", NULL},
    {0},
};

static const Param write_params[] = {
    VM_PARAM,
    FILE_PARAMS,
    {"data", PARAM_DATA, TRUE, "The content", NULL},
    {"append", PARAM_BOOL, FALSE, "Add to what is there", NULL},
    {"mode", PARAM_COUNT, FALSE, "Its permissions", NULL},
    {0},
};

static const Param list_params[] = {VM_PARAM, FILE_PARAMS, {0}};

const RpcMethod rpc_guest_methods[] = {
    {"exec", "Run a command to its end", exec, exec_params},
    {"process.start", "Start a command whose streams the client drives", start_process,
     start_params},
    {"process.read", "Wait for its next output, or its end", read_process, only_process},
    {"process.write", "Send it input", write_process, input_params},
    {"process.signal", "Signal its process group", signal_process, signal_params},
    {"process.close", "Hang up on it", close_process, only_process},
    {"file.read", "Read a file in the guest", read_file, read_params},
    {"file.write", "Write a file in the guest, making the folders above it", write_file,
     write_params},
    {"file.list", "List a folder in the guest", list_files, list_params},
    {0},
};
