/* The protocol between host and guest. It needs only libc, because the guest links it too.
 *
 * One virtio-serial port carries frames: a WireHeader, then its payload. Session 0 is the
 * guest's own business, asked one WIRE_REQUEST at a time. Every other session is a command, with
 * three streams. A stream's sender may have WIRE_WINDOW bytes that the receiver has not yet
 * credited, so that a stream which nobody reads holds up no other, and nobody buffers much.
 *
 * A client speaks the same frames to the supervisor, one session a connection; the supervisor
 * numbers the sessions and routes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define WIRE_VERSION 1

#define WIRE_WINDOW (256 << 10)
#define WIRE_DATA_LIMIT (64 << 10)  /* of any payload from the guest */
#define WIRE_FIELDS_LIMIT (8 << 20) /* of any payload from the host */

/* A local command leaves the input that it does not read to the next reader. So standard input
 * starts with credit for one page, which the host only peeks at, and gets the rest of its window
 * once the command has read all of that. */
#define WIRE_FIRST_INPUT 4096

#define WIRE_GUEST_PROGRAM "/run/vmctl/bin/vmctl-guest"
#define WIRE_GUEST_DATA "/var/lib/vmctl"
#define WIRE_MODULES_SHARE "modules"
#define WIRE_GUEST_SHARES "/run/vmctl/shares" /* holds a folder for each share */
#define WIRE_GUEST_MODULES WIRE_GUEST_SHARES "/" WIRE_MODULES_SHARE
/* In the guest user's home folder. */
#define WIRE_PNPM_STORE "/.local/share/pnpm/store"
#define WIRE_PNPM_RC "/.config/pnpm/rc"
#define WIRE_PNPM_RC_TEXT "store-dir=~" WIRE_PNPM_STORE "\n"

#define WIRE_GUEST_ADDRESS "198.18.0.2"
#define WIRE_GUEST_NETMASK "255.255.255.252"
#define WIRE_GUEST_MAC "52:54:00:76:6d:02"
#define WIRE_GATEWAY_ADDRESS "198.18.0.1"
#define WIRE_MTU 65520

/* At each ping the guest sends the first event, then the second and a number for each TCP port that
 * it listens on. */
#define WIRE_EVENT_LISTENERS "listeners"
#define WIRE_EVENT_LISTENER "listener "
#define WIRE_LISTENER_LIMIT 64

/* The exit statuses that are vmctl's and not the command's. */
enum {
    WIRE_STATUS_TIMEOUT = 124,
    WIRE_STATUS_FAILED = 125,
    WIRE_STATUS_CANNOT_RUN = 126,
    WIRE_STATUS_NOT_FOUND = 127,
    WIRE_STATUS_SIGNAL = 128,
};

typedef enum { WIRE_INPUT, WIRE_OUTPUT, WIRE_ERROR, WIRE_STREAMS } WireStream;

typedef enum {
    WIRE_HELLO = 1, /* guest, once booted; supervisor, on taking a command; value: WIRE_VERSION */
    WIRE_REQUEST,   /* host; fields, of which "request" names the deed */
    WIRE_REPLY,     /* guest; payload: why the request failed, or nothing */
    WIRE_OPEN,      /* host; fields that describe a command */
    WIRE_DATA,      /* the stream's sender */
    WIRE_END,       /* the stream's sender: no more data */
    WIRE_CREDIT,    /* the stream's receiver; value: bytes */
    WIRE_SHUT,      /* the stream's receiver: nobody reads any more */
    WIRE_SIGNAL,    /* host; value: the signal for the command's process group */
    WIRE_RESIZE,    /* host; value: rows << 16 | columns */
    WIRE_STOPPED,   /* guest: the command was suspended from its terminal */
    WIRE_CONSUMED,  /* guest, before WIRE_EXIT; value: input that the command read, modulo 2^32 */
    WIRE_EXIT,      /* guest, the session's last frame; value: the exit status */
    WIRE_HANGUP,    /* supervisor to guest: the client has gone */
    WIRE_EVENT,     /* guest, in session 0; payload: the name of something that happened */
    WIRE_NOTICE,    /* supervisor to client; payload: a line for the user */
    WIRE_FAILED,    /* supervisor to client, last; value: a VmctlError; payload: its message */
} WireType;

typedef struct {
    uint32_t session;
    uint16_t type;
    uint16_t stream;
    uint32_t value;
    uint32_t length;
} WireHeader;

/* A queue of bytes. All zeros is an empty one. Running out of memory aborts. */
typedef struct {
    char *bytes;
    size_t start, end, capacity;
} WireBuffer;

static inline size_t wire_buffer_length(const WireBuffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline char *wire_buffer_front(const WireBuffer *buffer)
{
    return buffer->bytes ? buffer->bytes + buffer->start : NULL;
}

void wire_buffer_append(WireBuffer *buffer, const void *bytes, size_t length);
void wire_buffer_consume(WireBuffer *buffer, size_t length);
void wire_buffer_clear(WireBuffer *buffer);

/* One read() of at most @limit bytes onto the end, or one write() from the front. */
ssize_t wire_buffer_read(WireBuffer *buffer, int fd, size_t limit);
ssize_t wire_buffer_write(WireBuffer *buffer, int fd);

/* One send() from the front, which neither waits nor raises SIGPIPE. */
ssize_t wire_buffer_send(WireBuffer *buffer, int socket_fd);

/* To a descriptor that blocks. Sets errno on failure. */
bool wire_write_all(int fd, const void *bytes, size_t length);

void wire_put(WireBuffer *buffer, WireHeader header, const void *payload);

/* Makes a frame of one read() from @fd of at most header.length bytes, if that gives any. */
ssize_t wire_put_read(WireBuffer *buffer, WireHeader header, int fd);

typedef enum { WIRE_INCOMPLETE, WIRE_TAKEN, WIRE_MALFORMED } WireTake;

/* Takes the next frame. *@payload holds until the buffer is next added to or cleared. */
WireTake wire_take(WireBuffer *buffer, size_t limit, WireHeader *header, const char **payload);

/* Fields are "name=value", each ended by a NUL. A name may repeat. */
typedef struct {
    const char *bytes;
    size_t length;
} WireFields;

static inline WireFields wire_fields_of(const WireBuffer *buffer)
{
    return (WireFields){wire_buffer_front(buffer), wire_buffer_length(buffer)};
}

void wire_fields_add(WireBuffer *buffer, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The value of the next field called @name, moving @fields past it; NULL at the end. */
const char *wire_fields_next(WireFields *fields, const char *name);
const char *wire_fields_get(WireFields fields, const char *name);
long long wire_fields_number(WireFields fields, const char *name);

/* All values of @name, NULL-terminated. The caller frees the array but not the strings. */
const char **wire_fields_list(WireFields fields, const char *name);
