/* Which targets a rule speaks of.  Where a server may read a request in more than one way, a rule
 * that restricts takes the widest reading and a rule that allows the narrowest. */
#include "gateway/layout.h"
#include "gateway/rule.h"

#include <string.h>

gboolean rule_has_expired(const Rule *rule)
{
    return rule->until != 0 && g_get_real_time() / G_USEC_PER_SEC >= rule->until;
}

gboolean rule_names_port(const Rule *rule)
{
    return rule->first_port != 0 && (rule->first_port > 1 || rule->last_port < G_MAXUINT16);
}

gboolean rule_covers_port(const Rule *rule, guint16 port)
{
    if (rule->first_port != 0)
        return port >= rule->first_port && port <= rule->last_port;
    return rule->action == RULE_DENY || port == 80 || port == 443;
}

gboolean rule_covers_endpoint(const Rule *rule, const char *host, guint16 port)
{
    Address address;

    if (!rule_covers_port(rule, port))
        return FALSE;
    if (rule->action != RULE_DENY && rule->host_kind != RULE_HOST_NAME &&
        g_str_equal(host, GATEWAY_HOST_NAME))
        return FALSE;

    switch (rule->host_kind) {
    case RULE_HOST_ANY:
        return TRUE;
    case RULE_HOST_SUFFIX:
        return g_str_has_suffix(host, rule->name);
    case RULE_HOST_RANGE:
        return address_parse(host, &address) && address_range_contains(&rule->range, &address);
    case RULE_HOST_NAME:
        return g_str_equal(host, rule->name);
    }
    g_assert_not_reached();
}

gboolean rule_selects_requests(const Rule *rule)
{
    return rule->methods != NULL || rule->path != NULL;
}

/* NULL if @path has a broken escape or an escaped NUL. */
static char *decode_path(const char *path)
{
    return g_uri_unescape_segment(path, path + strcspn(path, "?"), NULL);
}

/* Without what some servers overlook: case, empty segments and ";parameters". */
static char *loosen_path(const char *path)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);
    g_auto(GStrv) segments = g_strsplit_set(lower, "/\\", -1);
    GString *loose = g_string_new(NULL);

    for (char **segment = segments; *segment != NULL; segment++) {
        gsize length = strcspn(*segment, ";");

        if (length > 0)
            g_string_append_len(g_string_append_c(loose, '/'), *segment, (gssize)length);
    }
    return g_string_free(loose, FALSE);
}

gboolean rule_path_is_ambiguous(const char *path)
{
    g_autofree char *decoded = decode_path(path);
    g_autofree char *loose = decoded != NULL ? loosen_path(decoded) : NULL;

    return loose == NULL || strchr(path, '#') != NULL || strstr(loose, "/../") != NULL ||
           strstr(loose, "/./") != NULL || g_str_has_suffix(loose, "/..") ||
           g_str_has_suffix(loose, "/.");
}

/* A pattern covers the paths that it matches, and everything beneath them. */
static gboolean pattern_covers(const char *pattern, const char *path)
{
    g_autofree char *beneath =
        g_strconcat(pattern, g_str_has_suffix(pattern, "/") ? "*" : "/*", NULL);

    return g_pattern_match_simple(pattern, path) || g_pattern_match_simple(beneath, path);
}

static gboolean covers_path(const Rule *rule, const char *path, gboolean widely)
{
    g_autofree char *decoded = decode_path(path);
    if (!decoded || rule_path_is_ambiguous(path))
        return widely;
    g_autofree char *valid = g_utf8_make_valid(decoded, -1);
    if (!widely)
        return pattern_covers(rule->path, valid);
    g_autofree char *loose_pattern = loosen_path(rule->path);
    g_autofree char *loose_path = loosen_path(valid);
    return pattern_covers(loose_pattern, loose_path);
}

static gboolean names_downloads_only(const Rule *rule)
{
    for (char **method = rule->methods; *method != NULL; method++)
        if (!g_str_equal(*method, "GET") && !g_str_equal(*method, "HEAD"))
            return FALSE;
    return TRUE;
}

static gboolean covers_method(const Rule *rule, const Target *target, gboolean widely)
{
    const char *const *methods = (const char *const *)rule->methods;

    if (!widely && target->uploads && names_downloads_only(rule))
        return FALSE;
    return g_strv_contains(methods, target->method) ||
           (g_str_equal(target->method, "HEAD") && g_strv_contains(methods, "GET"));
}

static gboolean matches(const Rule *rule, const Target *target, gboolean widely)
{
    if (rule_has_expired(rule) || !rule_covers_endpoint(rule, target->host, target->port))
        return FALSE;
    if (target->method == NULL)
        return !rule_selects_requests(rule);
    return (rule->methods == NULL || covers_method(rule, target, widely)) &&
           (rule->path == NULL || covers_path(rule, target->path, widely));
}

gboolean rule_matches(const Rule *rule, const Target *target)
{
    return matches(rule, target, rule->action != RULE_ALLOW);
}

gboolean rule_restricts(const Rule *rule, const Target *target)
{
    return (rule->after || rule->requests.amount || rule->bytes.amount) &&
           matches(rule, target, TRUE);
}

enum { NARROWNESS_TERMS = 7 };

/* The terms by which rules are compared, weightiest first. */
static void measure_narrowness(const Rule *rule, int terms[NARROWNESS_TERMS])
{
    int host_length = rule->name != NULL ? (int)strlen(rule->name) : (int)rule->range.prefix;

    terms[0] = rule_selects_requests(rule);
    terms[1] = (int)rule->host_kind * 256 + host_length;
    terms[2] = rule->path != NULL ? (int)strlen(rule->path) : 0;
    terms[3] = rule->methods != NULL;
    terms[4] = rule->first_port != 0 ? rule->first_port - rule->last_port : -1;
    terms[5] = rule->origin == NULL;
    terms[6] = rule->until != 0 || rule->after != NULL;
}

int rule_compare_narrowness(const Rule *a, const Rule *b)
{
    int of_a[NARROWNESS_TERMS];
    int of_b[NARROWNESS_TERMS];

    measure_narrowness(a, of_a);
    measure_narrowness(b, of_b);
    for (int i = 0; i < NARROWNESS_TERMS; i++)
        if (of_a[i] != of_b[i])
            return of_a[i] - of_b[i];
    return 0;
}
