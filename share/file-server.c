#include "share/file-server.h"

#include "common/files.h"
#include "common/jail.h"
#include "common/link.h"
#include "common/process.h"
#include "share/store.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SAVE_TIMEOUT_MS 60000

struct FileServer {
    GPid pid;
    Link *link;
    FileServerEventFunc on_event;
    void *data;
    gint64 last_sync;
};

static void on_message(Link *link, json_t *message, void *data)
{
    FileServer *server = data;
    json_auto_t *event = message ? json_incref(message) : json_pack("{ss}", "event", "exit");
    if (server->on_event)
        server->on_event(event, server->data);
}

/* A guest can make any number of folders, and the user's editor needs watches too. */
static char *watch_allowance(void)
{
    g_autofree char *limit = file_read("/proc/sys/fs/inotify/max_user_watches", 32, NULL, NULL);
    return g_strdup_printf("%" G_GUINT64_FORMAT, limit ? g_ascii_strtoull(limit, NULL, 10) / 4 : 0);
}

FileServer *file_server_start(const char *state_dir, FileServerEventFunc on_event, void *data,
                              GError **error)
{
    g_autofree char *program = program_find("share/vmctl-virtiofsd", error);
    auto_fd ours = -1;
    auto_fd theirs = -1;
    if (!program || !socket_pair(&ours, &theirs, error))
        return NULL;

    g_autoptr(Jail) jail = jail_new();
    jail_pass_fd(jail, theirs);
    jail_set_output(jail, STDERR_FILENO);
    if (state_dir) {
        g_autofree char *store = g_build_filename(state_dir, STORE_FOLDER, NULL);
        if (!folder_make(store, error))
            return NULL;
        jail_bind(jail, store, "/" STORE_FOLDER, JAIL_WRITABLE);
    }
    g_autofree char *watches = watch_allowance();
    GPid pid = jail_spawn(jail, (const char *[]){program, watches, NULL}, error);
    if (pid < 0)
        return NULL;

    FileServer *server = g_new(FileServer, 1);
    *server = (FileServer){pid, link_new(g_steal_fd(&ours)), on_event, data, 0};
    link_watch(server->link, on_message, server);
    return server;
}

void file_server_free(FileServer *server)
{
    link_free(server->link);
    process_reap(server->pid, 0);
    g_free(server);
}

GPid file_server_pid(const FileServer *server)
{
    return server->pid;
}

/* Steals @message. @fd may be -1. */
static gboolean command(FileServer *server, const char *name, json_t *message, int fd,
                        GError **error)
{
    json_object_set_new(message, "command", json_string(name));
    if (link_send_fds(server->link, message, &fd, fd < 0 ? 0 : 1, error))
        return TRUE;
    g_prefix_error(error, "the file server has gone (restart the VM): ");
    return FALSE;
}

int file_server_connect(FileServer *server, GError **error)
{
    auto_fd ours = -1;
    auto_fd theirs = -1;
    if (!socket_pair(&ours, &theirs, error) ||
        !command(server, "connect", json_object(), theirs, error))
        return -1;
    return g_steal_fd(&ours);
}

/* Runs in a child that has namespaces of its own but shares its parent's descriptors. A guest may
 * have write access to a folder above the share, so no link is followed. Returns an errno. */
static int clone_tree_onto(int target, const Share *share)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                                                MOUNT_ATTR_NOEXEC |
                                                (share->read_only ? MOUNT_ATTR_RDONLY : 0)};
    auto_fd folder = (int)syscall(SYS_openat2, AT_FDCWD, share->host_path, &how, sizeof how);
    if (folder < 0)
        return errno;
    auto_fd tree =
        open_tree(folder, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    if (tree < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes) < 0 ||
        dup3(tree, target, O_CLOEXEC) < 0)
        return errno;
    return 0;
}

/* A mount of the share that is attached nowhere. It has no parent folder, so the kernel keeps even
 * a subverted server inside it. */
static int detach_tree(const Share *share, GError **error)
{
    auto_fd tree = open("/", O_PATH | O_CLOEXEC);
    int flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_FILES | SIGCHLD;
    GPid child = tree < 0 ? -1 : (GPid)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
    if (child == 0)
        _exit(clone_tree_onto(tree, share));
    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
        jail_error(error, "create namespaces");
        return -1;
    }
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    if (errno == 0)
        return g_steal_fd(&tree);
    if (errno == EPERM)
        jail_error(error, share->host_path);
    else if (errno == ELOOP)
        error_set(error, VMCTL_ERROR_REFUSED,
                  "cannot share %s: the path holds a symbolic link; share the real folder",
                  share->host_path);
    else
        error_errno(error, "cannot share %s", share->host_path);
    return -1;
}

static json_t *describe(const Share *share)
{
    return json_pack("{ss sb so sI}", "name", share->name, "read_only", share->read_only, "rules",
                     share_rules_to_json(share->rules), "undo_budget",
                     (json_int_t)MIN(share->undo_budget, G_MAXINT64));
}

gboolean file_server_add_share(FileServer *server, const Share *share, GError **error)
{
    auto_fd tree = detach_tree(share, error);
    return tree >= 0 && command(server, "add", describe(share), tree, error);
}

gboolean file_server_update_share(FileServer *server, const Share *share, GError **error)
{
    return command(server, "update", describe(share), -1, error);
}

gboolean file_server_remove_share(FileServer *server, const char *name, GError **error)
{
    return command(server, "remove", json_pack("{ss}", "name", name), -1, error);
}

gboolean file_server_attach_replay(FileServer *server, int fd, GError **error)
{
    return command(server, "replay", json_object(), fd, error);
}

gint64 file_server_sync(FileServer *server)
{
    json_int_t id = ++server->last_sync;
    json_t *message = json_pack("{ss sI}", "command", "sync", "id", id);
    return link_send(server->link, message, NULL) ? id : 0;
}

gboolean file_server_save(FileServer *server, const char *path, GError **error)
{
    auto_fd file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0)
        return error_errno(error, "cannot write %s", path);
    if (!command(server, "save", json_object(), file, error))
        return FALSE;
    for (;;) {
        json_auto_t *event = link_receive(server->link, SAVE_TIMEOUT_MS, error);
        if (!event)
            return FALSE;
        if (g_strcmp0(json_member_string(event, "event"), "saved") == 0) {
            errno = (int)json_member_int(event, "errno");
            return errno == 0 || error_errno(error, "cannot write %s", path);
        }
        on_message(server->link, event, server);
    }
}

gboolean file_server_load(FileServer *server, const char *path, GError **error)
{
    auto_fd file = open(path, O_RDONLY | O_CLOEXEC);
    return file < 0 ? error_errno(error, "cannot read %s", path)
                    : command(server, "load", json_object(), file, error);
}
