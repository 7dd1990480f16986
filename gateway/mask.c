/* A secret may straddle two reads, so bytes that could be the start of one are held back until the
 * next. In a WebSocket nothing is held past the end of a frame, since no more may ever come. */
#include "gateway/mask.h"

#include <string.h>

enum { MAX_FRAME_HEADER = 14, LENGTH_IN_2_BYTES = 126, LENGTH_IN_8_BYTES = 127 };

typedef struct {
    guint8 header[MAX_FRAME_HEADER];
    gsize header_length;
    guint64 payload_left;
} Frames;

typedef struct {
    HttpBody body;
    HttpBody *source;
    GPtrArray *spellings;
    GByteArray *pending;
    gsize released; /* this much of pending is masked for good */
    gboolean has_ended;
    gboolean is_websocket;
    Frames frames;
} MaskedBody;

static void mask_bytes(const GPtrArray *spellings, char *bytes, gsize length)
{
    /* Searched for in a copy, since one secret may overlap another. */
    g_autofree char *copy = NULL;
    const char *original = bytes;
    for (guint i = 0; i < spellings->len; i++) {
        const char *spelling = spellings->pdata[i];
        gsize size = strlen(spelling);
        const char *found;
        for (gsize at = 0; (found = memmem(original + at, length - at, spelling, size)); at++) {
            at = found - original;
            if (!copy)
                original = copy = g_memdup2(bytes, length);
            memset(bytes + at, '*', size);
        }
    }
}

/* The longest end of @bytes with which a spelling begins. */
static gsize measure_suspect_end(const GPtrArray *spellings, const char *bytes, gsize length)
{
    gsize longest = 0;
    for (guint i = 0; i < spellings->len; i++) {
        const char *spelling = spellings->pdata[i];
        for (gsize size = MIN(strlen(spelling) - 1, length); size > longest; size--) {
            if (memcmp(bytes + length - size, spelling, size) == 0)
                longest = size;
        }
    }
    return longest;
}

/* RFC 6455, section 5.2. */
static void take_header_byte(Frames *frames, guint8 byte)
{
    frames->header[frames->header_length++] = byte;
    if (frames->header_length < 2)
        return;
    guint short_length = frames->header[1] & 0x7f;
    gsize extended = short_length == LENGTH_IN_2_BYTES   ? 2
                     : short_length == LENGTH_IN_8_BYTES ? 8
                                                         : 0;
    if (frames->header_length < 2 + extended + (frames->header[1] & 0x80 ? 4 : 0))
        return;
    frames->payload_left = extended ? 0 : short_length;
    for (gsize i = 0; i < extended; i++)
        frames->payload_left = frames->payload_left << 8 | frames->header[2 + i];
    frames->header_length = 0;
}

/* Whether @bytes end inside a frame's payload. */
static gboolean follow_frames(Frames *frames, const guint8 *bytes, gsize length)
{
    for (gsize at = 0; at < length;) {
        gsize payload = MIN(frames->payload_left, length - at);
        frames->payload_left -= payload;
        at += payload;
        if (at < length)
            take_header_byte(frames, bytes[at++]);
    }
    return frames->payload_left > 0;
}

static gboolean refill(MaskedBody *self, GError **error)
{
    GByteArray *pending = self->pending;
    gsize held = pending->len;
    g_byte_array_set_size(pending, held + HTTP_CHUNK_SIZE);
    gssize count = self->source->read(self->source, pending->data + held, HTTP_CHUNK_SIZE, error);
    g_byte_array_set_size(pending, held + MAX(count, 0));
    if (count < 0)
        return FALSE;
    self->has_ended = count == 0;

    char *bytes = (char *)pending->data;
    gboolean more_may_join =
        count && (!self->is_websocket || follow_frames(&self->frames, pending->data + held, count));
    mask_bytes(self->spellings, bytes, pending->len);
    self->released =
        pending->len -
        (more_may_join ? measure_suspect_end(self->spellings, bytes, pending->len) : 0);
    return TRUE;
}

static gssize read_masked(HttpBody *body, void *buffer, gsize size, GError **error)
{
    MaskedBody *self = (MaskedBody *)body;
    while (!self->released && !self->has_ended) {
        if (!refill(self, error))
            return -1;
    }
    size = MIN(size, self->released);
    memcpy(buffer, self->pending->data, size);
    g_byte_array_remove_range(self->pending, 0, size);
    self->released -= size;
    return (gssize)size;
}

static void free_masked(HttpBody *body)
{
    MaskedBody *self = (MaskedBody *)body;
    http_body_free(self->source);
    g_ptr_array_unref(self->spellings);
    g_byte_array_unref(self->pending);
    g_free(self);
}

static void mask_text(const GPtrArray *spellings, char *text)
{
    if (text)
        mask_bytes(spellings, text, strlen(text));
}

gboolean mask_response(HttpResponse *response, GPtrArray *spellings)
{
    if (!http_response_decode(response))
        return FALSE;
    mask_text(spellings, response->phrase);
    for (guint i = 0; i < response->headers->len; i++) {
        const HttpHeader *header = response->headers->pdata[i];
        mask_text(spellings, header->name);
        mask_text(spellings, header->value);
    }
    if (response->body) {
        MaskedBody masked = {.body = {read_masked, free_masked, response->body->length},
                             .source = response->body,
                             .spellings = g_ptr_array_ref(spellings),
                             .pending = g_byte_array_new(),
                             .is_websocket = response->status == 101};
        response->body = g_memdup2(&masked, sizeof masked);
    }
    return TRUE;
}
