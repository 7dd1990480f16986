#include "share/server/request.h"

#include "share/server/journal.h"
#include "share/server/retry.h"
#include "wire/share-replay.h"

#include <errno.h>
#include <unistd.h>

typedef enum {
    TAKES_NAME = 1 << 0,
    CHANGES = 1 << 1,
    AT_TOP = 1 << 2,  /* also valid at the top of the file system */
    NO_NODE = 1 << 3, /* the header's node is not looked at */
    NO_REPLY = 1 << 4,
} OperationFlags;

typedef int (*OperationFunc)(Request *request);

typedef struct {
    OperationFunc run;
    gsize arguments_length;
    OperationFlags flags;
    OperationFunc pretend; /* runs instead for the groups in wire/share-replay.h */
} Operation;

static int op_init(Request *request)
{
    const struct fuse_init_in *offer = request->arguments;
    if (offer->major != FUSE_KERNEL_VERSION)
        return EPROTO;
    /* Without the flags for locks, the guest's kernel keeps them among its own processes. */
    guint32 wanted = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                     FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO |
                     FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS |
                     FUSE_HANDLE_KILLPRIV_V2;
    struct fuse_init_out *answer = request_reply(request, sizeof *answer);
    *answer = (struct fuse_init_out){.major = FUSE_KERNEL_VERSION,
                                     .minor = MIN(offer->minor, 38),
                                     .max_readahead = offer->max_readahead,
                                     .flags = offer->flags & wanted,
                                     .max_background = 32,
                                     .congestion_threshold = 24,
                                     .max_write = REQUEST_DATA_LIMIT,
                                     .time_gran = 1,
                                     .max_pages = REQUEST_DATA_LIMIT / 4096};
    return 0;
}

static int op_nothing(Request *request)
{
    return 0;
}

static void forget(Tree *tree, guint64 id, guint64 lookups)
{
    Node *node = tree_node(tree, id);
    if (node)
        node_forget(node, lookups);
}

static int op_forget(Request *request)
{
    const struct fuse_forget_in *arguments = request->arguments;
    forget(request->tree, request->header->nodeid, arguments->nlookup);
    return 0;
}

static int op_batch_forget(Request *request)
{
    const struct fuse_forget_one *list = (const void *)request->data;
    for (gsize i = 0; i < request->data_length / sizeof *list; i++)
        forget(request->tree, list[i].nodeid, list[i].nlookup);
    return 0;
}

#define TAKES(structure) sizeof(struct structure)

/* Anything else gets ENOSYS. For OPENDIR that makes the guest cache listings without asking. */
static const Operation operations[] = {
    [FUSE_INIT] = {op_init, offsetof(struct fuse_init_in, flags2), NO_NODE, NULL},
    [FUSE_DESTROY] = {op_nothing, 0, NO_NODE, NULL},
    [FUSE_FORGET] = {op_forget, TAKES(fuse_forget_in), NO_NODE | NO_REPLY, NULL},
    [FUSE_BATCH_FORGET] = {op_batch_forget, TAKES(fuse_batch_forget_in), NO_NODE | NO_REPLY, NULL},
    [FUSE_LOOKUP] = {op_lookup, 0, TAKES_NAME | AT_TOP, op_pretend_lookup},
    [FUSE_GETATTR] = {op_getattr, 0, AT_TOP, NULL},
    [FUSE_SETATTR] = {op_setattr, TAKES(fuse_setattr_in), CHANGES, op_getattr},
    [FUSE_READLINK] = {op_readlink, 0, 0, NULL},
    [FUSE_STATFS] = {op_statfs, 0, AT_TOP, NULL},
    [FUSE_READDIR] = {op_readdir, TAKES(fuse_read_in), AT_TOP, NULL},
    [FUSE_READDIRPLUS] = {op_readdir, TAKES(fuse_read_in), AT_TOP, NULL},
    [FUSE_MKNOD] = {op_mknod, TAKES(fuse_mknod_in), TAKES_NAME | CHANGES, op_pretend_create},
    [FUSE_MKDIR] = {op_mkdir, TAKES(fuse_mkdir_in), TAKES_NAME | CHANGES, op_pretend_create},
    [FUSE_SYMLINK] = {op_symlink, 0, TAKES_NAME | CHANGES, op_pretend_create},
    [FUSE_LINK] = {op_link, TAKES(fuse_link_in), TAKES_NAME | CHANGES, NULL},
    [FUSE_UNLINK] = {op_remove, 0, TAKES_NAME | CHANGES, op_pretend_remove},
    [FUSE_RMDIR] = {op_remove, 0, TAKES_NAME | CHANGES, op_pretend_remove},
    [FUSE_RENAME] = {op_rename, TAKES(fuse_rename_in), TAKES_NAME | CHANGES, NULL},
    [FUSE_RENAME2] = {op_rename, TAKES(fuse_rename2_in), TAKES_NAME | CHANGES, NULL},
    [FUSE_OPEN] = {op_open, TAKES(fuse_open_in), CHANGES, op_pretend_open},
    [FUSE_CREATE] = {op_create, TAKES(fuse_create_in), TAKES_NAME | CHANGES, NULL},
    [FUSE_READ] = {op_read, TAKES(fuse_read_in), 0, NULL},
    [FUSE_WRITE] = {op_write, TAKES(fuse_write_in), CHANGES, NULL},
    [FUSE_FALLOCATE] = {op_fallocate, TAKES(fuse_fallocate_in), CHANGES, NULL},
    [FUSE_LSEEK] = {op_lseek, TAKES(fuse_lseek_in), 0, NULL},
    [FUSE_FLUSH] = {op_flush, TAKES(fuse_flush_in), 0, NULL},
    [FUSE_FSYNC] = {op_fsync, TAKES(fuse_fsync_in), 0, NULL},
    [FUSE_FSYNCDIR] = {op_fsyncdir, 0, 0, NULL},
    [FUSE_RELEASE] = {op_release, TAKES(fuse_release_in), 0, NULL},
};

