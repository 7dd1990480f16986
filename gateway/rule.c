#include "gateway/rule.h"

#include "common/text.h"
#include "gateway/layout.h"
#include "gateway/sets.h"

#include <string.h>

#define MAX_RULE_LENGTH 2000

const char *rule_action_name(RuleAction action)
{
    static const char *const names[] = {
        [RULE_ALLOW] = "allow", [RULE_ASK] = "ask", [RULE_DENY] = "deny"};
    return names[action];
}

void rule_free(Rule *rule)
{
    g_free(rule->text);
    g_free(rule->subject);
    g_free(rule->origin);
    g_free(rule->name);
    g_strfreev(rule->methods);
    g_free(rule->path);
    g_free(rule->after);
    g_free(rule->ca_file);
    g_free(rule);
}

static gboolean invalid(GError **error, const char *advice)
{
    return error_set(error, VMCTL_ERROR_INVALID, "%s", advice);
}

/* The usual methods are known in any case. Others must be in capitals, to tell them from hosts. */
gboolean rule_word_is_methods(const char *word)
{
    static const char *const usual[] = {"get",   "head",   "post",    "put",
                                        "patch", "delete", "options", NULL};
    g_auto(GStrv) methods = g_strsplit_set(word, "|,", -1);
    for (char **method = methods; *method; method++) {
        g_autofree char *lower = g_ascii_strdown(*method, -1);
        if (!g_strv_contains(usual, lower) &&
            (!**method || (*method)[strspn(*method, G_CSET_A_2_Z)]))
            return FALSE;
    }
    return *methods != NULL;
}

static gboolean parse_methods(Rule *rule, const char *word, GError **error)
{
    g_autofree char *upper = g_ascii_strup(word, -1);
    rule->methods = g_strsplit_set(upper, "|,", -1);
    return rule_word_is_methods(word) ||
           invalid(
               error,
               "a rule names one host, and only HTTP methods such as GET|POST may stand before it");
}

static gboolean parse_ports(Rule *rule, const char *text, GError **error)
{
    g_auto(GStrv) ends = g_strsplit(g_str_equal(text, "*") ? "1-65535" : text, "-", 2);
    guint64 first = 0;
    guint64 last = 0;
    if (!ends[0] || !g_ascii_string_to_unsigned(ends[0], 10, 1, G_MAXUINT16, &first, NULL) ||
        !g_ascii_string_to_unsigned(ends[1] ? ends[1] : ends[0], 10, first, G_MAXUINT16, &last,
                                    NULL))
        return invalid(error, "write ports as 443, 8000-8099 or *");
    rule->first_port = first;
    rule->last_port = last;
    return TRUE;
}

static gboolean parse_host(Rule *rule, const char *text, GError **error)
{
    if (g_str_equal(text, "*")) {
        rule->host_kind = RULE_HOST_ANY;
        return TRUE;
    }
    if (address_range_parse(text, &rule->range)) {
        rule->host_kind = RULE_HOST_RANGE;
        return TRUE;
    }

    gboolean is_suffix = g_str_has_prefix(text, "*.");
    g_autofree char *ascii = g_hostname_to_ascii(is_suffix ? text + 2 : text);
    g_autofree char *name = ascii ? host_canonical(ascii) : NULL;
    if (!name || g_hostname_is_ip_address(name))
        return invalid(error, "write the host as example.com, *.example.com, 10.1.2.3, "
                              "10.0.0.0/8, [fd00::/8] or @set");
    if (g_str_equal(name, "localhost"))
        return invalid(error, "localhost is the guest itself; the host is " GATEWAY_HOST_NAME);
    rule->host_kind = is_suffix ? RULE_HOST_SUFFIX : RULE_HOST_NAME;
    rule->name = g_strconcat(is_suffix ? "." : "", name, NULL);
    return TRUE;
}

