#include "common/text.h"
#include "rpc/command.h"
#include "rpc/mcp.h"

#define DEFAULT_TIMEOUT_SECONDS 120
#define LISTED_FILES_LIMIT 500
#define UTF8_CONTINUATION_LIMIT 3

static json_t *create_sandbox(RpcCall *call, GError **error)
{
    return rpc_hand_over(call, sandboxes_create(call->sandboxes, call->params, NULL, error), error);
}

static json_t *list_sandboxes(RpcCall *call, GError **error)
{
    return json_pack("{so}", "sandboxes", sandboxes_list(call->sandboxes));
}

static json_t *remove_sandbox(RpcCall *call, GError **error)
{
    return rpc_done(sandboxes_remove(call->sandboxes, call->vm->id, error));
}

static json_t *fork_sandbox(RpcCall *call, GError **error)
{
    return rpc_hand_over(call, sandboxes_fork(call->sandboxes, call->vm->id, NULL, error), error);
}

static json_t *save_snapshot(RpcCall *call, GError **error)
{
    return sandboxes_save(call->sandboxes, call->vm->id, json_member_string(call->params, "name"),
                          SNAPSHOT_WHOLE, NULL, error);
}

static json_t *restore_snapshot(RpcCall *call, GError **error)
{
    return rpc_done(sandboxes_restore(call->sandboxes, call->vm->id,
                                      json_member_string(call->params, "name"), NULL, error));
}

static json_t *list_snapshots(RpcCall *call, GError **error)
{
    return json_pack("{so}", "snapshots", snapshot_list(call->vm));
}

static json_t *remove_snapshot(RpcCall *call, GError **error)
{
    return rpc_done(snapshot_remove(call->vm, json_member_string(call->params, "name"), error));
}

/* The end is kept as well as the start, since that is where a build says what went wrong. */
static json_t *abridge(const CapturedStream *stream)
{
    g_autoptr(GString) kept = g_string_new_len(stream->head->str, (gssize)stream->head->len);
    if (stream->dropped)
        g_string_append_printf(kept, "\n[%" G_GUINT64_FORMAT " bytes left out]\n", stream->dropped);
    g_string_append_len(kept, stream->tail->str, (gssize)stream->tail->len);
    g_autofree char *text = text_sanitize_lines(kept->str, kept->len);
    return json_string(text);
}

static json_t *exec(RpcCall *call, GError **error)
{
    if (!json_object_get(call->params, "timeout") && !json_member_bool(call->params, "detach"))
        json_object_set_new(call->params, "timeout", json_integer(DEFAULT_TIMEOUT_SECONDS));
    g_auto(Capture) capture = {.head_limit = MCP_OUTPUT_LIMIT / 2,
                               .tail_limit = MCP_OUTPUT_LIMIT / 2};
    if (!rpc_capture(call, &capture, error))
        return NULL;
    g_autofree char *notices = g_strjoinv("\n", capture.end.notices);
    g_autofree char *bounded = text_sanitize_lines(notices, MIN(strlen(notices), MCP_OUTPUT_LIMIT));
    return json_pack("{si sb so so ss*}", "status", capture.end.status, "timed_out",
                     capture.end.timed_out, "stdout", abridge(&capture.output), "stderr",
                     abridge(&capture.error), "notices", *bounded ? bounded : NULL);
}

static json_t *read_file(RpcCall *call, GError **error)
{
    g_auto(RpcFile) file = rpc_file(call);
    gint64 offset = json_member_int(call->params, "offset");
    gboolean has_more;
    g_autoptr(GBytes) bytes =
        guest_file_read(&file, (guint64)offset, MCP_FILE_LIMIT, &has_more, error);
    if (!bytes)
        return NULL;
    gsize length;
    const char *data = g_bytes_get_data(bytes, &length);
    const char *valid_end = data;
    /* A character that the limit cuts in two goes with the next part. */
    if (has_more && !g_utf8_validate_len(data, length, &valid_end) &&
        data + length - valid_end <= UTF8_CONTINUATION_LIMIT)
        length = (gsize)(valid_end - data);

    json_t *content = rpc_data(data, length);
    json_t *result = json_is_string(content) ? json_pack("{so}", "content", content) : content;
    if (has_more)
        json_object_set_new(result, "next_offset",
                            json_integer(MIN(offset, G_MAXINT64 / 2) + (json_int_t)length));
    return result;
}

