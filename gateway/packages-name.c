#include "gateway/packages-name.h"

#include <string.h>

#define MAX_NAME_LENGTH 214
#define MAX_VERSION_LENGTH 256
#define LETTERS_AND_DIGITS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS

static const char *const ecosystem_names[ECOSYSTEM_COUNT] = {"npm", "pypi"};

const char *ecosystem_name(Ecosystem ecosystem)
{
    return ecosystem_names[ecosystem];
}

gboolean ecosystem_parse(const char *name, Ecosystem *ecosystem)
{
    for (Ecosystem each = 0; name && each < ECOSYSTEM_COUNT; each++) {
        if (g_ascii_strcasecmp(name, ecosystem_names[each]) == 0) {
            *ecosystem = each;
            return TRUE;
        }
    }
    return FALSE;
}

/* Where the scope or bare name at @text ends, or NULL if there is none. */
static const char *npm_word_end(const char *text)
{
    gsize length = strspn(text, LETTERS_AND_DIGITS "._~-");
    return length > strspn(text, ".") ? text + length : NULL;
}

static gboolean is_npm_scope(const char *text)
{
    const char *end = *text == '@' ? npm_word_end(text + 1) : NULL;
    return end && !*end;
}

static gboolean is_npm_name(const char *name)
{
    const char *end = npm_word_end(name + (*name == '@'));
    if (*name == '@')
        end = end && *end == '/' ? npm_word_end(end + 1) : NULL;
    return end && !*end;
}

/* PEP 503. */
static char *normalize_pypi_name(const char *name)
{
    if (!g_ascii_isalnum(*name) || name[strspn(name, LETTERS_AND_DIGITS "._-")])
        return NULL;
    GString *normal = g_string_new(NULL);
    for (const char *c = name; *c; c++) {
        if (g_ascii_isalnum(*c))
            g_string_append_c(normal, g_ascii_tolower(*c));
        else if (g_ascii_isalnum(c[-1]))
            g_string_append_c(normal, '-');
    }
    return g_string_free(normal, FALSE);
}

char *package_name_canonical(Ecosystem ecosystem, const char *name)
{
    if (!name || strlen(name) > MAX_NAME_LENGTH)
        return NULL;
    if (ecosystem == ECOSYSTEM_PYPI)
        return normalize_pypi_name(name);
    return is_npm_name(name) ? g_strdup(name) : NULL;
}

gboolean package_version_is_valid(const char *version)
{
    return version && g_ascii_isalnum(*version) && strlen(version) <= MAX_VERSION_LENGTH &&
           !version[strspn(version, LETTERS_AND_DIGITS ".+!_-")];
}

/* An approval taken apart. */
typedef struct {
    gboolean applies[ECOSYSTEM_COUNT];
    const char *name; /* runs on into the version */
    gsize name_length;
    const char *version;
} Approval;

static Approval approval_split(const char *text)
{
    Approval approval = {.applies = {TRUE, TRUE}, .name = text};
    for (Ecosystem each = 0; each < ECOSYSTEM_COUNT; each++) {
        gsize length = strlen(ecosystem_names[each]);
        if (g_ascii_strncasecmp(text, ecosystem_names[each], length) == 0 && text[length] == ':') {
            approval = (Approval){.name = text + length + 1};
            approval.applies[each] = TRUE;
        }
    }
    const char *at = *approval.name ? strchr(approval.name + 1, '@') : NULL;
    approval.name_length = at ? (gsize)(at - approval.name) : strlen(approval.name);
    approval.version = at ? at + 1 : NULL;
    return approval;
}

static gboolean is_url(const char *text)
{
    return g_str_has_prefix(text, "https://") || g_str_has_prefix(text, "http://");
}

static gboolean is_exact(const char *version)
{
    return package_version_is_valid(version) && g_ascii_isdigit(*version);
}

char *package_approval_canonical(const char *text, GError **error)
{
    if (is_url(text) && g_uri_is_valid(text, G_URI_FLAGS_ENCODED, NULL) && !strpbrk(text, ",; "))
        return g_strconcat(text, g_str_has_suffix(text, "/") ? "" : "/", NULL);

    g_autoptr(GString) spelled = g_string_new(text);
    if (g_string_replace(spelled, "==", "@", 1) && !strchr(text, ':'))
        g_string_prepend(spelled, "pypi:");
    if (g_str_has_suffix(spelled->str, "/*"))
        g_string_truncate(spelled, spelled->len - 2);
    Approval approval = approval_split(spelled->str);
    g_autofree char *name = g_strndup(approval.name, approval.name_length);
    g_autofree char *valid = package_name_canonical(
        approval.applies[ECOSYSTEM_NPM] ? ECOSYSTEM_NPM : ECOSYSTEM_PYPI, name);
    if (valid ? !approval.version || is_exact(approval.version) : is_npm_scope(approval.name))
        return g_strdup(spelled->str);
    error_set(error, VMCTL_ERROR_INVALID,
              "'%s' names no package; write NAME@VERSION with an exact version, or NAME, @SCOPE or "
              "a registry's URL for every version",
              text);
    return NULL;
}

gboolean package_approval_covers(const char *text, const char *registry, Ecosystem ecosystem,
                                 const char *name, const char **version)
{
    *version = NULL;
    if (is_url(text))
        return g_str_equal(text, registry);
    Approval approval = approval_split(text);
    if (!approval.applies[ecosystem])
        return FALSE;
    if (is_npm_scope(approval.name))
        return g_str_has_prefix(name, approval.name) && name[approval.name_length] == '/';
    g_autofree char *written = g_strndup(approval.name, approval.name_length);
    g_autofree char *canonical = package_name_canonical(ecosystem, written);
    *version = approval.version;
    return g_strcmp0(canonical, name) == 0;
}

gboolean package_check_approval(const char *text, GError **error)
{
    g_autofree char *canonical = package_approval_canonical(text, error);
    return canonical != NULL;
}

gboolean package_check_script_approval(const char *text, GError **error)
{
    Approval approval = approval_split(text);
    g_autofree char *name = g_strndup(text, approval.name_length);
    return g_str_equal(text, "*") ||
           (approval.name == text && is_npm_name(name) &&
            (!approval.version || is_exact(approval.version))) ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' names no npm package; write NAME, NAME@VERSION, or * for all", text);
}

gint64 package_parse_time(const char *text)
{
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, utc) : NULL;
    return time ? MAX(g_date_time_to_unix(time), 0) : 0;
}
