#include "gateway/packages-listing.h"

#include "gateway/scoped-lock.h"

#include <string.h>

#define MAX_LISTING_SIZE ((gsize)32 << 20)
#define MEMORY_SIZE ((gsize)24 << 20)
#define LISTING_OVERHEAD 2048

static GMutex lock;
static GHashTable *remembered; /* by the URL of the metadata */
static GQueue order;           /* of its keys, oldest first */
static gsize remembered_size;

Listing *listing_new(const Source *source)
{
    Listing *listing = g_atomic_rc_box_new0(Listing);
    listing->ecosystem = source->ecosystem;
    listing->registry = g_strdup(source->registry);
    listing->name = g_strdup(source->name);
    listing->releases = g_array_new(FALSE, FALSE, sizeof(Release));
    listing->strings = g_string_chunk_new(LISTING_OVERHEAD);
    listing->size = LISTING_OVERHEAD;
    return listing;
}

static void clear_listing(gpointer data)
{
    Listing *listing = data;
    g_free(listing->registry);
    g_free(listing->name);
    g_array_unref(listing->releases);
    g_string_chunk_free(listing->strings);
}

void listing_unref(Listing *listing)
{
    g_atomic_rc_box_release_full(listing, clear_listing);
}

static const char *keep_text(Listing *listing, const char *text)
{
    listing->size += text ? strlen(text) + 1 : 0;
    return text ? g_string_chunk_insert(listing->strings, text) : NULL;
}

gboolean listing_add(Listing *listing, const Release *release, GError **error)
{
    Release copy = {keep_text(listing, release->version), keep_text(listing, release->url),
                    keep_text(listing, release->hash), release->published};
    g_array_append_val(listing->releases, copy);
    listing->size += sizeof copy;
    return listing->size <= MAX_LISTING_SIZE ||
           error_set(error, VMCTL_ERROR_INVALID, "it lists too many files");
}

static gboolean has_path(const char *url, const char *path)
{
    const char *start = url_path(url);
    g_autofree char *decoded = g_uri_unescape_segment(start, start + strcspn(start, "?#"), NULL);
    return g_strcmp0(decoded, path) == 0;
}

static gboolean has_host(const char *url, const char *host)
{
    g_autoptr(HttpRequest) request = http_request_new("GET", url, NULL);
    return request && g_str_equal(request->host, host);
}

/* Clients put this address together themselves, whichever one the metadata gives. */
static char *usual_npm_url(const Listing *listing, const Release *release)
{
    const char *bare = strchr(listing->name, '/');
    return g_strconcat(listing->registry, listing->name, "/-/", bare ? bare + 1 : listing->name,
                       "-", release->version, ".tgz", NULL);
}

const Release *listing_find(const Listing *listing, const char *host, const char *path)
{
    /* npm's mirrors and aliases serve the same paths under their own names. */
    gboolean is_npm = listing->ecosystem == ECOSYSTEM_NPM;
    const Release *releases = (const Release *)listing->releases->data;
    for (guint i = listing->releases->len; i-- > 0;) {
        const Release *release = &releases[i];
        g_autofree char *usual =
            is_npm && strstr(path, release->version) ? usual_npm_url(listing, release) : NULL;
        if ((usual && has_path(usual, path)) || (release->url && has_path(release->url, path) &&
                                                 (is_npm || has_host(release->url, host))))
            return release;
    }
    return NULL;
}

void listing_remember(const Source *source, Listing *listing)
{
    SCOPED_LOCK(&lock);
    if (!remembered)
        remembered =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)listing_unref);
    char *key = source_metadata_url(source);
    const Listing *earlier = g_hash_table_lookup(remembered, key);
    remembered_size += listing->size - (earlier ? earlier->size : 0);
    if (g_hash_table_insert(remembered, key, g_atomic_rc_box_acquire(listing)))
        g_queue_push_tail(&order, key);
    while (remembered_size > MEMORY_SIZE && order.length > 1) {
        const char *oldest = g_queue_pop_head(&order);
        remembered_size -= ((Listing *)g_hash_table_lookup(remembered, oldest))->size;
        g_hash_table_remove(remembered, oldest);
    }
}

Listing *listing_recall(const Source *source)
{
    g_autofree char *key = source_metadata_url(source);
    SCOPED_LOCK(&lock);
    Listing *listing = remembered ? g_hash_table_lookup(remembered, key) : NULL;
    return listing ? g_atomic_rc_box_acquire(listing) : NULL;
}
