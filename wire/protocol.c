#include "wire/protocol.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char *reserve(WireBuffer *buffer, size_t room)
{
    size_t length = wire_buffer_length(buffer);
    /* Sliding only once more is spent than is left keeps the cost per byte constant. */
    if (buffer->start > 0 && buffer->start >= length) {
        memmove(buffer->bytes, buffer->bytes + buffer->start, length);
        buffer->start = 0;
        buffer->end = length;
    }
    if (!buffer->bytes || buffer->capacity - buffer->end < room) {
        buffer->capacity = 2 * (buffer->end + room) + 1;
        char *grown = realloc(buffer->bytes, buffer->capacity);
        if (!grown)
            abort();
        buffer->bytes = grown;
    }
    return buffer->bytes + buffer->end;
}

void wire_buffer_append(WireBuffer *buffer, const void *bytes, size_t length)
{
    if (length > 0)
        memcpy(reserve(buffer, length), bytes, length);
    buffer->end += length;
}

void wire_buffer_consume(WireBuffer *buffer, size_t length)
{
    buffer->start += length;
}

void wire_buffer_clear(WireBuffer *buffer)
{
    free(buffer->bytes);
    *buffer = (WireBuffer){0};
}

ssize_t wire_buffer_read(WireBuffer *buffer, int fd, size_t limit)
{
    ssize_t count = read(fd, reserve(buffer, limit), limit);
    if (count > 0)
        buffer->end += (size_t)count;
    return count;
}

static ssize_t consumed(WireBuffer *buffer, ssize_t count)
{
    if (count > 0)
        wire_buffer_consume(buffer, (size_t)count);
    return count;
}

ssize_t wire_buffer_write(WireBuffer *buffer, int fd)
{
    return consumed(buffer, write(fd, wire_buffer_front(buffer), wire_buffer_length(buffer)));
}

ssize_t wire_buffer_send(WireBuffer *buffer, int socket_fd)
{
    return consumed(buffer, send(socket_fd, wire_buffer_front(buffer), wire_buffer_length(buffer),
                                 MSG_DONTWAIT | MSG_NOSIGNAL));
}

bool wire_write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, length - done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

void wire_put(WireBuffer *buffer, WireHeader header, const void *payload)
{
    wire_buffer_append(buffer, &header, sizeof header);
    wire_buffer_append(buffer, payload, header.length);
}

ssize_t wire_put_read(WireBuffer *buffer, WireHeader header, int fd)
{
    char *frame = reserve(buffer, sizeof header + header.length);
    ssize_t count = read(fd, frame + sizeof header, header.length);
    if (count > 0) {
        header.length = (uint32_t)count;
        memcpy(frame, &header, sizeof header);
        buffer->end += sizeof header + header.length;
    }
    return count;
}

WireTake wire_take(WireBuffer *buffer, size_t limit, WireHeader *header, const char **payload)
{
    if (wire_buffer_length(buffer) < sizeof *header)
        return WIRE_INCOMPLETE;
    const char *frame = buffer->bytes + buffer->start;
    memcpy(header, frame, sizeof *header);
    if (header->length > limit || header->stream >= WIRE_STREAMS || header->type < WIRE_HELLO ||
        header->type > WIRE_FAILED)
        return WIRE_MALFORMED;
    if (wire_buffer_length(buffer) < sizeof *header + header->length)
        return WIRE_INCOMPLETE;
    *payload = frame + sizeof *header;
    wire_buffer_consume(buffer, sizeof *header + header->length);
    return WIRE_TAKEN;
}

void wire_fields_add(WireBuffer *buffer, const char *name, const char *format, ...)
{
    char *value;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&value, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    wire_buffer_append(buffer, name, strlen(name));
    wire_buffer_append(buffer, "=", 1);
    wire_buffer_append(buffer, value, (size_t)length + 1);
    free(value);
}

const char *wire_fields_next(WireFields *fields, const char *name)
{
    size_t name_length = strlen(name);
    const char *end;
    while (fields->length > 0 && (end = memchr(fields->bytes, '\0', fields->length))) {
        const char *field = fields->bytes;
        fields->length -= (size_t)(end + 1 - field);
        fields->bytes = end + 1;
        if (strncmp(field, name, name_length) == 0 && field[name_length] == '=')
            return field + name_length + 1;
    }
    return NULL;
}

const char *wire_fields_get(WireFields fields, const char *name)
{
    return wire_fields_next(&fields, name);
}

long long wire_fields_number(WireFields fields, const char *name)
{
    const char *value = wire_fields_get(fields, name);
    return value ? strtoll(value, NULL, 10) : 0;
}

const char **wire_fields_list(WireFields fields, const char *name)
{
    size_t count = 0;
    for (WireFields rest = fields; wire_fields_next(&rest, name);)
        count++;
    const char **list = (const char **)calloc(count + 1, sizeof *list);
    if (!list)
        abort();
    for (size_t i = 0; i < count; i++)
        list[i] = wire_fields_next(&fields, name);
    return list;
}
