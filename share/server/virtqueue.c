#include "share/server/virtqueue.h"

#include <sys/uio.h>

#define REQUESTS_PER_TURN 16
#define MAX_SEGMENTS (VIRTQUEUE_MAX_SIZE + 8)

typedef struct {
    const struct vring_desc *descriptors;
    struct vring_avail *available;
    struct vring_used *used;
} Rings;

typedef struct {
    gsize request_length;
    struct iovec reply[MAX_SEGMENTS];
    guint reply_count;
    gsize reply_room;
} Chain;

typedef enum { ADDRESS_GUEST, ADDRESS_QEMU } AddressSpace;

static void *translate(const GuestMemory *memory, AddressSpace space, guint64 address,
                       guint64 length, gsize alignment)
{
    for (guint i = 0; i < memory->count; i++) {
        const GuestRegion *region = &memory->regions[i];
        guint64 offset =
            address - (space == ADDRESS_GUEST ? region->guest_address : region->qemu_address);
        if (offset < region->size && length <= region->size - offset) {
            char *bytes = region->bytes + offset;
            return (guintptr)bytes % alignment == 0 ? bytes : NULL;
        }
    }
    return NULL;
}

static gboolean find_rings(const Virtqueue *queue, const GuestMemory *memory, Rings *rings)
{
    gsize size = queue->size;
    rings->descriptors = translate(memory, ADDRESS_QEMU, queue->descriptors_address,
                                   size * sizeof(struct vring_desc), VRING_DESC_ALIGN_SIZE);
    rings->available =
        translate(memory, ADDRESS_QEMU, queue->available_address,
                  sizeof(struct vring_avail) + size * sizeof(guint16), VRING_AVAIL_ALIGN_SIZE);
    rings->used = translate(memory, ADDRESS_QEMU, queue->used_address,
                            sizeof(struct vring_used) + size * sizeof(struct vring_used_elem),
                            VRING_USED_ALIGN_SIZE);
    return size > 0 && rings->descriptors && rings->available && rings->used;
}

static gboolean add_segment(Chain *chain, const GuestMemory *memory,
                            const struct vring_desc *descriptor, char *request)
{
    char *bytes = translate(memory, ADDRESS_GUEST, descriptor->addr, descriptor->len, 1);
    if (!bytes)
        return FALSE;
    if (descriptor->flags & VRING_DESC_F_WRITE) {
        chain->reply[chain->reply_count++] = (struct iovec){bytes, descriptor->len};
        chain->reply_room += descriptor->len;
        return TRUE;
    }
    if (descriptor->len > VIRTQUEUE_MESSAGE_LIMIT - chain->request_length)
        return FALSE;
    memcpy(request + chain->request_length, bytes, descriptor->len);
    chain->request_length += descriptor->len;
    return TRUE;
}

/* Copies the request out of the guest, and notes where the reply goes. */
static gboolean read_chain(Chain *chain, const GuestMemory *memory, const struct vring_desc *table,
                           guint table_size, guint index, char *request)
{
    chain->request_length = chain->reply_room = chain->reply_count = 0;
    for (guint steps = 0; steps < MAX_SEGMENTS && table && index < table_size; steps++) {
        struct vring_desc descriptor = *(const volatile struct vring_desc *)&table[index];
        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            table = translate(memory, ADDRESS_GUEST, descriptor.addr, descriptor.len,
                              _Alignof(struct vring_desc));
            table_size = descriptor.len / sizeof descriptor;
            index = 0;
            continue;
        }
        if (!add_segment(chain, memory, &descriptor, request))
            return FALSE;
        if (!(descriptor.flags & VRING_DESC_F_NEXT))
            return TRUE;
        index = descriptor.next;
    }
    return FALSE;
}

static gsize write_reply(const Chain *chain, const char *reply, gsize length)
{
    gsize written = 0;
    for (guint i = 0; i < chain->reply_count && written < length; i++) {
        gsize count = MIN(chain->reply[i].iov_len, length - written);
        memcpy(chain->reply[i].iov_base, reply + written, count);
        written += count;
    }
    return written;
}

VirtqueueOutcome virtqueue_serve(const Virtqueue *queue, const GuestMemory *memory,
                                 VirtqueueFunc answer, void *data)
{
    static _Alignas(8) char request[VIRTQUEUE_MESSAGE_LIMIT];
    static _Alignas(8) char reply[VIRTQUEUE_MESSAGE_LIMIT];
    static Chain chain;
    Rings rings;
    if (!find_rings(queue, memory, &rings))
        return 0;

    guint16 position = __atomic_load_n(&rings.used->idx, __ATOMIC_RELAXED);
    guint served = 0;
    for (; served < REQUESTS_PER_TURN; served++) {
        if (position == __atomic_load_n(&rings.available->idx, __ATOMIC_ACQUIRE))
            break;
        guint slot = position % queue->size;
        guint16 head = __atomic_load_n(&rings.available->ring[slot], __ATOMIC_RELAXED);
        gsize length = 0;
        if (read_chain(&chain, memory, rings.descriptors, queue->size, head, request)) {
            gsize room = MIN(chain.reply_room, sizeof reply);
            length = answer(request, chain.request_length, reply, room, data);
            length = write_reply(&chain, reply, length);
        }
        rings.used->ring[slot] = (struct vring_used_elem){head, (guint32)length};
        __atomic_store_n(&rings.used->idx, ++position, __ATOMIC_SEQ_CST);
    }

    guint16 flags = __atomic_load_n(&rings.available->flags, __ATOMIC_SEQ_CST);
    return (served > 0 && !(flags & VRING_AVAIL_F_NO_INTERRUPT) ? VIRTQUEUE_INTERRUPT : 0) |
           (served == REQUESTS_PER_TURN ? VIRTQUEUE_MORE : 0);
}

guint16 virtqueue_position(const Virtqueue *queue, const GuestMemory *memory)
{
    Rings rings;
    return find_rings(queue, memory, &rings) ? rings.used->idx : 0;
}
