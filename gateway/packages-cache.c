#include "gateway/packages-cache.h"

#include "common/files.h"
#include "gateway/packages-scratch.h"

#include <fcntl.h>
#include <gnutls/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRY_FORMAT 1
#define MAX_FACTS_SIZE 8192
#define ENTRIES_FOLDER "files"
#define USAGE_FILE "usage" /* a running total, which spares most stores a scan */
#define RESERVED_SPACE ((guint64)2 << 30)
#define MAX_DIGEST_SIZE 64

char *cache_entry_path(const char *folder, const char *url, const char *credentials)
{
    g_autofree char *key = g_strconcat(url, "\n", credentials, NULL);
    g_autofree char *name = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
    return g_build_filename(folder, ENTRIES_FOLDER, name, NULL);
}

HttpBody *cache_read(const char *path, json_t **facts)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    char start[MAX_FACTS_SIZE];
    struct stat status;
    ssize_t count = fd >= 0 && fstat(fd, &status) == 0 ? read(fd, start, sizeof start) : 0;
    const char *end = count > 0 ? memchr(start, '\n', count) : NULL;
    json_auto_t *line = end ? json_loadb(start, end - start, 0, NULL) : NULL;
    if (!end || json_member_int(line, "format") != ENTRY_FORMAT ||
        lseek(fd, end + 1 - start, SEEK_SET) < 0)
        return NULL;
    futimens(fd, NULL);
    *facts = g_steal_pointer(&line);
    return http_body_from_fd(g_steal_fd(&fd), status.st_size - (end + 1 - start));
}

typedef struct {
    const char *name;
    gint64 used;
    guint64 size;
} Entry;

static int compare_use(gconstpointer a, gconstpointer b)
{
    gint64 difference = ((const Entry *)a)->used - ((const Entry *)b)->used;
    return (difference > 0) - (difference < 0);
}

/* Returns the size that is left. It makes more room than it must, so that it is rarely needed. */
static guint64 trim(const char *entries_folder, guint64 limit)
{
    auto_fd folder = open(entries_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_auto(GStrv) names = folder_list(entries_folder);
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(Entry));
    guint64 total = 0;
    for (char **name = names; *name; name++) {
        struct stat status;
        if (fstatat(folder, *name, &status, 0) < 0)
            continue;
        Entry entry = {*name, status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000,
                       (guint64)status.st_blocks * 512};
        g_array_append_val(entries, entry);
        total += entry.size;
    }
    g_array_sort(entries, compare_use);
    guint64 goal = total > limit ? limit - limit / 8 : total;
    for (guint i = 0; i < entries->len && total > goal; i++) {
        const Entry *entry = &g_array_index(entries, Entry, i);
        if (unlinkat(folder, entry->name, 0) == 0)
            total -= entry->size;
    }
    return total;
}

typedef struct {
    HttpBody body;
    HttpBody *source;
    gint64 count;
    Scratch *copy; /* NULL once it is kept or given up */
    char *folder, *path;
    guint64 limit;
} StoringBody;

static void keep(StoringBody *self)
{
    g_autofree char *entries_folder = g_path_get_dirname(self->path);
    g_autofree char *usage_path = g_build_filename(self->folder, USAGE_FILE, NULL);
    auto_fd usage = file_lock(usage_path, TRUE, NULL);
    if (usage < 0 || !scratch_finish(self->copy, NULL) || !folder_make(entries_folder, NULL) ||
        !scratch_keep(self->copy, self->path))
        return;
    guint64 total;
    if (pread(usage, &total, sizeof total, 0) != sizeof total ||
        (total += path_disk_usage(self->path)) > self->limit)
        total = trim(entries_folder, self->limit);
    if (pwrite(usage, &total, sizeof total, 0) != sizeof total)
        unlink(usage_path);
}

static gssize read_storing(HttpBody *body, void *buffer, gsize size, GError **error)
{
    StoringBody *self = (StoringBody *)body;
    gssize count = self->source->read(self->source, buffer, size, error);
    if (!self->copy)
        return count;
    if (count > 0) {
        scratch_write(self->copy, buffer, count);
        self->count += count;
    }
    gboolean fits = count >= 0 && (guint64)self->count <= self->limit / 2;
    gboolean is_whole = count == 0 || self->count == body->length;
    if (fits && is_whole)
        keep(self);
    if (!fits || is_whole)
        g_clear_pointer(&self->copy, scratch_free);
    return count;
}

