#include "wire/streams.h"

#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

static mode_t type_of(int fd)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

void wire_input_init(WireInput *input, int fd)
{
    *input = (WireInput){.fd = fd, .original = fd, .type = type_of(fd), .credit = WIRE_FIRST_INPUT};
}

gboolean wire_input_wants_more(const WireInput *input)
{
    return input->fd >= 0 && input->credit > 0 && input->peeked == 0;
}

static gssize peek_pipe(WireInput *input, WireHeader header, WireBuffer *frames)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    auto_fd reader = ends[0];
    auto_fd writer = ends[1];
    gssize count = tee(input->fd, writer, header.length, SPLICE_F_NONBLOCK);
    if (count > 0)
        count = wire_put_read(frames, header, reader);
    input->peeked = (gsize)MAX(count, 0);
    return count;
}

static void take_peeked(WireInput *input, gsize bytes)
{
    char page[WIRE_FIRST_INPUT];
    bytes = MIN(bytes, input->peeked);
    input->peeked = 0;
    if (bytes > 0 && fd_wait(input->original, POLLIN, 0) && read(input->original, page, bytes) < 0)
        input->fd = -1;
}

gsize wire_input_read(WireInput *input, WireBuffer *frames)
{
    WireHeader header = {.type = WIRE_DATA, .length = MIN(input->credit, WIRE_DATA_LIMIT)};
    gssize count = S_ISFIFO(input->type) && !input->is_flowing
                       ? peek_pipe(input, header, frames)
                       : wire_put_read(frames, header, input->fd);
    if (count > 0) {
        input->credit -= (gsize)count;
        input->sent += (guint32)count;
        return (gsize)count;
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        input->fd = -1;
        wire_put(frames, (WireHeader){.type = WIRE_END}, NULL);
    }
    return 0;
}

void wire_input_credit(WireInput *input, gsize bytes)
{
    take_peeked(input, input->peeked);
    input->is_flowing = TRUE;
    input->credit = MIN(input->credit + bytes, WIRE_WINDOW);
}

void wire_input_finish(WireInput *input)
{
    take_peeked(input, input->consumed);
    /* The guest must not wind the file back to before the part that it was given. */
    guint32 unread = input->sent - input->consumed;
    if (S_ISREG(input->type) && unread <= input->sent)
        lseek(input->original, -(off_t)unread, SEEK_CUR);
}

void wire_output_init(WireOutput *output, int fd)
{
    *output = (WireOutput){.fd = fd, .reopened = -1, .type = type_of(fd)};
    if (S_ISCHR(output->type) && isatty(fd))
        output->filter = terminal_filter_new();
}

void wire_output_clear(WireOutput *output)
{
    fd_clear(&output->reopened);
    wire_buffer_clear(&output->pending);
    g_clear_pointer(&output->filter, terminal_filter_free);
}

static gssize write_front(WireOutput *output, gsize limit)
{
    WireBuffer *pending = &output->pending;
    gssize count =
        write(output->fd, wire_buffer_front(pending), MIN(limit, wire_buffer_length(pending)));
    wire_buffer_consume(pending, (gsize)MAX(count, 0));
    return count;
}

/* A pipe that is ready takes PIPE_BUF bytes without blocking. For more, it is opened anew, which
 * gives flags of our own; that is refused if the pipe is another user's. */
static gssize write_pipe(WireOutput *output)
{
    if (output->reopened < 0 && wire_buffer_length(&output->pending) > PIPE_BUF) {
        g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", output->fd);
        output->reopened = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    }
    if (output->reopened >= 0)
        return wire_buffer_write(&output->pending, output->reopened);
    return fd_wait(output->fd, POLLOUT, 0) ? write_front(output, PIPE_BUF) : 0;
}

static gssize write_terminal(WireOutput *output)
{
    gsize length = wire_buffer_length(&output->pending);
    g_autoptr(GByteArray) safe = g_byte_array_new();
    terminal_filter_feed(output->filter, (guint8 *)wire_buffer_front(&output->pending), length,
                         safe);
    wire_buffer_consume(&output->pending, length);
    return fd_write_all(output->fd, safe->data, safe->len) ? (gssize)length : -1;
}

gssize wire_output_write(WireOutput *output)
{
    gsize length = wire_buffer_length(&output->pending);
    if (output->fd < 0) {
        wire_buffer_consume(&output->pending, length);
        return (gssize)length;
    }
    gssize count = output->filter           ? write_terminal(output)
                   : S_ISFIFO(output->type) ? write_pipe(output)
                   : S_ISSOCK(output->type) ? wire_buffer_send(&output->pending, output->fd)
                                            : write_front(output, length);
    return count < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : count;
}
