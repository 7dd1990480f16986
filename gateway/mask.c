/* A secret may straddle two reads, so bytes that could be the start of one are held back until the
 * next. With WebSockets and gRPC nothing is held past the end of a frame: no more may ever come. */
#include "gateway/mask.h"

#include <string.h>

enum { MAX_FRAME_HEADER = 14, GRPC_HEADER = 5, LENGTH_IN_2_BYTES = 126, LENGTH_IN_8_BYTES = 127 };

typedef enum { UNFRAMED, WEBSOCKET_FRAMES, GRPC_FRAMES } Framing;

typedef struct {
    Framing framing;
    guint8 header[MAX_FRAME_HEADER];
    gsize header_length;
    guint64 payload_left;
} Frames;

typedef struct {
    HttpBody body;
    HttpBody *source;
    GPtrArray *spellings;
    GByteArray *original; /* what is held back, as it came */
    GByteArray *pending;  /* what is released and then what is held back, masked */
    gsize released;       /* this much of pending is masked for good */
    gboolean has_ended;
    HttpHeaders *trailers;
    Frames frames;
} MaskedBody;

/* Overwrites in @masked what is found in @original, which stays as it is: secrets may overlap. */
static void mask_bytes(const GPtrArray *spellings, const char *original, char *masked, gsize length)
{
    for (guint i = 0; i < spellings->len; i++) {
        const char *spelling = spellings->pdata[i];
        gsize size = strlen(spelling);
        const char *found;
        for (gsize at = 0; (found = memmem(original + at, length - at, spelling, size)); at++) {
            at = found - original;
            memset(masked + at, '*', size);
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

static void begin_payload(Frames *frames, gsize length_offset, gsize length_size)
{
    for (gsize i = 0; i < length_size; i++)
        frames->payload_left = frames->payload_left << 8 | frames->header[length_offset + i];
    frames->header_length = 0;
}

static void take_header_byte(Frames *frames, guint8 byte)
{
    frames->header[frames->header_length++] = byte;
    if (frames->framing == GRPC_FRAMES) {
        if (frames->header_length == GRPC_HEADER)
            begin_payload(frames, 1, GRPC_HEADER - 1);
        return;
    }
    /* RFC 6455, section 5.2. */
    guint short_length = frames->header[1] & 0x7f;
    gsize extended = short_length == LENGTH_IN_2_BYTES   ? 2
                     : short_length == LENGTH_IN_8_BYTES ? 8
                                                         : 0;
    if (frames->header_length < 2 + extended + (frames->header[1] & 0x80 ? 4 : 0))
        return;
    frames->payload_left = extended ? 0 : short_length;
    begin_payload(frames, 2, extended);
}

static void mask_text(const GPtrArray *spellings, char *text)
{
    g_autofree char *original = g_strdup(text);
    if (text)
        mask_bytes(spellings, original, text, strlen(text));
}

static void mask_headers(const GPtrArray *spellings, const HttpHeaders *headers)
{
    for (guint i = 0; headers && i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        mask_text(spellings, header->name);
        mask_text(spellings, header->value);
    }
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
    GByteArray *original = self->original;
    gsize held = original->len;
    g_byte_array_set_size(original, held + HTTP_CHUNK_SIZE);
    gssize count = self->source->read(self->source, original->data + held, HTTP_CHUNK_SIZE, error);
    g_byte_array_set_size(original, held + MAX(count, 0));
    if (count < 0)
        return FALSE;
    self->has_ended = count == 0;
    if (self->has_ended)
        mask_headers(self->spellings, self->trailers);

    const char *bytes = (const char *)original->data;
    g_byte_array_append(self->pending, original->data + held, count);
    mask_bytes(self->spellings, bytes, (char *)self->pending->data, original->len);
    gboolean more_may_join = count && (self->frames.framing == UNFRAMED ||
                                       follow_frames(&self->frames, original->data + held, count));
    self->released =
        original->len -
        (more_may_join ? measure_suspect_end(self->spellings, bytes, original->len) : 0);
    g_byte_array_remove_range(original, 0, self->released);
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
    if (size)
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
    g_byte_array_unref(self->original);
    g_byte_array_unref(self->pending);
    g_clear_pointer(&self->trailers, g_ptr_array_unref);
    g_free(self);
}

static Framing framing_of(const HttpResponse *response)
{
    const char *type = http_headers_get(response->headers, "Content-Type") ?: "";
    if (g_str_equal(type, "application/grpc") || g_str_has_prefix(type, "application/grpc+"))
        return GRPC_FRAMES;
    return response->status == 101 ? WEBSOCKET_FRAMES : UNFRAMED;
}

gboolean mask_response(HttpResponse *response, GPtrArray *spellings)
{
    if (!http_response_decode(response))
        return FALSE;
    mask_text(spellings, response->phrase);
    mask_headers(spellings, response->headers);
    if (response->body) {
        MaskedBody masked = {.body = {read_masked, free_masked, response->body->length},
                             .source = response->body,
                             .spellings = g_ptr_array_ref(spellings),
                             .original = g_byte_array_new(),
                             .pending = g_byte_array_new(),
                             .trailers =
                                 response->trailers ? g_ptr_array_ref(response->trailers) : NULL,
                             .frames.framing = framing_of(response)};
        response->body = g_memdup2(&masked, sizeof masked);
    }
    return TRUE;
}