static void free_storing(HttpBody *body)
{
    StoringBody *self = (StoringBody *)body;
    g_clear_pointer(&self->copy, scratch_free);
    http_body_free(self->source);
    g_free(self->folder);
    g_free(self->path);
    g_free(self);
}

HttpBody *cache_store(HttpBody *content, const char *folder, const char *path, const json_t *facts,
                      guint64 limit)
{
    static gint has_swept;
    if (g_atomic_int_compare_and_exchange(&has_swept, FALSE, TRUE))
        scratch_sweep(folder);
    guint64 size = MAX(content->length, 1);
    Scratch *copy = size <= limit / 2 && path_free_space(folder) > size + RESERVED_SPACE
                        ? scratch_new(folder, TRUE, NULL)
                        : NULL;
    if (!copy)
        return content;
    json_auto_t *line = json_deep_copy(facts);
    json_object_set_new(line, "format", json_integer(ENTRY_FORMAT));
    g_autofree char *text = json_dumps(line, JSON_COMPACT);
    scratch_print(copy, "%s\n", text);
    StoringBody self = {.body = {read_storing, free_storing, content->length},
                        .source = content,
                        .copy = copy,
                        .folder = g_strdup(folder),
                        .path = g_strdup(path),
                        .limit = limit};
    return g_memdup2(&self, sizeof self);
}

typedef struct {
    HttpBody body;
    HttpBody *source;
    gint64 count;
    char *expected;
    gnutls_digest_algorithm_t algorithm;
    gnutls_hash_hd_t state; /* NULL if the algorithm is unknown */
    gboolean is_verified;
    void (*on_mismatch)(void *data);
    void *data;
} VerifyingBody;

static gboolean digest_matches(VerifyingBody *self)
{
    if (!self->state)
        return FALSE;
    guint8 digest[MAX_DIGEST_SIZE];
    gnutls_hash_output(self->state, digest);
    gsize size = gnutls_hash_get_len(self->algorithm);
    const char *separator = self->expected + strcspn(self->expected, "-:");
    if (*separator == '-') {
        g_autofree char *base64 = g_base64_encode(digest, size);
        return g_str_equal(base64, separator + 1);
    }
    g_autoptr(GString) hex = g_string_new(":");
    for (gsize i = 0; i < size; i++)
        g_string_append_printf(hex, "%02x", digest[i]);
    return g_ascii_strcasecmp(hex->str, separator) == 0;
}

static gssize read_verifying(HttpBody *body, void *buffer, gsize size, GError **error)
{
    VerifyingBody *self = (VerifyingBody *)body;
    gssize count = self->source->read(self->source, buffer, size, error);
    if (count < 0 || self->is_verified)
        return count;
    if (self->state)
        gnutls_hash(self->state, buffer, count);
    self->count += count;
    if ((count && self->count != body->length) || (self->is_verified = digest_matches(self)))
        return count;
    self->on_mismatch(self->data);
    error_set(error, VMCTL_ERROR_INVALID, "a download does not have the registry's hash");
    return -1;
}

static void free_verifying(HttpBody *body)
{
    VerifyingBody *self = (VerifyingBody *)body;
    if (self->state)
        gnutls_hash_deinit(self->state, NULL);
    http_body_free(self->source);
    g_free(self->expected);
    g_free(self->data);
    g_free(self);
}

HttpBody *body_verify(HttpBody *content, const char *hash, void (*on_mismatch)(void *data),
                      void *data)
{
    g_autofree char *algorithm = g_strndup(hash, strcspn(hash, "-:"));
    /* A body that is declared empty would be complete before it was checked. */
    VerifyingBody self = {.body = {read_verifying, free_verifying, content->length ?: -1},
                          .source = content,
                          .expected = g_strdup(hash),
                          .algorithm = gnutls_digest_get_id(algorithm),
                          .on_mismatch = on_mismatch,
                          .data = data};
    if (gnutls_hash_init(&self.state, self.algorithm) < 0)
        self.state = NULL;
    return g_memdup2(&self, sizeof self);
}
