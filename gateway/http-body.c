#include "gateway/http.h"

#include "common/error.h"

#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

void http_body_free(HttpBody *body)
{
    body->free(body);
}

typedef struct {
    HttpBody body;
    GBytes *bytes;
    gsize offset;
} BytesBody;

static gssize read_bytes(HttpBody *body, void *buffer, gsize size, GError **error)
{
    BytesBody *self = (BytesBody *)body;
    gsize length;
    const char *bytes = g_bytes_get_data(self->bytes, &length);
    size = MIN(size, length - self->offset);
    if (size)
        memcpy(buffer, bytes + self->offset, size);
    self->offset += size;
    return (gssize)size;
}

static void free_bytes(HttpBody *body)
{
    g_bytes_unref(((BytesBody *)body)->bytes);
    g_free(body);
}

HttpBody *http_body_from_bytes(GBytes *bytes)
{
    BytesBody self = {{read_bytes, free_bytes, (gint64)g_bytes_get_size(bytes)}, bytes, 0};
    return g_memdup2(&self, sizeof self);
}

typedef struct {
    HttpBody body;
    int fd;
} FileBody;

static gssize read_file(HttpBody *body, void *buffer, gsize size, GError **error)
{
    ssize_t count = read(((FileBody *)body)->fd, buffer, size);
    if (count < 0)
        error_errno(error, "cannot read a file");
    return count;
}

static void free_file(HttpBody *body)
{
    close(((FileBody *)body)->fd);
    g_free(body);
}

HttpBody *http_body_from_fd(int fd, gint64 length)
{
    FileBody self = {{read_file, free_file, length}, fd};
    return g_memdup2(&self, sizeof self);
}

typedef struct {
    HttpBody body;
    HttpBody *compressed;
    z_stream zlib;
    gboolean is_between_members;
    gboolean wants_input;
    guint8 input[32 << 10];
} GzipBody;

static gssize read_gzip(HttpBody *body, void *buffer, gsize size, GError **error)
{
    GzipBody *self = (GzipBody *)body;
    z_stream *zlib = &self->zlib;
    size = MIN(size, G_MAXINT);
    zlib->next_out = buffer;
    zlib->avail_out = size;
    while (zlib->avail_out == size) {
        if (self->wants_input) {
            gssize count =
                self->compressed->read(self->compressed, self->input, sizeof self->input, error);
            if (count < 0 || (count == 0 && self->is_between_members))
                return count;
            if (count == 0)
                break;
            zlib->next_in = self->input;
            zlib->avail_in = count;
        }
        int code = inflate(zlib, Z_NO_FLUSH);
        self->is_between_members = code == Z_STREAM_END;
        self->wants_input = !zlib->avail_in && (zlib->avail_out || self->is_between_members);
        if (self->is_between_members)
            inflateReset(zlib);
        else if (code != Z_OK && code != Z_BUF_ERROR)
            break;
    }
    if (zlib->avail_out < size)
        return (gssize)(size - zlib->avail_out);
    error_set(error, VMCTL_ERROR_INVALID, "a compressed response is damaged");
    return -1;
}

static void free_gzip(HttpBody *body)
{
    GzipBody *self = (GzipBody *)body;
    inflateEnd(&self->zlib);
    http_body_free(self->compressed);
    g_free(self);
}

HttpBody *http_body_gunzip(HttpBody *compressed)
{
    GzipBody *self = g_new0(GzipBody, 1);
    self->body = (HttpBody){read_gzip, free_gzip, -1};
    self->compressed = compressed;
    self->is_between_members = self->wants_input = TRUE;
    inflateInit2(&self->zlib, GZIP_WINDOW_BITS);
    return &self->body;
}

GBytes *http_body_read_all(HttpBody *body, gsize limit, GError **error)
{
    g_autoptr(GByteArray) all = g_byte_array_new();
    while (body) {
        guint8 chunk[16 << 10];
        gssize count = body->read(body, chunk, sizeof chunk, error);
        if (count < 0)
            return NULL;
        if (count == 0)
            break;
        if (all->len + (gsize)count > limit) {
            error_set(error, VMCTL_ERROR_INVALID, "a body is larger than %zu bytes", limit);
            return NULL;
        }
        g_byte_array_append(all, chunk, count);
    }
    return g_byte_array_free_to_bytes(g_steal_pointer(&all));
}
