#include "core/publisher.h"

#include "common/files.h"
#include "core/host-port.h"
#include "wire/client.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <sys/socket.h>

/* Each is a thread, and the guest decides when it ends. */
#define CONNECTION_LIMIT 512
#define ACCEPT_PAUSE_US 10000

struct Publisher {
    char *session_path;
    guint16 guest_port;
    int listeners[HOST_PORT_FAMILIES];
    guint watches[HOST_PORT_FAMILIES];
    int alive, watched; /* a pair: closing the first cancels every connection */
};

typedef struct {
    char *session_path, *guest_port;
    int client, cancel;
} Connection;

static int connection_count;

static void connection_free(Connection *connection)
{
    fd_clear(&connection->client);
    fd_clear(&connection->cancel);
    g_free(connection->session_path);
    g_free(connection->guest_port);
    g_free(connection);
    g_atomic_int_add(&connection_count, -1);
}

static gpointer carry(gpointer data)
{
    Connection *connection = data;
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv =
        (const char *[]){WIRE_GUEST_PROGRAM, "port-connect", connection->guest_port, NULL};
    command.is_internal = TRUE;
    command.input = command.output = connection->client;
    command.cancel = connection->cancel;
    auto_fd session = socket_connect(connection->session_path, NULL);
    if (session >= 0)
        wire_run(session, &command, NULL);
    connection_free(connection);
    return NULL;
}

static gboolean on_client(int listener, GIOCondition condition, gpointer data)
{
    Publisher *publisher = data;
    int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0) {
        if (errno == EMFILE || errno == ENFILE)
            g_usleep(ACCEPT_PAUSE_US);
        return G_SOURCE_CONTINUE;
    }
    Connection *connection = g_new(Connection, 1);
    *connection = (Connection){g_strdup(publisher->session_path),
                               g_strdup_printf("%u", publisher->guest_port), client,
                               fcntl(publisher->watched, F_DUPFD_CLOEXEC, 0)};
    gboolean has_room = g_atomic_int_add(&connection_count, 1) < CONNECTION_LIMIT;
    GThread *thread = has_room && connection->cancel >= 0
                          ? g_thread_try_new("port", carry, connection, NULL)
                          : NULL;
    if (thread)
        g_thread_unref(thread);
    else
        connection_free(connection);
    return G_SOURCE_CONTINUE;
}

Publisher *publisher_new(const Vm *vm, PortPair pair, int *failure)
{
    Publisher *publisher = g_new(Publisher, 1);
    *publisher =
        (Publisher){vm_path(vm, VM_SESSION_SOCKET), pair.guest, .alive = -1, .watched = -1};
    *failure = host_port_listen(pair.host, publisher->listeners);
    if (!*failure && !socket_pair(&publisher->alive, &publisher->watched, NULL))
        *failure = EMFILE;
    if (*failure) {
        publisher_free(publisher);
        return NULL;
    }
    for (int i = 0; i < HOST_PORT_FAMILIES && publisher->listeners[i] >= 0; i++)
        publisher->watches[i] =
            g_unix_fd_add(publisher->listeners[i], G_IO_IN, on_client, publisher);
    return publisher;
}

void publisher_free(Publisher *publisher)
{
    for (int i = 0; i < HOST_PORT_FAMILIES; i++) {
        g_clear_handle_id(&publisher->watches[i], g_source_remove);
        fd_clear(&publisher->listeners[i]);
    }
    fd_clear(&publisher->alive);
    fd_clear(&publisher->watched);
    g_free(publisher->session_path);
    g_free(publisher);
}

int publisher_connection_count(void)
{
    return g_atomic_int_get(&connection_count);
}
