#include "core/ssh-agent.h"

#include "common/files.h"
#include "wire/key-agent.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* An agent may be waiting for the user to confirm, or to touch a token. */
#define ANSWER_TIMEOUT_MS 120000

GBytes *ssh_key_blob(const char *key)
{
    g_auto(GStrv) words = g_strsplit(key, " ", 3);
    if (g_strv_length(words) < 2)
        return NULL;
    gsize length;
    guchar *bytes = g_base64_decode(words[1], &length);
    g_autoptr(GByteArray) blob = g_byte_array_new_take(bytes, length);
    g_autoptr(GBytes) type = ssh_agent_take_string(blob, &(gsize){0});
    g_autoptr(GBytes) named = g_bytes_new(words[0], strlen(words[0]));
    g_autofree char *again = g_base64_encode(bytes, length);
    gboolean is_plain = !words[0][strspn(words[0], G_CSET_a_2_z G_CSET_DIGITS "@.-")];
    return type && is_plain && g_bytes_equal(type, named) && g_str_equal(again, words[1])
               ? g_byte_array_free_to_bytes(g_steal_pointer(&blob))
               : NULL;
}

char *ssh_key_fingerprint(const char *key)
{
    g_autoptr(GBytes) blob = ssh_key_blob(key);
    if (!blob)
        return NULL;
    guint8 digest[32];
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(sum, g_bytes_get_data(blob, NULL), (gssize)g_bytes_get_size(blob));
    g_checksum_get_digest(sum, digest, &(gsize){sizeof digest});
    g_autofree char *encoded = g_base64_encode(digest, sizeof digest);
    return g_strdup_printf("SHA256:%.*s", (int)strcspn(encoded, "="), encoded);
}

static gboolean read_whole(int fd, void *bytes, gsize length, gint64 deadline)
{
    for (gsize done = 0; done < length;) {
        ssize_t count =
            fd_wait(fd, POLLIN, deadline) ? read(fd, (char *)bytes + done, length - done) : -1;
        if (count <= 0)
            return FALSE;
        done += (gsize)count;
    }
    return TRUE;
}

GByteArray *ssh_agent_read(int fd, gint64 deadline)
{
    guint32 length;
    if (!read_whole(fd, &length, sizeof length, deadline) || length == 0 ||
        GUINT32_FROM_BE(length) > KEY_AGENT_MESSAGE_LIMIT)
        return NULL;
    g_autoptr(GByteArray) message =
        g_byte_array_set_size(g_byte_array_new(), GUINT32_FROM_BE(length));
    return read_whole(fd, message->data, message->len, deadline) ? g_steal_pointer(&message) : NULL;
}

gboolean ssh_agent_write(int fd, const GByteArray *message)
{
    g_autoptr(GByteArray) framed = g_byte_array_new();
    ssh_agent_put_number(framed, message->len);
    g_byte_array_append(framed, message->data, message->len);
    return fd_write_all(fd, framed->data, framed->len);
}

void ssh_agent_put_number(GByteArray *message, guint32 number)
{
    g_byte_array_append(message, (guint8 *)&(guint32){GUINT32_TO_BE(number)}, sizeof number);
}

void ssh_agent_put_string(GByteArray *message, GBytes *string)
{
    ssh_agent_put_number(message, g_bytes_get_size(string));
    g_byte_array_append(message, g_bytes_get_data(string, NULL), g_bytes_get_size(string));
}

GBytes *ssh_agent_take_string(const GByteArray *message, gsize *offset)
{
    guint32 length;
    gsize start = *offset + sizeof length;
    if (start > message->len)
        return NULL;
    memcpy(&length, message->data + *offset, sizeof length);
    length = GUINT32_FROM_BE(length);
    if (length > message->len - start)
        return NULL;
    *offset = start + length;
    return g_bytes_new(message->data + start, length);
}

GByteArray *ssh_agent_ask(const char *socket_path, const GByteArray *request, GError **error)
{
    auto_fd agent = socket_path && *socket_path ? socket_connect(socket_path, NULL) : -1;
    /* A path in /tmp may have passed to another user since it was noted. */
    struct ucred peer;
    gboolean is_ours =
        agent >= 0 &&
        getsockopt(agent, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        (peer.uid == getuid() || peer.uid == 0);
    GByteArray *answer = is_ours && ssh_agent_write(agent, request)
                             ? ssh_agent_read(agent, deadline_after(ANSWER_TIMEOUT_MS))
                             : NULL;
    if (!answer)
        error_set(error, VMCTL_ERROR_CLOSED,
                  "no SSH agent answers at SSH_AUTH_SOCK; start one, and 'ssh-add' your key");
    return answer;
}

static char *text_of(GBytes *bytes)
{
    return g_utf8_make_valid(g_bytes_get_data(bytes, NULL) ?: "", (gssize)g_bytes_get_size(bytes));
}

GStrv ssh_agent_keys(const char *socket_path, GError **error)
{
    GByteArray request = {&(guint8){KEY_AGENT_REQUEST_IDENTITIES}, 1};
    g_autoptr(GByteArray) answer = ssh_agent_ask(socket_path, &request, error);
    if (!answer)
        return NULL;
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    for (gsize offset = 1 + sizeof(guint32); answer->data[0] == KEY_AGENT_IDENTITIES;) {
        g_autoptr(GBytes) blob = ssh_agent_take_string(answer, &offset);
        g_autoptr(GBytes) note = blob ? ssh_agent_take_string(answer, &offset) : NULL;
        if (!note)
            break;
        GByteArray inside = {(guint8 *)g_bytes_get_data(blob, NULL), g_bytes_get_size(blob)};
        g_autoptr(GBytes) type = ssh_agent_take_string(&inside, &(gsize){0});
        g_autofree char *type_text = type ? text_of(type) : g_strdup("");
        g_autofree char *encoded = g_base64_encode(inside.data, inside.len);
        g_autofree char *note_text = g_strdelimit(text_of(note), "\r\n", ' ');
        g_autofree char *key = g_strjoin(" ", type_text, encoded, note_text, NULL);
        g_autoptr(GBytes) checked = ssh_key_blob(key);
        if (checked)
            g_strv_builder_add(keys, key);
    }
    return g_strv_builder_end(keys);
}

const char *ssh_agent_find_key(char **keys, const char *wanted)
{
    g_autofree char *wanted_print = ssh_key_fingerprint(wanted) ?: g_strdup(wanted);
    const char *found = NULL;
    guint matches = 0;
    for (; keys && *keys; keys++) {
        g_autofree char *print = ssh_key_fingerprint(*keys);
        g_auto(GStrv) words = g_strsplit(*keys, " ", 3);
        if (g_str_equal(print, wanted_print))
            return *keys;
        if (g_strcmp0(words[2], wanted) == 0 && matches++ == 0)
            found = *keys;
    }
    return matches == 1 ? found : NULL;
}
