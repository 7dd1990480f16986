/* A log that a guest can write to without filling the disk: once it holds BOUNDED_LOG_LIMIT bytes
 * it replaces its older half, PATH.old, and starts again. A failure to write is ignored. */
#pragma once

#include <glib.h>

#define BOUNDED_LOG_LIMIT ((gsize)1 << 20)

typedef struct BoundedLog BoundedLog;

BoundedLog *bounded_log_open(const char *path);
void bounded_log_write(BoundedLog *log, const void *bytes, gsize length);
void bounded_log_free(BoundedLog *log);

/* Both halves, sanitized; NULL if there is no such log. */
char *bounded_log_read(const char *path);
void bounded_log_remove(const char *path);
