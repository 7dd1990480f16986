/* Text as people type it and as terminals may safely show it. The caller owns returned strings. */
#pragma once

#include "common/error.h"

/* Writes control characters, direction overrides and bytes that are not UTF-8 as \xNN. */
char *text_sanitize(const char *text);

/* The same, but keeps newlines and tabs and drops carriage returns. @text may hold NULs. */
char *text_sanitize_lines(const char *text, gsize length);

/* @text from after the mark with which some editors start a file. Borrowed. */
const char *text_skip_byte_order_mark(const char *text);

/* Orders two elements of an array of strings, for qsort() and g_ptr_array_sort(). */
int text_compare(const void *one, const void *other);

/* "4G", "4g", "4 GiB", "1.5GB": units are powers of 1024. A bare number is bytes. */
gboolean text_parse_size(const char *text, guint64 *bytes, GError **error);

/* "90s", "30m", "12h", "3d", "2 weeks". A bare number is accepted only if it is 0. */
gboolean text_parse_duration(const char *text, gint64 *seconds, GError **error);

char *text_format_size(guint64 bytes);
char *text_format_duration(gint64 seconds);

/* @argv as a shell would need it typed, sanitized. */
char *text_format_command(const char *const *argv);

/* 2 * @bytes unpredictable hex digits. */
char *text_random_hex(gsize bytes);

/* The first @digits hex digits of @text's SHA-256. */
char *text_short_hash(const char *text, gsize digits);

/* @link, which a server sent, as an absolute address. NULL with an error if it makes none. */
char *text_resolve_url(const char *base, const char *link, GUriFlags flags, GError **error);
