#include "gateway/secrets.h"

#include "common/json.h"

/* Masking anything shorter would mangle ordinary text and hide next to nothing. */
#define MIN_MASKED_LENGTH 4
#define MIN_MASKED_BASE64_LENGTH 8

typedef struct {
    const char *name, *placeholder;
    char *value;
    GPtrArray *rules;
} Secret;

struct Secrets {
    GArray *list;
};

static void clear_secret(gpointer data)
{
    Secret *secret = data;
    g_free(secret->value);
    g_ptr_array_unref(secret->rules);
}

Secrets *secrets_new(const json_t *list)
{
    Secrets *secrets = g_new(Secrets, 1);
    secrets->list = g_array_new(FALSE, FALSE, sizeof(Secret));
    g_array_set_clear_func(secrets->list, clear_secret);
    gsize i;
    json_t *entry;
    json_array_foreach (list, i, entry) {
        Secret secret = {json_member_string(entry, "name"),
                         json_member_string(entry, "placeholder"),
                         json_member_dup_bytes(entry, "value"),
                         g_ptr_array_new_with_free_func((GDestroyNotify)rule_free)};
        gsize j;
        json_t *host;
        json_array_foreach (json_object_get(entry, "hosts"), j, host) {
            GPtrArray *rules = rule_parse(RULE_ALLOW, json_string_value(host) ?: "", NULL);
            if (rules)
                g_ptr_array_extend_and_steal(secret.rules, rules);
        }
        if (secret.name && secret.value && secret.placeholder && *secret.placeholder)
            g_array_append_val(secrets->list, secret);
        else
            clear_secret(&secret);
    }
    return secrets;
}

void secrets_free(Secrets *secrets)
{
    g_array_unref(secrets->list);
    g_free(secrets);
}

static gboolean covers(const Secret *secret, const char *host, guint16 port)
{
    for (guint i = 0; i < secret->rules->len; i++) {
        if (rule_covers_endpoint(secret->rules->pdata[i], host, port))
            return TRUE;
    }
    return FALSE;
}

gboolean secrets_cover(const Secrets *secrets, const char *host, guint16 port)
{
    for (guint i = 0; i < secrets->list->len; i++) {
        if (covers(&g_array_index(secrets->list, Secret, i), host, port))
            return TRUE;
    }
    return FALSE;
}

static gboolean is_meant_for(const Secret *secret, const Target *target)
{
    for (guint i = 0; i < secret->rules->len; i++) {
        if (rule_matches(secret->rules->pdata[i], target))
            return TRUE;
    }
    return FALSE;
}

/* What "Basic BASE64" holds, or NULL for any other value. */
static GString *decode_basic(const char *value)
{
    if (g_ascii_strncasecmp(value, "Basic ", strlen("Basic ")) != 0)
        return NULL;
    gsize length;
    g_autofree guchar *bytes = g_base64_decode(value + strlen("Basic "), &length);
    return g_string_new_len((const char *)bytes, (gssize)length);
}

static gboolean swap_in(GString *text, const Secret *secret)
{
    if (g_string_replace(text, secret->placeholder, secret->value, 0))
        return TRUE;
    g_autoptr(GString) pair = decode_basic(text->str);
    if (!pair || !g_string_replace(pair, secret->placeholder, secret->value, 0))
        return FALSE;
    g_autofree char *encoded = g_base64_encode((const guchar *)pair->str, pair->len);
    g_string_printf(text, "Basic %s", encoded);
    return TRUE;
}

HttpHeaders *secrets_swap(const Secrets *secrets, const Target *target, const HttpHeaders *headers,
                          GPtrArray *used)
{
    g_autoptr(GPtrArray) meant = g_ptr_array_new();
    for (guint i = 0; i < secrets->list->len; i++) {
        Secret *secret = &g_array_index(secrets->list, Secret, i);
        if (is_meant_for(secret, target))
            g_ptr_array_add(meant, secret);
    }

    HttpHeaders *swapped = http_headers_new();
    for (guint i = 0; i < headers->len; i++) {
        const HttpHeader *header = headers->pdata[i];
        g_autoptr(GString) value = g_string_new(header->value);
        for (guint j = 0; j < meant->len; j++) {
            const Secret *secret = meant->pdata[j];
            if (swap_in(value, secret) && !g_ptr_array_find(used, secret->name, NULL))
                g_ptr_array_add(used, (gpointer)secret->name);
        }
        http_headers_add(swapped, header->name, value->str);
    }
    return swapped;
}

/* Takes over @spelling. */
static void add_spelling(GPtrArray *spellings, char *spelling, gsize min_length)
{
    if (strlen(spelling) >= min_length &&
        !g_ptr_array_find_with_equal_func(spellings, spelling, g_str_equal, NULL))
        g_ptr_array_add(spellings, spelling);
    else
        g_free(spelling);
}

/* The base64 digits that depend on @value alone, when @offset bytes of a group precede it. */
static char *base64_at(const char *value, gsize offset)
{
    g_autofree char *shifted = g_strdup_printf("%.*s%s", (int)offset, "..", value);
    g_autofree char *encoded = g_base64_encode((const guchar *)shifted, strlen(shifted));
    gsize first = (offset * 8 + 5) / 6;
    gsize end = strlen(shifted) * 8 / 6;
    return g_strndup(encoded + first, end > first ? end - first : 0);
}

static void add_json_spellings(GPtrArray *spellings, const char *value)
{
    json_auto_t *string = json_string(value);
    g_autofree char *quoted = string ? json_dumps(string, JSON_ENCODE_ANY) : NULL;
    if (!quoted)
        return;
    g_autoptr(GString) escaped = g_string_new_len(quoted + 1, (gssize)strlen(quoted) - 2);
    add_spelling(spellings, g_strdup(escaped->str), MIN_MASKED_LENGTH);
    g_string_replace(escaped, "/", "\\/", 0);
    add_spelling(spellings, g_strdup(escaped->str), MIN_MASKED_LENGTH);
}

GPtrArray *secrets_spellings(const Secrets *secrets, const char *host, guint16 port)
{
    GPtrArray *spellings = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < secrets->list->len; i++) {
        const Secret *secret = &g_array_index(secrets->list, Secret, i);
        if (!covers(secret, host, port))
            continue;
        add_spelling(spellings, g_strdup(secret->value), MIN_MASKED_LENGTH);
        add_spelling(spellings, g_uri_escape_string(secret->value, NULL, FALSE), MIN_MASKED_LENGTH);
        add_json_spellings(spellings, secret->value);
        for (gsize offset = 0; offset < 3; offset++)
            add_spelling(spellings, base64_at(secret->value, offset), MIN_MASKED_BASE64_LENGTH);
    }
    return spellings;
}
