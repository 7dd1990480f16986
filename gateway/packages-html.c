/* The HTML form of a Python index's page. Only its links matter. A link that is misread here is
 * missing from the page that the guest gets, so no leniency of a client can bring one back. */
#include "gateway/packages-pypi.h"

#define WINDOW_SIZE (64 << 10)
#define LONGEST_TAG (16 << 10)

/* The attributes that are members of the JSON form. */
static const struct {
    const char *attribute, *member;
    enum { VALUE_TEXT, VALUE_TEXT_OR_TRUE, VALUE_HASH_OR_TRUE } type;
} attributes[] = {
    {"data-requires-python", "requires-python", VALUE_TEXT},
    {"data-upload-time", "upload-time", VALUE_TEXT},
    {"data-yanked", "yanked", VALUE_TEXT_OR_TRUE},
    {"data-core-metadata", "core-metadata", VALUE_HASH_OR_TRUE},
    {"data-dist-info-metadata", "core-metadata", VALUE_HASH_OR_TRUE},
};

static char *unescape(const char *text)
{
    static const char *const entities[][2] = {{"&lt;", "<"},   {"&gt;", ">"},   {"&quot;", "\""},
                                              {"&#60;", "<"},  {"&#62;", ">"},  {"&#61;", "="},
                                              {"&#x3D;", "="}, {"&#43;", "+"},  {"&#x2B;", "+"},
                                              {"&#39;", "'"},  {"&#x27;", "'"}, {"&amp;", "&"}};
    GString *plain = g_string_new(text);
    for (gsize i = 0; i < G_N_ELEMENTS(entities) && strchr(plain->str, '&'); i++)
        g_string_replace(plain, entities[i][0], entities[i][1], 0);
    return g_string_free(plain, FALSE);
}

/* From "ALGORITHM=HEX"; empty for anything else. */
static json_t *read_hashes(const char *text)
{
    g_auto(GStrv) halves = g_strsplit(text, "=", 2);
    json_t *hashes = json_object();
    if (g_strv_length(halves) == 2)
        json_object_set_new(hashes, halves[0], json_string(halves[1]));
    return hashes;
}

static void read_link(json_t *file, const char *href)
{
    gsize length = strcspn(href, "#");
    g_autofree char *path = g_strndup(href, strcspn(href, "?#"));
    const char *slash = strrchr(path, '/');
    g_autofree char *name = g_uri_unescape_string(slash ? slash + 1 : path, NULL);
    json_object_set_new(file, "filename", json_string(name));
    json_object_set_new(file, "url", json_stringn(href, length));
    json_object_set_new(file, "hashes", read_hashes(href + length + (href[length] == '#')));
}

static void read_attribute(json_t *file, const char *name, const char *value)
{
    if (g_ascii_strcasecmp(name, "href") == 0)
        read_link(file, value);
    for (gsize i = 0; i < G_N_ELEMENTS(attributes); i++) {
        if (g_ascii_strcasecmp(name, attributes[i].attribute) != 0)
            continue;
        json_t *member;
        if (attributes[i].type == VALUE_HASH_OR_TRUE)
            member =
                strchr(value, '=') ? read_hashes(value) : json_boolean(g_str_equal(value, "true"));
        else
            member = *value || attributes[i].type == VALUE_TEXT ? json_string(value) : json_true();
        json_object_set_new(file, attributes[i].member, member);
    }
}

static json_t *read_anchor(const GRegex *attribute, const char *tag)
{
    json_t *file = json_object();
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(attribute, tag, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *written = g_match_info_fetch(match, 2);
        g_autofree char *value = unescape(written ?: "");
        read_attribute(file, name, value);
    }
    return file;
}

gboolean pypi_html_read(Scratch *document, PypiFileFunc on_file, void *data, GError **error)
{
    g_autoptr(GRegex) anchor = g_regex_new("<a\\s((?:[^<>\"']++|\"[^\"]*+\"|'[^']*+')*+)>",
                                           G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
    g_autoptr(GRegex) attribute = g_regex_new(
        "([\\w-]++)(?:\\s*=\\s*(?|\"([^\"]*)\"|'([^']*)'|(\\S+)))?", G_REGEX_RAW, 0, NULL);
    g_autofree char *window = g_malloc(WINDOW_SIZE);
    for (goffset offset = 0; offset < scratch_size(document);) {
        int count = (int)scratch_read(document, offset, window, WINDOW_SIZE);
        int used = 0;
        g_autoptr(GMatchInfo) match = NULL;
        for (g_regex_match_full(anchor, window, count, 0, 0, &match, NULL);
             g_match_info_matches(match); g_match_info_next(match, NULL)) {
            g_autofree char *tag = g_match_info_fetch(match, 1);
            json_auto_t *file = read_anchor(attribute, tag);
            if (!on_file(file, data, error))
                return FALSE;
            g_match_info_fetch_pos(match, 0, NULL, &used);
        }
        if (count < WINDOW_SIZE)
            break;
        /* The window may have ended within a tag. */
        offset += MAX(used, WINDOW_SIZE - LONGEST_TAG);
    }
    return TRUE;
}

static void write_attribute(Scratch *output, const char *name, const char *value)
{
    g_autofree char *text = g_markup_printf_escaped(" %s=\"%s\"", name, value);
    scratch_print(output, "%s", text);
}

void pypi_html_write(const json_t *file, Scratch *output)
{
    const char *url = json_member_string(file, "url");
    g_autofree char *hash = pypi_best_hash(json_object_get(file, "hashes"), '=');
    g_autofree char *href = g_strconcat(url, hash && !strchr(url, '#') ? "#" : NULL, hash, NULL);
    scratch_print(output, "<a");
    write_attribute(output, "href", href);
    for (gsize i = 0; i < G_N_ELEMENTS(attributes); i++) {
        const json_t *member = json_object_get(file, attributes[i].member);
        g_autofree char *digest = pypi_best_hash(member, '=');
        const char *value = digest ?: json_string_value(member);
        if (json_is_true(member))
            value = attributes[i].type == VALUE_HASH_OR_TRUE ? "true" : "";
        if (value)
            write_attribute(output, attributes[i].attribute, value);
    }
    g_autofree char *name = g_markup_escape_text(json_member_string(file, "filename"), -1);
    scratch_print(output, ">%s</a><br>\n", name);
}
