/* The guest opens no handle for a folder, and goes on from an entry's offset. That offset is a hash
 * of the name, and entries are sorted by it, so it stays valid whatever is added or removed, on
 * any file system. The last few listings are cached, for folders that take many requests. */
#include "share/server/listing.h"

#include "share/beneath.h"
#include "share/server/request.h"

#include <errno.h>

#define CACHED_LISTINGS 8
#define CACHED_SECONDS 2

typedef struct {
    guint64 offset;
    guint64 inode;
    guint32 type;
    const char *name;
} Entry;

struct Listing {
    guint64 node_id;
    gint64 last_use;
    GArray *entries;
    GStringChunk *names;
};

static void listing_free(Listing *listing)
{
    g_array_unref(listing->entries);
    g_string_chunk_free(listing->names);
    g_free(listing);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Listing, listing_free)

static Listing *listing_new(guint64 node_id)
{
    Listing *listing = g_new(Listing, 1);
    *listing =
        (Listing){node_id, 0, g_array_new(FALSE, FALSE, sizeof(Entry)), g_string_chunk_new(4096)};
    return listing;
}

void listing_drop_all(Tree *tree)
{
    g_queue_clear_full(&tree->listings, (GDestroyNotify)listing_free);
}

/* Offsets 1 and 2 are for "." and "..". */
static guint64 offset_of(const char *name)
{
    guint64 hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (guchar)*name) * 0x100000001b3;
    return ((hash ^ hash >> 62) & G_MAXINT64 >> 1) + 3;
}

static void add_entry(Listing *listing, guint64 offset, guint64 inode, guint32 type,
                      const char *name)
{
    Entry entry = {offset, inode, type, g_string_chunk_insert(listing->names, name)};
    g_array_append_val(listing->entries, entry);
}

static int add_entries(Listing *listing, const Place *place, gboolean private)
{
    const Export *export = place->export;
    g_autoptr(DIR) folder =
        beneath_open_listing(private ? export->private_fd : export->host_fd, place->path);
    struct statx status;
    if (!folder || status_read(dirfd(folder), "", &status) != 0)
        return private && !place_is_private(place) ? 0 : errno;

    guint64 device = status_identity(&status).device;
    for (struct dirent *entry; (entry = beneath_next_entry(folder));) {
        g_autofree char *path = g_build_filename(place->path, entry->d_name, NULL);
        if (share_path_is_private(share_rules_classify(export->rules, path)) == private)
            add_entry(listing, offset_of(entry->d_name),
                      attributes_inode(export->tree, device, entry->d_ino), entry->d_type,
                      entry->d_name);
    }
    return errno;
}

gboolean listing_has_private_entries(const Place *place)
{
    g_autoptr(Listing) listing = listing_new(0);
    return !place_is_private(place) && add_entries(listing, place, TRUE) == 0 &&
           listing->entries->len > 0;
}

static int compare_entries(gconstpointer first, gconstpointer second)
{
    guint64 one = ((const Entry *)first)->offset;
    guint64 other = ((const Entry *)second)->offset;
    return (one > other) - (one < other);
}

static int read_folder(Listing *listing, Node *node)
{
    PLACE(place);
    int failure = place_of_node(&place, node);
    if (failure)
        return failure;
    const Tree *tree = node->export->tree;
    const Identity *above = node->parent ? &node->parent->identity : &node->identity;
    add_entry(listing, 1, attributes_inode(tree, node->identity.device, node->identity.inode),
              DT_DIR, ".");
    add_entry(listing, 2, attributes_inode(tree, above->device, above->inode), DT_DIR, "..");
    if (!place_is_private(&place))
        failure = add_entries(listing, &place, FALSE);
    return failure ? failure : add_entries(listing, &place, TRUE);
}

static void read_shares(Listing *listing, Tree *tree)
{
    g_autoptr(GList) exports = g_hash_table_get_values(tree->exports);
    for (GList *next = exports; next; next = next->next) {
        const Export *export = next->data;
        add_entry(listing, offset_of(export->name), export->top->identity.inode, DT_DIR,
                  export->name);
    }
}

static Listing *take_cached(Tree *tree, guint64 node_id)
{
    for (GList *next = tree->listings.head; next; next = next->next) {
        Listing *listing = next->data;
        if (listing->node_id == node_id) {
            g_queue_delete_link(&tree->listings, next);
            return listing;
        }
    }
    return NULL;
}

static void cache(Tree *tree, Listing *listing)
{
    listing->last_use = g_get_monotonic_time();
    g_queue_push_head(&tree->listings, listing);
    if (tree->listings.length > CACHED_LISTINGS)
        listing_free(g_queue_pop_tail(&tree->listings));
}

static guint first_after(const GArray *entries, guint64 offset)
{
    guint low = 0;
    for (guint high = entries->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(entries, Entry, middle).offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns FALSE if the reply is full. */
static gboolean reply_with_entry(Request *request, const Entry *entry, gsize room)
{
    gboolean is_plus = request->header->opcode == FUSE_READDIRPLUS;
    gsize name_length = strlen(entry->name);
    gsize length = FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + name_length);
    if (request->reply_length + length + (is_plus ? sizeof(struct fuse_entry_out) : 0) > room)
        return FALSE;

    if (is_plus) {
        /* With the node left at 0, the guest looks the name up itself. */
        struct fuse_entry_out *found = request_reply(request, sizeof *found);
        PLACE(place);
        if (request->node && entry->offset > 2 &&
            place_of_name(&place, request->node, entry->name) == 0 && place.exists)
            attributes_enter(found, &place);
    }
    struct fuse_dirent *dirent = request_reply(request, length);
    *dirent = (struct fuse_dirent){entry->inode, entry->offset, (guint32)name_length, entry->type};
    memcpy(dirent->name, entry->name, name_length);
    return TRUE;
}

int op_readdir(Request *request)
{
    const struct fuse_read_in *arguments = request->arguments;
    g_autoptr(Listing) listing = take_cached(request->tree, request->header->nodeid);
    if (!listing || arguments->offset == 0 ||
        g_get_monotonic_time() - listing->last_use > CACHED_SECONDS * G_TIME_SPAN_SECOND) {
        g_clear_pointer(&listing, listing_free);
        listing = listing_new(request->header->nodeid);
        int failure = request->node ? read_folder(listing, request->node) : 0;
        if (failure)
            return failure;
        if (!request->node)
            read_shares(listing, request->tree);
        g_array_sort(listing->entries, compare_entries);
    }

    gsize room = MIN(arguments->size, request->reply_room);
    guint next = first_after(listing->entries, arguments->offset);
    while (next < listing->entries->len &&
           reply_with_entry(request, &g_array_index(listing->entries, Entry, next), room))
        next++;
    if (request->reply_length > 0)
        cache(request->tree, g_steal_pointer(&listing));
    return 0;
}
