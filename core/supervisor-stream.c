/* The supervisor as a client of its own: a thread runs the command, as any other client would. */
#include "core/supervisor-private.h"

#include "common/files.h"
#include "wire/client.h"

typedef struct {
    GStrv argv;
    gboolean as_root;
    int session, bytes;
} Stream;

static void stream_free(Stream *stream)
{
    g_strfreev(stream->argv);
    fd_clear(&stream->session);
    fd_clear(&stream->bytes);
    g_free(stream);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)

static gpointer run_stream(gpointer data)
{
    g_autoptr(Stream) stream = data;
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *const *)stream->argv;
    command.as_root = stream->as_root;
    command.is_internal = TRUE;
    command.input = command.output = stream->bytes;
    wire_run(stream->session, &command, NULL);
    return NULL;
}

int supervisor_guest_stream(Supervisor *supervisor, const char *const *argv, gboolean as_root,
                            GError **error)
{
    g_autoptr(Stream) stream = g_new0(Stream, 1);
    *stream = (Stream){g_strdupv((char **)argv), as_root, -1, -1};
    auto_fd session = -1;
    auto_fd bytes = -1;
    if (!socket_pair(&session, &stream->session, error) ||
        !socket_pair(&bytes, &stream->bytes, error))
        return -1;
    GThread *thread = g_thread_try_new("stream", run_stream, stream, error);
    if (!thread)
        return -1;
    stream = NULL;
    g_thread_unref(thread);
    supervisor_adopt_session(supervisor, g_steal_fd(&session));
    return g_steal_fd(&bytes);
}
