#include "share/server/vhost-user.h"

#include "common/files.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <linux/vhost_types.h>
#include <linux/virtio_config.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define QUEUE_COUNT 2 /* one for FORGET, one for everything else */
#define MESSAGE_TIMEOUT_MS 5000

enum {
    GET_FEATURES = 1,
    SET_FEATURES = 2,
    SET_OWNER = 3,
    RESET_OWNER = 4,
    SET_MEM_TABLE = 5,
    SET_VRING_NUM = 8,
    SET_VRING_ADDR = 9,
    SET_VRING_BASE = 10,
    GET_VRING_BASE = 11,
    SET_VRING_KICK = 12,
    SET_VRING_CALL = 13,
    SET_VRING_ERR = 14,
    GET_PROTOCOL_FEATURES = 15,
    SET_PROTOCOL_FEATURES = 16,
    GET_QUEUE_NUM = 17,
    SET_VRING_ENABLE = 18,
};

enum { FLAG_VERSION = 1, FLAG_REPLY = 1 << 2, FLAG_NEED_REPLY = 1 << 3 };
enum { FEATURE_PROTOCOL = 30, PROTOCOL_MQ = 0, PROTOCOL_REPLY_ACK = 3 };

typedef struct {
    guint32 request;
    guint32 flags;
    guint32 size;
} Header;

typedef struct {
    guint32 count;
    guint32 padding;
    struct {
        guint64 guest_address;
        guint64 size;
        guint64 qemu_address;
        guint64 file_offset;
    } regions[GUEST_MEMORY_REGIONS];
} MemoryTable;

typedef struct {
    Header header;
    union {
        guint64 number;
        struct vhost_vring_state state;
        struct vhost_vring_addr addresses;
        MemoryTable memory;
    } body;
    int fds[GUEST_MEMORY_REGIONS];
} Message;

typedef struct {
    VhostUser *connection;
    Virtqueue ring;
    int kick;
    int call;
    guint source;
} Queue;

struct VhostUser {
    int socket;
    guint source;
    GuestMemory memory;
    Queue queues[QUEUE_COUNT];
    VirtqueueFunc answer;
    void *data;
};

static void unmap_memory(GuestMemory *memory)
{
    for (guint i = 0; i < memory->count; i++)
        munmap(memory->regions[i].bytes, memory->regions[i].size);
    memory->count = 0;
}

static gboolean map_memory(GuestMemory *memory, const Message *message)
{
    const MemoryTable *table = &message->body.memory;
    unmap_memory(memory);
    if (table->count > GUEST_MEMORY_REGIONS)
        return FALSE;
    for (guint i = 0; i < table->count; i++) {
        guint64 size = table->regions[i].size;
        char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                           message->fds[i], (off_t)table->regions[i].file_offset);
        if (bytes == MAP_FAILED)
            return FALSE;
        madvise(bytes, size, MADV_DONTDUMP);
        memory->regions[memory->count++] = (GuestRegion){
            table->regions[i].guest_address, table->regions[i].qemu_address, size, bytes};
    }
    return TRUE;
}

static gboolean on_kick(int fd, GIOCondition condition, gpointer data)
{
    Queue *queue = data;
    VhostUser *connection = queue->connection;
    eventfd_t count;
    eventfd_read(fd, &count);
    VirtqueueOutcome outcome =
        virtqueue_serve(&queue->ring, &connection->memory, connection->answer, connection->data);
    if (outcome & VIRTQUEUE_INTERRUPT)
        eventfd_write(queue->call, 1);
    if (outcome & VIRTQUEUE_MORE)
        eventfd_write(fd, 1);
    return G_SOURCE_CONTINUE;
}

static void stop_queue(Queue *queue)
{
    g_clear_handle_id(&queue->source, g_source_remove);
    fd_clear(&queue->kick);
}

/* A signal may have been lost between two descriptors, so each new one starts with one. */
static gboolean adopt_eventfd(int *slot, int *fd)
{
    fd_clear(slot);
    *slot = g_steal_fd(fd);
    return *slot >= 0 && fcntl(*slot, F_SETFL, O_NONBLOCK) == 0 && eventfd_write(*slot, 1) == 0;
}

static gboolean reply(VhostUser *connection, const Message *message, guint64 number)
{
    struct __attribute__((packed)) {
        Header header;
        guint64 number;
    } answer = {{message->header.request, FLAG_VERSION | FLAG_REPLY, sizeof number}, number};
    return send(connection->socket, &answer, sizeof answer, MSG_DONTWAIT | MSG_NOSIGNAL) ==
           sizeof answer;
}

static gboolean acknowledge(VhostUser *connection, const Message *message)
{
    return !(message->header.flags & FLAG_NEED_REPLY) || reply(connection, message, 0);
}

