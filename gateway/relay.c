#include "gateway/relay.h"

#include "gateway/scoped-lock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

/* Pipes count against an allowance that all of the user's programs share. So there are few, each
 * is held only while it has bytes in it, and whoever finds none free copies instead. */
#define MAX_PIPES 8
#define PIPE_SIZE (512 << 10)
#define COPY_SIZE (64 << 10)

typedef struct {
    int ends[2];
} Pipe;

typedef struct {
    int from, to;
    Pipe *pipe; /* the pending bytes are in this or in the buffer */
    char *buffer;
    gsize pending, written;
    gboolean is_done, has_failed;
} Direction;

static GMutex lock;
static Pipe *spare_pipes[MAX_PIPES];
static guint spare_count, pipe_count;

static Pipe *take_pipe(void)
{
    SCOPED_LOCK(&lock);
    if (spare_count)
        return spare_pipes[--spare_count];
    Pipe made;
    if (pipe_count == MAX_PIPES || pipe2(made.ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return NULL;
    fcntl(made.ends[0], F_SETPIPE_SZ, PIPE_SIZE);
    pipe_count++;
    return g_memdup2(&made, sizeof made);
}

static void release_carrier(Direction *direction)
{
    g_clear_pointer(&direction->buffer, g_free);
    Pipe *pipe = g_steal_pointer(&direction->pipe);
    if (!pipe)
        return;
    SCOPED_LOCK(&lock);
    if (!direction->pending) {
        spare_pipes[spare_count++] = pipe;
        return;
    }
    close(pipe->ends[0]);
    close(pipe->ends[1]);
    g_free(pipe);
    pipe_count--;
}

static ssize_t receive(Direction *direction)
{
    direction->written = 0;
    if ((direction->pipe = take_pipe()))
        return splice(direction->from, NULL, direction->pipe->ends[1], NULL, PIPE_SIZE,
                      SPLICE_F_NONBLOCK);
    direction->buffer = g_malloc(COPY_SIZE);
    return read(direction->from, direction->buffer, COPY_SIZE);
}

static ssize_t deliver(Direction *direction)
{
    if (direction->pipe)
        return splice(direction->pipe->ends[0], NULL, direction->to, NULL, direction->pending,
                      SPLICE_F_NONBLOCK);
    return write(direction->to, direction->buffer + direction->written, direction->pending);
}

/* Returns FALSE if the whole connection must be reset. */
static gboolean advance(Flow *flow, Direction *direction)
{
    if (!direction->pending) {
        ssize_t count = receive(direction);
        gboolean is_broken = count < 0 && errno != EAGAIN;
        direction->pending = MAX(count, 0);
        if (is_broken || !flow_carry(flow, direction->pending))
            return FALSE;
        if (count == 0) {
            direction->is_done = TRUE;
            shutdown(direction->to, SHUT_WR);
        }
    }
    ssize_t count = direction->pending ? deliver(direction) : 0;
    /* A peer that reads no more may still have said something that is worth delivering. */
    if (count < 0 && errno != EAGAIN)
        direction->is_done = direction->has_failed = TRUE;
    direction->pending -= MAX(count, 0);
    direction->written += MAX(count, 0);
    if (!direction->pending || direction->is_done)
        release_carrier(direction);
    return TRUE;
}

static struct pollfd awaited(const Direction *direction)
{
    if (direction->is_done)
        return (struct pollfd){.fd = -1};
    return direction->pending ? (struct pollfd){direction->to, POLLOUT, 0}
                              : (struct pollfd){direction->from, POLLIN, 0};
}

static gboolean pass_on_ahead(Flow *flow, Stream *from, Stream *to)
{
    GByteArray *ahead = from->ahead;
    gboolean passed =
        flow_carry(flow, ahead->len) && stream_write(to, ahead->data, ahead->len, FALSE, NULL);
    g_byte_array_set_size(ahead, 0);
    return passed;
}

gboolean relay_until_guest_speaks(Flow *flow, Stream *guest, Stream *server)
{
    struct pollfd waits[] = {{guest->fd, POLLIN, 0}, {server->fd, POLLIN, 0}};
    while (pass_on_ahead(flow, server, guest)) {
        if (guest->ahead->len || poll(waits, 2, -1) < 0 || waits[0].revents)
            return TRUE;
        if (waits[1].revents & POLLERR)
            return FALSE;
        if (!stream_look_ahead(server, 1))
            return flow_carry(flow, 0) && shutdown(guest->fd, SHUT_WR) == 0;
    }
    return FALSE;
}

void relay_run(Flow *flow, Stream *guest, Stream *server)
{
    Direction directions[] = {{.from = guest->fd, .to = server->fd},
                              {.from = server->fd, .to = guest->fd}};
    gboolean is_sound = pass_on_ahead(flow, guest, server) && pass_on_ahead(flow, server, guest);
    while (is_sound && !(directions[0].is_done && directions[1].is_done)) {
        struct pollfd waits[] = {awaited(&directions[0]), awaited(&directions[1])};
        poll(waits, 2, -1);
        for (int i = 0; i < 2 && is_sound; i++)
            is_sound = !waits[i].revents || advance(flow, &directions[i]);
    }
    for (int i = 0; i < 2; i++) {
        if (!is_sound || directions[i].has_failed)
            stream_abort(i == 0 ? server : guest);
        release_carrier(&directions[i]);
    }
}
