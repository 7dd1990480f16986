#include "core/host-port.h"

#include "common/files.h"
#include "core/supervisor.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <stdio.h>

#define COMMAND_LINE_LIMIT ((gsize)1 << 20)

static int listen_at(const void *address, socklen_t length)
{
    auto_fd fd = socket(((const struct sockaddr *)address)->sa_family,
                        SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, address, length) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return g_steal_fd(&fd);
}

int host_port_listen(guint16 port, int fds[HOST_PORT_FAMILIES])
{
    struct sockaddr_in ipv4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 ipv6 = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0};
    fds[0] = listen_at(&ipv4, sizeof ipv4);
    fds[1] = fds[0] < 0 ? -1 : listen_at(&ipv6, sizeof ipv6);
    if (fds[1] < 0 && errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
        fd_clear(&fds[0]);
    return fds[0] < 0 ? errno : 0;
}

/* The socket that listens on @port as /proc/PID/fd shows it, or NULL. */
static char *find_socket(const char *table_path, guint16 port, uid_t *owner)
{
    FILE *table = fopen(table_path, "re");
    char *found = NULL;
    char row[256];
    while (table && !found && fgets(row, sizeof row, table)) {
        char local[5], state[3], uid[12], inode[24];
        if (sscanf(row, "%*s %*[0-9A-F]:%4s %*s %2s %*s %*s %*s %11s %*s %23s", local, state, uid,
                   inode) == 4 &&
            g_ascii_strtoull(local, NULL, 16) == port &&
            g_ascii_strtoull(state, NULL, 16) == TCP_LISTEN) {
            *owner = (uid_t)g_ascii_strtoull(uid, NULL, 10);
            found = g_strdup_printf("socket:[%s]", inode);
        }
    }
    g_clear_pointer(&table, fclose);
    return found;
}

static gboolean process_holds(const char *pid, const char *socket_name)
{
    g_autofree char *folder = g_build_filename("/proc", pid, "fd", NULL);
    g_auto(GStrv) fds = folder_list(folder);
    for (char **fd = fds; *fd; fd++) {
        g_autofree char *path = g_build_filename(folder, *fd, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);
        if (g_strcmp0(target, socket_name) == 0)
            return TRUE;
    }
    return FALSE;
}

static char *describe_process(const char *pid)
{
    g_autofree char *path = g_build_filename("/proc", pid, "cmdline", NULL);
    gsize length;
    g_autofree char *words = file_read(path, COMMAND_LINE_LIMIT, &length, NULL);
    if (!words)
        return NULL;
    const char *verb = words + MIN(strlen(words) + 1, length);
    if (g_str_equal(verb, SUPERVISOR_VERB) && verb + strlen(verb) < words + length) {
        g_autofree char *record_path = g_build_filename(verb + strlen(verb) + 1, VM_RECORD, NULL);
        json_auto_t *record = json_file_load(record_path, VM_FORMAT, NULL);
        if (json_member_string(record, "name"))
            return g_strdup_printf("the VM '%s'", json_member_string(record, "name"));
    }
    g_autofree char *program = g_path_get_basename(words);
    return g_strdup_printf("%.40s (process %s)", program, pid);
}

static char *describe_owner(guint16 port)
{
    uid_t uid = 0;
    g_autofree char *socket_name =
        find_socket("/proc/net/tcp", port, &uid) ?: find_socket("/proc/net/tcp6", port, &uid);
    if (!socket_name)
        return NULL;
    g_auto(GStrv) pids = folder_list("/proc");
    for (char **pid = pids; *pid; pid++) {
        if (g_ascii_isdigit(**pid) && process_holds(*pid, socket_name))
            return describe_process(*pid);
    }
    const struct passwd *user = getpwuid(uid);
    return user ? g_strdup_printf("a program of the user %s", user->pw_name) : NULL;
}

char *host_port_explain(guint16 port, int failure)
{
    if (failure == EACCES)
        return g_strdup_printf("only root may listen on port %u of the host", port);
    if (failure != EADDRINUSE)
        return g_strdup_printf("cannot listen on port %u of the host: %s", port,
                               g_strerror(failure));
    g_autofree char *owner = describe_owner(port);
    return g_strdup_printf("port %u of the host is taken by %s", port,
                           owner ? owner : "another program");
}