/* How much of @text is the host. After an address, a slash and a number make a range. */
static gsize measure_host(const char *text)
{
    gsize length = strcspn(text, "/");
    g_autofree char *head = g_strndup(text, length);
    Address address;
    if (!address_parse(head, &address))
        return strcspn(text, ":/");
    gsize digits = text[length] ? strspn(text + length + 1, G_CSET_DIGITS) : 0;
    return digits && strchr(":/", text[length + 1 + digits]) ? length + 1 + digits : length;
}

static gboolean parse_path(Rule *rule, const char *text, GError **error)
{
    if (!*text || g_str_equal(text, "/") || g_str_equal(text, "/*"))
        return TRUE;
    rule->path = g_uri_unescape_string(text, NULL);
    if (strchr(text, '?') || rule_path_is_ambiguous(text) || !g_utf8_validate(rule->path, -1, NULL))
        return invalid(error, "write the path without a query, '#', '..' or a stray '%'");
    return TRUE;
}

static gboolean parse_place(Rule *rule, const char *text, GError **error)
{
    /* Not g_uri_peek_scheme(), which keeps every scheme that it has seen for ever. */
    g_autofree char *as_written = g_uri_parse_scheme(text);
    g_autofree char *scheme = as_written ? g_ascii_strdown(as_written, -1) : NULL;
    if (scheme && g_str_has_prefix(text + strlen(scheme), "://")) {
        if (!g_str_equal(scheme, "http") && !g_str_equal(scheme, "https"))
            return invalid(error, "for a protocol other than HTTP, write HOST:PORT");
        if (rule->action != RULE_DENY)
            rule->first_port = rule->last_port = g_str_equal(scheme, "http") ? 80 : 443;
        text += strlen(scheme) + strlen("://");
    }

    gboolean bracketed = *text == '[' && strchr(text, ']');
    gsize length = bracketed ? strcspn(++text, "]") : measure_host(text);
    g_autofree char *host = g_strndup(text, length);
    const char *rest = text + length + bracketed;
    g_autofree char *ports = g_strndup(rest, strcspn(rest, "/"));
    if (!parse_host(rule, host, error) ||
        (*ports && !parse_ports(rule, *ports == ':' ? ports + 1 : "", error)))
        return FALSE;
    if (rule->action != RULE_DENY && g_strcmp0(rule->name, GATEWAY_HOST_NAME) == 0 &&
        !rule_names_port(rule))
        return invalid(error,
                       "name the port of the host's service, as in " GATEWAY_HOST_NAME ":5432");
    return parse_path(rule, rest + strlen(ports), error);
}

/* AMOUNT/PERIOD */
static gboolean parse_limit(RuleLimit *limit, const char *text, gboolean is_size, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    if (g_strv_length(parts) == 2) {
        g_autofree char *period =
            g_strconcat(g_ascii_isalpha(*parts[1]) ? "1" : "", parts[1], NULL);
        gboolean counted =
            is_size ? text_parse_size(parts[0], &limit->amount, NULL)
                    : g_ascii_string_to_unsigned(parts[0], 10, 1, G_MAXINT64, &limit->amount, NULL);
        if (counted && limit->amount > 0 && text_parse_duration(period, &limit->seconds, NULL) &&
            limit->seconds > 0 && limit->seconds <= G_MAXINT32)
            return TRUE;
    }
    return invalid(error, "write a limit as requests=100/1h or bytes=50M/1d");
}

static gboolean parse_until(Rule *rule, const char *text, GError **error)
{
    g_autoptr(GTimeZone) local = g_time_zone_new_local();
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, local);
    rule->until = time ? MAX(g_date_time_to_unix(time), 1) : 0;
    return time || invalid(error, "write a time as until=2030-01-31T18:00:00Z");
}

