/* vmctl-virtiofsd: the virtio-fs server of one VM. share/file-server.c starts it in a jail, with
 * the supervisor's link as descriptor 3, and hands it each share as a detached mount.
 *
 *   vhost-user.c, virtqueue.c   take requests out of guest memory
 *   request.c                   checks and dispatches them, to attributes.c, names.c, content.c
 *                               and listing.c
 *   tree.c, export.c, place.c   what the guest knows, and where that is on the host
 *   guard.c, staging.c          what the guest may change
 *   keeper.c, journal.c         what it did change, for undo and review
 *   watcher.c, replay.c,        what the host changed, for the guest's caches and watchers
 *   pretend.c
 *   retry.c                     opening a file that the host keeps replacing
 *   saved.c                     what the guest knows, across a snapshot
 *
 * There is one thread, so nothing that a guest does comes between a check and its use. */
#include "common/files.h"
#include "common/link.h"
#include "share/server/confine.h"
#include "share/server/export.h"
#include "share/server/keeper.h"
#include "share/server/replay.h"
#include "share/server/request.h"
#include "share/server/saved.h"
#include "share/server/vhost-user.h"
#include "share/store.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#define LINK_FD 3
#define HANDLE_LIMIT 65536

/* Left for the shares themselves and for a request's own needs. */
#define SPARE_DESCRIPTORS 512

typedef struct {
    Link *link;
    Tree *tree;
    VhostUser *connection;
    int store;
} Server;

static void send_event(json_t *event, void *data)
{
    link_send(((Server *)data)->link, event, NULL);
}

static Export *find_export(Server *server, const json_t *message)
{
    const char *name = json_member_string(message, "name");
    return name ? g_hash_table_lookup(server->tree->exports, name) : NULL;
}

static gboolean run_connect(Server *server, const json_t *message, GError **error)
{
    g_clear_pointer(&server->connection, vhost_user_free);
    server->connection = vhost_user_new(link_take_fd(server->link), request_answer, server->tree);
    return TRUE;
}

static gboolean run_update(Server *server, const json_t *message, GError **error)
{
    Export *export = find_export(server, message);
    return !export ||
           export_configure(export, share_rules_from_json(json_object_get(message, "rules")),
                            (guint64)json_member_int(message, "undo_budget"), error);
}

static gboolean run_add(Server *server, const json_t *message, GError **error)
{
    Export *export =
        export_add(server->tree, json_member_string(message, "name"), link_take_fd(server->link),
                   server->store, json_member_bool(message, "read_only"), error);
    if (!export || !run_update(server, message, error))
        return FALSE;
    export_drop_mount_points(export);
    saved_restore(export);
    return TRUE;
}

static gboolean run_save(Server *server, const json_t *message, GError **error)
{
    auto_fd file = link_take_fd(server->link);
    int failure = saved_write(server->tree, file) ? 0 : errno;
    send_event(json_pack("{ss si}", "event", "saved", "errno", failure), server);
    return TRUE;
}

static gboolean run_load(Server *server, const json_t *message, GError **error)
{
    auto_fd file = link_take_fd(server->link);
    return saved_load(server->tree, file, error);
}

static gboolean run_remove(Server *server, const json_t *message, GError **error)
{
    Export *export = find_export(server, message);
    if (export)
        export_remove(export);
    return TRUE;
}

static gboolean run_replay(Server *server, const json_t *message, GError **error)
{
    replay_attach(server->tree->replay, link_take_fd(server->link));
    return TRUE;
}

static gboolean run_sync(Server *server, const json_t *message, GError **error)
{
    g_autoptr(GList) exports = g_hash_table_get_values(server->tree->exports);
    for (GList *next = exports; next; next = next->next) {
        Export *export = next->data;
        if (export->keeper)
            keeper_begin_command(export->keeper);
    }
    replay_sync(server->tree->replay, json_member_int(message, "id"));
    return TRUE;
}

static const struct {
    const char *name;
    gboolean (*run)(Server *server, const json_t *message, GError **error);
} commands[] = {
    {"connect", run_connect}, {"add", run_add},   {"update", run_update}, {"remove", run_remove},
    {"replay", run_replay},   {"sync", run_sync}, {"save", run_save},     {"load", run_load},
};

static void on_command(Link *link, json_t *message, void *data)
{
    if (!message)
        _exit(0);
    g_autoptr(GError) error = NULL;
    for (gsize i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (g_strcmp0(commands[i].name, json_member_string(message, "command")) == 0 &&
            !commands[i].run(data, message, &error))
            send_event(json_pack("{ss ss}", "event", "failed", "message", error->message), data);
    }
}

static guint raise_handle_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return (guint)MIN(limit.rlim_cur - MIN(limit.rlim_cur / 2, SPARE_DESCRIPTORS), HANDLE_LIMIT);
}

int main(int argc, char **argv)
{
    guint64 watch_limit;
    if (argc != 2 || !g_ascii_string_to_unsigned(argv[1], 10, 0, G_MAXUINT, &watch_limit, NULL)) {
        g_printerr("vmctl-virtiofsd is started by vmctl; see 'vmctl --help'\n");
        return 2;
    }
    umask(0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    Server server = {.link = link_new(LINK_FD),
                     .store = open("/" STORE_FOLDER, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    server.tree = tree_new((guint)watch_limit, raise_handle_limit(), send_event, &server);
    link_watch(server.link, on_command, &server);

    g_autoptr(GError) error = NULL;
    if (!confine_system_calls(&error)) {
        g_printerr("vmctl-virtiofsd: %s\n", error->message);
        return 1;
    }
    for (;;)
        g_main_context_iteration(NULL, TRUE);
}
