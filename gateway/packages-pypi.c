#include "gateway/packages-pypi.h"

#include "common/text.h"
#include "gateway/packages-json.h"

#define MAX_ENTRY_SIZE (64 << 10)

typedef struct {
    const PypiPage *page;
    Listing *listing;
    const Judge *judge;
    Scratch *output;
    gboolean as_html;
    gboolean has_list;
    json_t *versions; /* of the files written, as a set */
    json_t *others;   /* the page's other members */
} Filter;

char *pypi_best_hash(const json_t *hashes, char separator)
{
    static const char *const algorithms[] = {"sha256", "sha512", "sha384", "sha1", "md5"};
    for (gsize i = 0; i < G_N_ELEMENTS(algorithms); i++) {
        const char *digest = json_member_string(hashes, algorithms[i]);
        if (digest && *digest)
            return g_strdup_printf("%s%c%s", algorithms[i], separator, digest);
    }
    return NULL;
}

static void write_file(Filter *filter, const json_t *file)
{
    if (filter->as_html) {
        pypi_html_write(file, filter->output);
        return;
    }
    g_autofree char *text = json_dumps(file, JSON_COMPACT);
    scratch_print(filter->output, "%s%s", json_object_size(filter->versions) ? "," : "", text);
}

/* The page may have come from elsewhere than where the guest asked for it. */
static const char *make_url_absolute(Filter *filter, json_t *file)
{
    const char *url = json_member_string(file, "url");
    if (!url || g_str_has_prefix(url, "https://"))
        return url;
    g_autofree char *absolute = text_resolve_url(
        filter->page->url, url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_PARSE_RELAXED, NULL);
    return absolute && json_object_set_new(file, "url", json_string(absolute)) == 0
               ? json_member_string(file, "url")
               : NULL;
}

/* A file that no installer would take for one of this project's is left out. */
static gboolean take_file(json_t *file, void *data, GError **error)
{
    Filter *filter = data;
    const char *name = json_member_string(file, "filename");
    g_autofree char *version = name ? pypi_file_version(filter->listing->name, name) : NULL;
    g_autofree char *hash = pypi_best_hash(json_object_get(file, "hashes"), ':');
    Release release = {version, make_url_absolute(filter, file), hash,
                       package_parse_time(json_member_string(file, "upload-time"))};
    if (!version || !release.url)
        return TRUE;
    if (filter->output && judge_release(filter->judge, &release) == VERDICT_PASS) {
        write_file(filter, file);
        json_object_set_new(filter->versions, version, json_true());
    }
    return listing_add(filter->listing, &release, error);
}

static json_t *load_object(Scratch *document, const JsonPlace *place)
{
    gsize size = place->end - place->start;
    if (!place->is_object || size > MAX_ENTRY_SIZE)
        return NULL;
    g_autofree char *text = g_malloc(size);
    return json_loadb(text, scratch_read(document, place->start, text, size), 0, NULL);
}

static gboolean visit(const JsonPlace *place, void *data, GError **error)
{
    Filter *filter = data;
    gboolean is_in_files = g_str_equal(place->keys[0], "files");
    filter->has_list |= is_in_files;
    if (is_in_files && place->depth == 2) {
        json_auto_t *file = load_object(filter->page->document, place);
        return take_file(file, filter, error);
    }
    if (place->depth == 1 &&
        (g_str_equal(place->keys[0], "meta") || g_str_equal(place->keys[0], "project-status")))
        json_object_set_new(filter->others, place->keys[0],
                            load_object(filter->page->document, place));
    return TRUE;
}

static void write_json_end(Filter *filter)
{
    json_t *versions = json_array();
    const char *version;
    json_t *unused;
    json_object_foreach (filter->versions, version, unused)
        json_array_append_new(versions, json_string(version));
    json_object_set_new(filter->others, "versions", versions);
    g_autofree char *members = json_dumps(filter->others, JSON_COMPACT | JSON_EMBED);
    scratch_print(filter->output, "],%s}", members);
}

gboolean pypi_page_filter(const PypiPage *page, Listing *listing, const Judge *judge,
                          Scratch *output, gboolean as_html, GError **error)
{
    json_auto_t *versions = json_object();
    json_auto_t *others =
        json_pack("{ss s{ss}}", "name", listing->name, "meta", "api-version", "1.0");
    Filter filter = {page, listing, judge, output, as_html, page->is_html, versions, others};
    if (output)
        scratch_print(output, "%s", as_html ? "<!DOCTYPE html>\n<html><body>\n" : "{\"files\":[");
    if (page->is_html ? !pypi_html_read(page->document, take_file, &filter, error)
                      : !json_walk(page->document, 2, visit, &filter, error))
        return FALSE;
    if (output && as_html)
        scratch_print(output, "</body></html>\n");
    else if (output)
        write_json_end(&filter);
    return filter.has_list || error_set(error, VMCTL_ERROR_INVALID, "it has no list of files");
}