static gboolean parse_option(Rule *rule, const char *word, GError **error)
{
    const char *equals = strchr(word, '=');
    g_autofree char *key = g_strndup(word, equals ? equals - word : 0);
    const char *value = equals ? equals + 1 : "";

    if (g_str_equal(key, "until"))
        return parse_until(rule, value, error);
    if (g_str_equal(key, "ca") && rule->action != RULE_DENY) {
        g_free(rule->ca_file);
        rule->ca_file = g_strdup(value);
        return g_path_is_absolute(value) || invalid(error, "give ca= a file's absolute path");
    }
    if (equals && rule->action != RULE_ALLOW)
        return invalid(error, "limits and conditions belong on allow rules");
    if (g_str_equal(key, "requests"))
        return parse_limit(&rule->requests, value, FALSE, error);
    if (g_str_equal(key, "bytes"))
        return parse_limit(&rule->bytes, value, TRUE, error);
    if (g_str_equal(key, "after")) {
        g_auto(GStrv) argv = NULL;
        g_free(rule->after);
        rule->after = g_strdup(value);
        return g_shell_parse_argv(value, NULL, &argv, NULL) ||
               invalid(error, "give after= a command, as in after='npm test'");
    }
    return invalid(error, "a rule names one host, and its options are until=, requests=, bytes=, "
                          "after= and ca=");
}

gboolean rule_word_is_option(const char *word)
{
    return word[strspn(word, G_CSET_a_2_z "-")] == '=';
}

static gboolean add_set(GPtrArray *rules, RuleAction action, const char *name, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (const RuleSet *set = rule_sets; set->name; set++) {
        g_string_append_printf(names, " @%s", set->name);
        if (g_ascii_strcasecmp(set->name, name) != 0)
            continue;
        for (const char *const *member = set->rules; *member; member++)
            g_ptr_array_extend_and_steal(rules, rule_parse(action, *member, NULL));
        return TRUE;
    }
    return error_set(error, VMCTL_ERROR_INVALID, "there is no such set; the sets are%s",
                     names->str);
}

static char *spell_subject(char **methods, const char *place)
{
    g_autofree char *joined = methods ? g_strjoinv("|", methods) : NULL;
    const char *host = strstr(place, "://") ? strstr(place, "://") + strlen("://") : place;
    const char *path = host + strcspn(host, "/");
    g_autofree char *lower = g_ascii_strdown(place, path - place);
    return g_strconcat(joined ? joined : "", joined ? " " : "", lower, path, NULL);
}

static gboolean parse_words(GPtrArray *rules, RuleAction action, const char *text, GError **error)
{
    g_auto(GStrv) words = NULL;
    if (strlen(text) > MAX_RULE_LENGTH || !g_utf8_validate(text, -1, NULL) ||
        strpbrk(text, "\r\n") || !g_shell_parse_argv(text, NULL, &words, NULL))
        return invalid(error, "write it on one line, as [METHOD] HOST[:PORT][/PATH]");

    char **word = words;
    if (**word == '@') {
        if (!add_set(rules, action, *word + 1, error))
            return FALSE;
    } else {
        Rule *rule = g_new0(Rule, 1);
        rule->action = action;
        g_ptr_array_add(rules, rule);
        if (word[1] && !rule_word_is_option(word[1]) && !parse_methods(rule, *word++, error))
            return FALSE;
        if (!parse_place(rule, *word, error))
            return FALSE;
    }

    for (guint i = 0; i < rules->len; i++) {
        Rule *rule = rules->pdata[i];
        g_free(rule->subject);
        rule->subject = spell_subject(word > words ? rule->methods : NULL, *word);
        g_free(rule->text);
        rule->text = g_strdup(text);
        for (char **option = word + 1; *option; option++) {
            if (!parse_option(rule, *option, error))
                return FALSE;
        }
    }
    return TRUE;
}

GPtrArray *rule_parse(RuleAction action, const char *text, GError **error)
{
    g_autoptr(GPtrArray) rules = g_ptr_array_new_with_free_func((GDestroyNotify)rule_free);
    if (parse_words(rules, action, text, error))
        return g_steal_pointer(&rules);
    g_autofree char *shown = text_sanitize(text);
    g_prefix_error(error, "'%s' is not a network rule: ", shown);
    return NULL;
}
