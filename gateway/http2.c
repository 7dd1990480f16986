#include "gateway/http2.h"

nghttp2_nv *http2_fields(const HttpHeaders *headers)
{
    nghttp2_nv *fields = g_new(nghttp2_nv, headers->len);
    for (guint i = 0; i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        fields[i] = (nghttp2_nv){(guint8 *)header->name, (guint8 *)header->value,
                                 strlen(header->name), strlen(header->value), NGHTTP2_NV_FLAG_NONE};
    }
    return fields;
}

gboolean http2_send_frames(nghttp2_session *session, Stream *stream)
{
    g_autoptr(GByteArray) batch = g_byte_array_new();
    for (;;) {
        const guint8 *bytes;
        ssize_t count = nghttp2_session_mem_send(session, &bytes);
        if (count > 0)
            g_byte_array_append(batch, bytes, count);
        if (count > 0 && batch->len < HTTP_CHUNK_SIZE)
            continue;
        if (count < 0 || !stream_write(stream, batch->data, batch->len, FALSE, NULL))
            return FALSE;
        if (count == 0)
            return TRUE;
        g_byte_array_set_size(batch, 0);
    }
}

gboolean http2_receive_frames(nghttp2_session *session, Stream *stream)
{
    guint8 record[STREAM_RECORD_SIZE];
    g_autoptr(GError) error = NULL;
    gssize count = stream_read_ready(stream, record, sizeof record, &error);
    if (count <= 0)
        return error_is(error, VMCTL_ERROR_BUSY);
    return nghttp2_session_mem_recv(session, record, count) >= 0;
}