static gboolean handle_queue_message(VhostUser *connection, Message *message)
{
    /* Every such message starts with the index; above its low byte are flags. */
    guint index = message->body.state.index & 0xff;
    if (index >= QUEUE_COUNT)
        return FALSE;
    Queue *queue = &connection->queues[index];

    switch (message->header.request) {
    case SET_VRING_NUM:
        if (message->body.state.num > VIRTQUEUE_MAX_SIZE)
            return FALSE;
        queue->ring.size = message->body.state.num;
        break;
    case SET_VRING_ADDR:
        queue->ring.descriptors_address = message->body.addresses.desc_user_addr;
        queue->ring.available_address = message->body.addresses.avail_user_addr;
        queue->ring.used_address = message->body.addresses.used_user_addr;
        break;
    case GET_VRING_BASE:
        stop_queue(queue);
        return reply(connection, message,
                     index | (guint64)virtqueue_position(&queue->ring, &connection->memory) << 32);
    case SET_VRING_KICK:
        stop_queue(queue);
        if (adopt_eventfd(&queue->kick, &message->fds[0]))
            queue->source =
                g_unix_fd_add_full(GUEST_PRIORITY, queue->kick, G_IO_IN, on_kick, queue, NULL);
        break;
    case SET_VRING_CALL:
        adopt_eventfd(&queue->call, &message->fds[0]);
        break;
    case SET_VRING_BASE: /* the used index says where to go on, even for a device plugged anew */
    case SET_VRING_ERR:
    case SET_VRING_ENABLE:
        break;
    default:
        return FALSE;
    }
    return acknowledge(connection, message);
}

static gboolean handle_message(VhostUser *connection, Message *message)
{
    switch (message->header.request) {
    case GET_FEATURES:
        return reply(connection, message,
                     1ULL << VIRTIO_F_VERSION_1 | 1ULL << VIRTIO_RING_F_INDIRECT_DESC |
                         1ULL << FEATURE_PROTOCOL);
    case GET_PROTOCOL_FEATURES:
        return reply(connection, message, 1U << PROTOCOL_MQ | 1U << PROTOCOL_REPLY_ACK);
    case GET_QUEUE_NUM:
        return reply(connection, message, QUEUE_COUNT);
    case SET_MEM_TABLE:
        return map_memory(&connection->memory, message) && acknowledge(connection, message);
    case SET_FEATURES:
    case SET_PROTOCOL_FEATURES:
    case SET_OWNER:
    case RESET_OWNER:
        return acknowledge(connection, message);
    default:
        return handle_queue_message(connection, message);
    }
}

static gboolean receive_exactly(int socket, void *bytes, gsize length, int *fds)
{
    gint64 deadline = deadline_after(MESSAGE_TIMEOUT_MS);
    struct iovec rest = {bytes, length};
    while (rest.iov_len > 0) {
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(GUEST_MEMORY_REGIONS * sizeof(int))];
        struct msghdr header = {.msg_iov = &rest,
                                .msg_iovlen = 1,
                                .msg_control = control,
                                .msg_controllen = fds ? sizeof control : 0};
        if (!fd_wait(socket, POLLIN, deadline))
            return FALSE;
        ssize_t count = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (count <= 0)
            return FALSE;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
        if (fds && rights && rights->cmsg_type == SCM_RIGHTS)
            memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
        fds = NULL;
        rest = (struct iovec){(char *)rest.iov_base + count, rest.iov_len - (gsize)count};
    }
    return TRUE;
}

static void disconnect(VhostUser *connection)
{
    for (int i = 0; i < QUEUE_COUNT; i++) {
        stop_queue(&connection->queues[i]);
        fd_clear(&connection->queues[i].call);
    }
    unmap_memory(&connection->memory);
    g_clear_handle_id(&connection->source, g_source_remove);
    fd_clear(&connection->socket);
}

static gboolean on_message(int socket, GIOCondition condition, gpointer data)
{
    VhostUser *connection = data;
    Message message = {0};
    memset(message.fds, -1, sizeof message.fds);
    if (!receive_exactly(socket, &message.header, sizeof message.header, message.fds) ||
        message.header.size > sizeof message.body ||
        !receive_exactly(socket, &message.body, message.header.size, NULL) ||
        !handle_message(connection, &message))
        disconnect(connection);
    for (gsize i = 0; i < G_N_ELEMENTS(message.fds); i++)
        fd_clear(&message.fds[i]);
    return G_SOURCE_CONTINUE;
}

VhostUser *vhost_user_new(int socket, VirtqueueFunc answer, void *data)
{
    VhostUser *connection = g_new(VhostUser, 1);
    *connection = (VhostUser){.socket = socket, .answer = answer, .data = data};
    for (int i = 0; i < QUEUE_COUNT; i++)
        connection->queues[i] = (Queue){.connection = connection, .kick = -1, .call = -1};
    connection->source =
        g_unix_fd_add_full(GUEST_PRIORITY, socket, G_IO_IN, on_message, connection, NULL);
    return connection;
}

void vhost_user_free(VhostUser *connection)
{
    disconnect(connection);
    g_free(connection);
}