static json_t *write_file(RpcCall *call, GError **error)
{
    g_auto(RpcFile) file = rpc_file(call);
    json_t *content = json_object_get(call->params, "content");
    json_auto_t *encoded = json_pack("{s{sO}}", "content", "base64", content);
    static const Param as_data[] = {{"content", PARAM_DATA, TRUE, NULL, NULL}, {0}};
    if (json_member_bool(call->params, "base64")) {
        if (!params_check(as_data, encoded, NULL))
            return rpc_done(error_set(error, VMCTL_ERROR_INVALID, "\"content\" is not base64"));
        content = json_object_get(encoded, "content");
    }
    g_autoptr(GBytes) bytes = rpc_data_bytes(content);
    return rpc_done(
        guest_file_write(&file, bytes, json_member_bool(call->params, "append"), -1, error));
}

static json_t *list_files(RpcCall *call, GError **error)
{
    g_auto(RpcFile) folder = rpc_file(call);
    json_auto_t *all = guest_file_list(&folder, error);
    if (!all)
        return NULL;
    json_t *entries = json_array();
    gsize count = MIN(json_array_size(all), LISTED_FILES_LIMIT);
    for (gsize i = 0; i < count; i++)
        json_array_append(entries, json_array_get(all, i));
    return json_pack("{so sI}", "entries", entries, "left_out",
                     (json_int_t)(json_array_size(all) - count));
}

/* clang-format off */
#define SANDBOX_PARAM {"sandbox", PARAM_TEXT, TRUE, "The sandbox's id", NULL}
/* clang-format on */

static const Param create_params[] = {
    {"image", PARAM_TEXT, FALSE, "One of the permitted images; by default the first", NULL},
    ACCESS_PARAMS,
    {0},
};

static const Param exec_params[] = {
    SANDBOX_PARAM,
    COMMAND_PARAMS,
    {"input", PARAM_DATA, FALSE, "Its standard input", NULL},
    {"timeout", PARAM_SECONDS, FALSE, "Seconds after which it is ended; by default 120", NULL},
    {"detach", PARAM_BOOL, FALSE, "Leave it running, as for a server, and return at once", NULL},
    {0},
};

static const Param read_params[] = {
    SANDBOX_PARAM,
    FILE_PARAMS,
    {"offset", PARAM_COUNT, FALSE, "The byte to start at", NULL},
    {0},
};

static const Param write_params[] = {
    SANDBOX_PARAM,
    FILE_PARAMS,
    {"content", PARAM_DATA, TRUE, "What to write", NULL},
    {"base64", PARAM_BOOL, FALSE, "The content is base64, for a file that is not text", NULL},
    {"append", PARAM_BOOL, FALSE, "Add to what is there", NULL},
    {0},
};

static const Param snapshot_params[] = {
    SANDBOX_PARAM,
    {"name", PARAM_TEXT, TRUE, "The snapshot's name", NULL},
    {0},
};

static const Param list_params[] = {SANDBOX_PARAM, FILE_PARAMS, {0}};
static const Param only_sandbox[] = {SANDBOX_PARAM, {0}};

const RpcMethod mcp_tools[] = {
    {"create_sandbox",
     "Start a throwaway Linux VM and return its id. The base image is Debian with Python, Node, "
     "gcc, git and sudo. It has no network and sees no host folder unless you ask for them.",
     create_sandbox, create_params},
    {"list_sandboxes", "List your sandboxes.", list_sandboxes, NULL},
    {"exec",
     "Run a command in a sandbox and return its exit status and output. Of long output, the start "
     "and the end are returned; redirect it to a file to read it all.",
     exec, exec_params},
    {"read_file",
     "Read up to 64 KiB of a file in a sandbox, as content or, if it is not text, as base64. If "
     "there is more, next_offset says where it starts.",
     read_file, read_params},
    {"write_file", "Write a file in a sandbox, making the folders above it.", write_file,
     write_params},
    {"list_files", "List a folder in a sandbox.", list_files, list_params},
    {"save_snapshot", "Save a sandbox's disks and running processes, but not its shared folders.",
     save_snapshot, snapshot_params},
    {"restore_snapshot",
     "Take a sandbox back to a snapshot. Its present state is saved as another.", restore_snapshot,
     snapshot_params},
    {"list_snapshots", "List a sandbox's snapshots.", list_snapshots, only_sandbox},
    {"remove_snapshot", "Delete a snapshot.", remove_snapshot, snapshot_params},
    {"fork_sandbox",
     "Make a running copy of a sandbox, with the same network and shares, and return its id.",
     fork_sandbox, only_sandbox},
    {"remove_sandbox", "Stop a sandbox and delete all that is in it.", remove_sandbox,
     only_sandbox},
    {0},
};
