/* A client of the user's SSH agent. A key is named by its line in a .pub file, "TYPE BASE64 NOTE".
 * Every call blocks, and any thread may make it. */
#pragma once

#include "common/error.h"

/* The key's bytes as the protocol carries them, or NULL if @key is no such line. */
GBytes *ssh_key_blob(const char *key);

/* "SHA256:...", as ssh-add -l shows it. */
char *ssh_key_fingerprint(const char *key);

/* One message, without its length; NULL at the end, at @deadline, or if it is too long. */
GByteArray *ssh_agent_read(int fd, gint64 deadline);
gboolean ssh_agent_write(int fd, const GByteArray *message);

void ssh_agent_put_number(GByteArray *message, guint32 number);
void ssh_agent_put_string(GByteArray *message, GBytes *string);

/* The string at *@offset, which moves past it; NULL if the message ends first. */
GBytes *ssh_agent_take_string(const GByteArray *message, gsize *offset);

/* The answer of the agent at @socket_path, which may be NULL. */
GByteArray *ssh_agent_ask(const char *socket_path, const GByteArray *request, GError **error);
GStrv ssh_agent_keys(const char *socket_path, GError **error);

/* The one of @keys that @wanted is a line, the fingerprint or the note of. Borrowed. */
const char *ssh_agent_find_key(char **keys, const char *wanted);
