#include "common/text.h"

#include <sys/random.h>

static gboolean is_safe_to_show(gunichar character)
{
    if (!g_unichar_validate(character) || g_unichar_iscntrl(character))
        return FALSE;
    gboolean overrides_direction = (character >= 0x2028 && character <= 0x202e) ||
                                   (character >= 0x2066 && character <= 0x2069);
    return !overrides_direction;
}

static char *sanitize(const char *text, gsize length, gboolean keep_lines)
{
    GString *safe = g_string_sized_new(length);
    for (const char *end = text + length; text < end;) {
        gunichar character = g_utf8_get_char_validated(text, end - text);
        if (keep_lines && *text == '\r') {
            text++;
        } else if (is_safe_to_show(character) || (keep_lines && (*text == '\n' || *text == '\t'))) {
            g_string_append_unichar(safe, character);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(safe, "\\x%02x", (guchar)*text++);
        }
    }
    return g_string_free(safe, FALSE);
}

char *text_sanitize(const char *text)
{
    return sanitize(text, strlen(text), FALSE);
}

char *text_sanitize_lines(const char *text, gsize length)
{
    return sanitize(text, length, TRUE);
}

typedef struct {
    const char *spellings; /* each between spaces */
    guint64 factor;
} Unit;

static const Unit size_units[] = {
    {"  b byte bytes ", 1},     {" k kb ki kib ", 1ULL << 10}, {" m mb mi mib ", 1ULL << 20},
    {" g gb gi gib ", 1 << 30}, {" t tb ti tib ", 1ULL << 40}, {NULL, 0},
};

static const Unit time_units[] = {
    {" s sec second seconds ", 1}, {" m min minute minutes ", 60}, {" h hr hour hours ", 3600},
    {" d day days ", 86400},       {" w week weeks ", 604800},     {NULL, 0},
};

static gboolean parse_quantity(const char *text, const Unit *units, guint64 *result)
{
    g_autofree char *lower = g_strstrip(g_ascii_strdown(text, -1));
    char *rest;
    double number = g_ascii_strtod(lower, &rest);
    if (!g_ascii_isdigit(*lower) || rest != lower + strspn(lower, "0123456789."))
        return FALSE;

    g_autofree char *spelling = g_strdup_printf(" %s ", g_strchug(rest));
    for (; units->spellings && !strchr(rest, ' '); units++) {
        double total = number * (double)units->factor;
        if ((strstr(units->spellings, spelling) || (number == 0 && !*rest)) && total < 0x1p62) {
            *result = (guint64)total;
            return TRUE;
        }
    }
    return FALSE;
}

gboolean text_parse_size(const char *text, guint64 *bytes, GError **error)
{
    return parse_quantity(text, size_units, bytes) ||
           error_set(error, VMCTL_ERROR_INVALID, "'%s' is not a size; write it like 512M or 4G",
                     text);
}

gboolean text_parse_duration(const char *text, gint64 *seconds, GError **error)
{
    return parse_quantity(text, time_units, (guint64 *)seconds) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' is not a duration; write it like 90s, 30m, 12h or 3d", text);
}

char *text_format_size(guint64 bytes)
{
    double number = (double)bytes;
    const char *unit = "BKMGTPE";
    for (; number >= 1024; unit++)
        number /= 1024;
    gboolean is_whole = number == (double)(guint64)number;
    return g_strdup_printf("%.*f%c", number < 9.95 && !is_whole, number, *unit);
}

char *text_format_duration(gint64 seconds)
{
    const Unit *unit = time_units;
    while (unit->factor < 86400 && seconds >= (gint64)unit[1].factor)
        unit++;
    return g_strdup_printf("%" G_GINT64_FORMAT "%c", seconds / (gint64)unit->factor,
                           unit->spellings[1]);
}

char *text_format_command(const char *const *argv)
{
    g_autoptr(GString) line = g_string_new(NULL);
    for (; *argv; argv++) {
        gboolean is_plain = **argv && !strpbrk(*argv, " \t\n\"'\\$`&|;<>()*?[]{}#~!");
        g_autofree char *word = is_plain ? g_strdup(*argv) : g_shell_quote(*argv);
        g_string_append_printf(line, "%s%s", line->len ? " " : "", word);
    }
    return text_sanitize(line->str);
}

char *text_random_hex(gsize bytes)
{
    GString *hex = g_string_new(NULL);
    g_autofree guchar *random = g_malloc(bytes);
    if (getentropy(random, bytes) < 0)
        g_error("the kernel gives no random bytes");
    for (gsize i = 0; i < bytes; i++)
        g_string_append_printf(hex, "%02x", random[i]);
    return g_string_free(hex, FALSE);
}

char *text_short_hash(const char *text, gsize digits)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    return g_strndup(hash, digits);
}

const char *text_skip_byte_order_mark(const char *text)
{
    return g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text;
}

int text_compare(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

char *text_resolve_url(const char *base, const char *link, GUriFlags flags, GError **error)
{
    g_autoptr(GUri) start = g_uri_parse(base, flags, error);
    g_autoptr(GUri) uri = start ? g_uri_parse_relative(start, link, flags, error) : NULL;
    if (!uri)
        return NULL;
    /* GLib's parser lets these through, and then fails an assertion when it writes them. */
    const char *path = g_uri_get_path(uri);
    if (g_uri_get_host(uri) ? *path && *path != '/' : g_str_has_prefix(path, "//")) {
        error_set(error, VMCTL_ERROR_INVALID, "a link in the server's answer is malformed");
        return NULL;
    }
    return g_uri_to_string(uri);
}