void *request_reply(Request *request, gsize length)
{
    void *start = memset(request->reply + request->reply_length, 0, length);
    request->reply_length += length;
    return start;
}

const char *request_take_string(Request *request)
{
    const char *string = request->data;
    const char *end = memchr(string, '\0', request->data_length);
    if (!end)
        return NULL;
    request->data = end + 1;
    request->data_length -= (gsize)(request->data - string);
    return string;
}

const char *request_take_name(Request *request)
{
    const char *name = request_take_string(request);
    if (!name || !*name || strchr(name, '/') || g_str_equal(name, ".") || g_str_equal(name, ".."))
        return NULL;
    return name;
}

Handle *request_handle(const Request *request, guint64 id)
{
    Handle *handle = tree_handle(request->tree, id);
    return handle && handle->node == request->node ? handle : NULL;
}

void request_changes(Request *request, const Place *place)
{
    journal_note(place);
    if (place->parent && request->own_count < G_N_ELEMENTS(request->own))
        request->own[request->own_count++] =
            (OwnChange){node_hold(place->parent), g_strdup(place->name)};
}

static int run_change(Request *request, OperationFunc function)
{
    /* Whatever inotify has to say before the operation is the host's doing. */
    watcher_drain(request->tree->watcher, NULL, 0);
    int failure = function(request);
    if (request->own_count > 0)
        watcher_drain(request->tree->watcher, request->own, request->own_count);
    for (guint i = 0; i < request->own_count; i++) {
        node_release(request->own[i].parent);
        g_free(request->own[i].name);
    }
    return failure;
}

static int run(Request *request, const Operation *operation)
{
    const struct fuse_in_header *header = request->header;
    if (request->data_length < operation->arguments_length)
        return EINVAL;
    request->arguments = request->data;
    request->data += operation->arguments_length;
    request->data_length -= operation->arguments_length;
    if ((operation->flags & TAKES_NAME) && !(request->name = request_take_name(request)))
        return EINVAL;

    if (operation->flags & NO_NODE)
        return operation->run(request);
    if (header->nodeid == FUSE_ROOT_ID)
        return operation->flags & AT_TOP ? operation->run(request) : EROFS;
    Node *known = tree_node(request->tree, header->nodeid);
    if (!known || !known->export->top)
        return ESTALE;

    g_autoptr(Node) node = node_hold(known);
    request->node = node;
    node->export->was_used = TRUE;
    gboolean pretends = operation->pretend && header->gid >= REPLAY_GID_CREATE &&
                        header->gid <= SHARE_GID_MOUNT_POINT;
    OperationFunc function = pretends ? operation->pretend : operation->run;
    return operation->flags & CHANGES ? run_change(request, function) : function(request);
}

gsize request_answer(const char *bytes, gsize length, char *reply, gsize reply_room, void *tree)
{
    const struct fuse_in_header *header = (const void *)bytes;
    struct fuse_out_header *answer = (void *)reply;
    if (length < sizeof *header)
        return 0;
    Request request = {.tree = tree,
                       .header = header,
                       .data = bytes + sizeof *header,
                       .data_length = length - sizeof *header,
                       .reply = reply + sizeof *answer,
                       .reply_room =
                           CLAMP(reply_room, sizeof *answer, sizeof *answer + REQUEST_DATA_LIMIT) -
                           sizeof *answer};

    int failure = ENOSYS;
    if (header->opcode < G_N_ELEMENTS(operations) && operations[header->opcode].run) {
        failure = run(&request, &operations[header->opcode]);
        if (operations[header->opcode].flags & NO_REPLY)
            return 0;
    }
    if (failure == ESTALE && header->gid < REPLAY_GID_CREATE)
        retry_expect(tree, header->pid);
    *answer = (struct fuse_out_header){
        .len = (guint32)(sizeof *answer + (failure ? 0 : request.reply_length)),
        .error = -failure,
        .unique = header->unique};
    return answer->len;
}
