#include "gateway/greeting.h"

#include "gateway/address.h"

#define REST_TIMEOUT_MS 10000
#define MAX_HELLO_SIZE 65536

enum {
    RECORD_HEADER_SIZE = 5,
    FIRST_RECORD_TYPE = 20,
    RECORD_HANDSHAKE = 22,
    LAST_RECORD_TYPE = 24,
    TLS_MAJOR_VERSION = 3,
    HANDSHAKE_HEADER_SIZE = 4,
    EXTENSION_SERVER_NAME = 0,
    NAME_OFFSET = 5, /* after the list's length, and one entry's type and length */
};

static gsize big_endian(const guint8 *bytes, int size)
{
    gsize number = 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* A second name is an error, since the server might heed the one that was not judged. */
static int on_extension(void *data, unsigned type, const unsigned char *bytes, unsigned size)
{
    char **server_name = data;
    if (type != EXTENSION_SERVER_NAME)
        return 0;
    if (*server_name || size <= NAME_OFFSET || big_endian(bytes + 3, 2) != size - NAME_OFFSET)
        return GNUTLS_E_UNEXPECTED_EXTENSIONS_LENGTH;
    g_autofree char *name = g_strndup((const char *)bytes + NAME_OFFSET, size - NAME_OFFSET);
    *server_name = strlen(name) == size - NAME_OFFSET ? host_canonical(name) : NULL;
    return *server_name ? 0 : GNUTLS_E_UNRECOGNIZED_NAME;
}

/* The ClientHello may be spread over any number of records. */
static gboolean read_hello(Stream *stream, char **server_name)
{
    g_autoptr(GByteArray) hello = g_byte_array_new();
    gsize wanted = HANDSHAKE_HEADER_SIZE;
    for (gsize offset = 0; hello->len < wanted;) {
        if (offset > MAX_HELLO_SIZE || !stream_look_ahead(stream, offset + RECORD_HEADER_SIZE) ||
            stream->ahead->data[offset] != RECORD_HANDSHAKE)
            return FALSE;
        gsize length = big_endian(stream->ahead->data + offset + 3, 2);
        offset += RECORD_HEADER_SIZE;
        if (!stream_look_ahead(stream, offset + length))
            return FALSE;
        g_byte_array_append(hello, stream->ahead->data + offset, length);
        offset += length;
        if (hello->len >= HANDSHAKE_HEADER_SIZE)
            wanted = HANDSHAKE_HEADER_SIZE + big_endian(hello->data + 1, 3);
    }
    if (hello->data[0] != GNUTLS_HANDSHAKE_CLIENT_HELLO)
        return FALSE;
    gnutls_datum_t body = {hello->data + HANDSHAKE_HEADER_SIZE, wanted - HANDSHAKE_HEADER_SIZE};
    int code = gnutls_ext_raw_parse(server_name, on_extension, &body,
                                    GNUTLS_EXT_RAW_FLAG_TLS_CLIENT_HELLO);
    return code == 0 || code == GNUTLS_E_REQUESTED_DATA_NOT_AVAILABLE;
}

static Greeting classify(Stream *stream, char **server_name)
{
    GByteArray *ahead = stream->ahead;
    if (ahead->data[0] >= FIRST_RECORD_TYPE && ahead->data[0] <= LAST_RECORD_TYPE) {
        if (stream_look_ahead(stream, 2) && ahead->data[1] != TLS_MAJOR_VERSION)
            return GREETING_OTHER;
        return read_hello(stream, server_name) ? GREETING_TLS : GREETING_BROKEN_TLS;
    }
    if (ahead->len >= strlen("SSH-2.0-") && memcmp(ahead->data, "SSH-2.0-", 8) == 0)
        return GREETING_SSH;
    return g_ascii_isupper(ahead->data[0]) ? GREETING_HTTP : GREETING_OTHER;
}

Greeting greeting_read(Stream *stream, int timeout_ms, char **server_name)
{
    Greeting greeting = GREETING_NONE;
    stream_set_deadline(stream, timeout_ms);
    if (stream_look_ahead(stream, 1)) {
        stream_set_deadline(stream, REST_TIMEOUT_MS);
        greeting = classify(stream, server_name);
    }
    stream_set_deadline(stream, -1);
    return greeting;
}
