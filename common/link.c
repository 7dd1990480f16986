#include "common/link.h"

#include "common/files.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_FDS 64
#define SEND_TIMEOUT_MS 10000

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(MAX_FDS * sizeof(int))];
} FdMessage;

struct Link {
    int fd;
    GString *input;
    gsize scanned; /* this much of input holds no newline */
    GString *output;
    GArray *fds;
    GSource *source;
    gpointer poll_tag;
    GIOCondition wanted; /* changing it wakes the loop, so it is changed only when it differs */
    LinkFunc on_message;
    void *data;
};

Link *link_new(int fd)
{
    Link *link = g_new0(Link, 1);
    link->fd = fd;
    link->input = g_string_new(NULL);
    link->output = g_string_new(NULL);
    link->fds = g_array_new(FALSE, FALSE, sizeof(int));
    return link;
}

static void unwatch(Link *link)
{
    if (link->source)
        g_source_destroy(link->source);
    g_clear_pointer(&link->source, g_source_unref);
}

void link_free(Link *link)
{
    if (!link)
        return;
    unwatch(link);
    while (link->fds->len)
        close(link_take_fd(link));
    g_array_unref(link->fds);
    g_string_free(link->input, TRUE);
    g_string_free(link->output, TRUE);
    close(link->fd);
    g_free(link);
}

int link_fd(const Link *link)
{
    return link->fd;
}

int link_take_fd(Link *link)
{
    if (!link->fds->len)
        return -1;
    int fd = g_array_index(link->fds, int, 0);
    g_array_remove_index(link->fds, 0);
    return fd;
}

/* Sends what the socket takes now, the descriptors with its first byte. */
static gboolean send_some(Link *link, const int *fds, guint count)
{
    FdMessage control = {0};
    struct iovec bytes = {link->output->str, link->output->len};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
    if (count) {
        control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                          .cmsg_level = SOL_SOCKET,
                                          .cmsg_type = SCM_RIGHTS};
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), fds, count * sizeof(int));
    }
    ssize_t sent = sendmsg(link->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        g_string_erase(link->output, 0, sent);
    return sent > 0;
}

static gboolean flush(Link *link, const int *fds, guint count)
{
    gint64 deadline = deadline_after(SEND_TIMEOUT_MS);
    while (link->output->len) {
        if (send_some(link, fds, count))
            count = 0;
        else if (errno != EAGAIN || !fd_wait(link->fd, POLLOUT, deadline))
            return FALSE;
    }
    return TRUE;
}

static int append_json(const char *text, size_t length, void *output)
{
    g_string_append_len(output, text, (gssize)length);
    return 0;
}

static void enqueue(Link *link, json_t *message)
{
    json_dump_callback(message, append_json, link->output, JSON_COMPACT);
    g_string_append_c(link->output, '\n');
    json_decref(message);
}

gboolean link_send(Link *link, json_t *message, GError **error)
{
    if (!link->source)
        return link_send_fds(link, message, NULL, 0, error);
    enqueue(link, message);
    if (link->output->len > LINK_BACKLOG_LIMIT)
        shutdown(link->fd, SHUT_RDWR);
    if (send_some(link, NULL, 0) || errno == EAGAIN)
        return TRUE;
    g_string_truncate(link->output, 0);
    return error_errno(error, "cannot send a message");
}

gboolean link_send_fds(Link *link, json_t *message, const int *fds, guint count, GError **error)
{
    g_assert(count <= MAX_FDS);
    gboolean had_room = flush(link, NULL, 0);
    enqueue(link, message);
    return (had_room && flush(link, fds, count)) || error_errno(error, "cannot send a message");
}

static gboolean receive_some(Link *link, GError **error)
{
    char chunk[65536];
    FdMessage control;
    struct iovec bytes = {chunk, sizeof chunk};
    struct msghdr message = {.msg_iov = &bytes,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(link->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count < 0)
        return errno == EAGAIN || error_errno(error, "cannot receive a message");
    if (count == 0)
        return error_set(error, VMCTL_ERROR_CLOSED, "the connection was closed");

    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        g_array_append_vals(link->fds, CMSG_DATA(header),
                            (header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    g_string_append_len(link->input, chunk, count);
    if (link->input->len > LINK_MESSAGE_LIMIT || link->fds->len > 4 * MAX_FDS)
        return error_set(error, VMCTL_ERROR_INVALID, "a message is too large");
    return TRUE;
}

static gboolean has_line(Link *link)
{
    GString *input = link->input;
    char *newline = memchr(input->str + link->scanned, '\n', input->len - link->scanned);
    link->scanned = newline ? (gsize)(newline - input->str) : input->len;
    return newline != NULL;
}

json_t *link_receive(Link *link, int timeout_ms, GError **error)
{
    gint64 deadline = deadline_after(timeout_ms);
    if (timeout_ms != 0)
        flush(link, NULL, 0);
    while (!has_line(link)) {
        if (!fd_wait(link->fd, POLLIN, deadline)) {
            error_set(error, VMCTL_ERROR_TIMEOUT, "no answer came in time");
            return NULL;
        }
        if (!receive_some(link, error))
            return NULL;
    }

    json_auto_t *message = json_loadb(link->input->str, link->scanned, 0, NULL);
    g_string_erase(link->input, 0, (gssize)link->scanned + 1);
    link->scanned = 0;
    if (json_is_object(message))
        return g_steal_pointer(&message);
    error_set(error, VMCTL_ERROR_INVALID, "a message is not a JSON object");
    return NULL;
}

typedef struct {
    GSource source;
    Link *link;
} LinkSource;

static gboolean prepare(GSource *source, int *timeout)
{
    Link *link = ((LinkSource *)source)->link;
    GIOCondition wanted = link->output->len ? G_IO_IN | G_IO_OUT : G_IO_IN;
    static const GIOCondition always = G_IO_HUP | G_IO_ERR;
    if (link->wanted != wanted)
        g_source_modify_unix_fd(source, link->poll_tag, wanted | always);
    link->wanted = wanted;
    *timeout = -1;
    return has_line(link);
}

/* One message a turn, so that the callback may free the link and a flood starves nobody. */
static gboolean dispatch(GSource *source, GSourceFunc unused, gpointer unused_data)
{
    Link *link = ((LinkSource *)source)->link;
    if (link->output->len)
        send_some(link, NULL, 0);

    g_autoptr(GError) error = NULL;
    json_auto_t *message = link_receive(link, 0, &error);
    if (error_is(error, VMCTL_ERROR_TIMEOUT))
        return G_SOURCE_CONTINUE;
    if (!message)
        unwatch(link);
    link->on_message(link, message, link->data);
    return G_SOURCE_CONTINUE;
}

void link_watch(Link *link, LinkFunc on_message, void *data)
{
    static GSourceFuncs functions = {.prepare = prepare, .dispatch = dispatch};
    unwatch(link);
    link->on_message = on_message;
    link->data = data;
    link->wanted = G_IO_IN;
    link->source = g_source_new(&functions, sizeof(LinkSource));
    ((LinkSource *)link->source)->link = link;
    link->poll_tag = g_source_add_unix_fd(link->source, link->fd, G_IO_IN | G_IO_HUP | G_IO_ERR);
    g_source_attach(link->source, g_main_context_get_thread_default());
}
