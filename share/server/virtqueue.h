/* A split virtqueue in guest memory. The guest can rewrite that memory at any moment, so every
 * value is read once, checked, and used only from the copy. */
#pragma once

#include <glib.h>
#include <linux/virtio_ring.h>

#define GUEST_MEMORY_REGIONS 8
#define VIRTQUEUE_MAX_SIZE 1024

/* The largest request or reply: 1 MiB of data and its headers. */
#define VIRTQUEUE_MESSAGE_LIMIT ((gsize)(1 << 20) + 8192)

typedef struct {
    guint64 guest_address;
    guint64 qemu_address;
    guint64 size;
    char *bytes;
} GuestRegion;

typedef struct {
    GuestRegion regions[GUEST_MEMORY_REGIONS];
    guint count;
} GuestMemory;

typedef struct {
    guint size;
    guint64 descriptors_address; /* these three are QEMU's addresses */
    guint64 available_address;
    guint64 used_address;
} Virtqueue;

/* Answers the @request_length bytes at @request and returns the reply's length. Both buffers are
 * the server's own, aligned, and VIRTQUEUE_MESSAGE_LIMIT long; the guest has @reply_room. */
typedef gsize (*VirtqueueFunc)(const char *request, gsize request_length, char *reply,
                               gsize reply_room, void *data);

typedef enum {
    VIRTQUEUE_INTERRUPT = 1 << 0, /* the guest wants to hear of the replies */
    VIRTQUEUE_MORE = 1 << 1,      /* requests are left, so that other work gets a turn */
} VirtqueueOutcome;

/* Requests are answered in order, so the used index is also the place of the next one. The queue
 * therefore has no state outside guest memory, and any later connection can continue it. */
VirtqueueOutcome virtqueue_serve(const Virtqueue *queue, const GuestMemory *memory,
                                 VirtqueueFunc answer, void *data);

guint16 virtqueue_position(const Virtqueue *queue, const GuestMemory *memory);
