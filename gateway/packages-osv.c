#include "gateway/packages-osv.h"

#include "common/files.h"
#include "common/text.h"
#include "gateway/packages-malware.h"

#include <archive.h>
#include <archive_entry.h>

#define MALWARE_PREFIX "MAL-"
#define MAX_RECORD_SIZE ((gsize)64 << 20)

typedef struct archive Archive;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_read_free)

/* One package in one record. */
typedef struct {
    GPtrArray *lines;
    Ecosystem ecosystem;
    const char *name, *advisory;
} Affected;

void osv_records_init(OsvRecords *records)
{
    *records = (OsvRecords){g_ptr_array_new_with_free_func(g_free),
                            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), 0, 0};
}

void osv_records_clear(OsvRecords *records)
{
    g_ptr_array_unref(records->lines);
    g_hash_table_unref(records->advisories);
}

gboolean osv_is_malware_id(const char *id)
{
    return package_version_is_valid(id) && g_str_has_prefix(id, MALWARE_PREFIX);
}

/* A bound that is no version is taken as none, which errs toward refusing. */
static void add_line(const Affected *affected, const char *first, const char *limit,
                     gboolean includes_limit)
{
    g_ptr_array_add(affected->lines,
                    malware_line_new(affected->ecosystem, affected->name, affected->advisory,
                                     package_version_is_valid(first) ? first : NULL,
                                     package_version_is_valid(limit) ? limit : NULL,
                                     includes_limit));
}

/* Events need not be in order, so each start is paired with the nearest end after it. */
static void add_range(const Affected *affected, const json_t *events)
{
    gsize i, j;
    json_t *start, *end;
    json_array_foreach (events, i, start) {
        const char *first = json_member_string(start, "introduced");
        if (!first)
            continue;
        if (g_str_equal(first, "0"))
            first = NULL;
        const char *limit = NULL;
        gboolean includes_limit = FALSE;
        json_array_foreach (events, j, end) {
            const char *last = json_member_string(end, "last_affected");
            const char *bound = last ?: json_member_string(end, "fixed");
            int order =
                bound && first ? package_version_compare(affected->ecosystem, bound, first) : 1;
            if (bound && (order > 0 || (order == 0 && last)) &&
                (!limit || package_version_compare(affected->ecosystem, bound, limit) < 0)) {
                limit = bound;
                includes_limit = last != NULL;
            }
        }
        add_line(affected, first, limit, includes_limit);
    }
}

static void add_affected(OsvRecords *records, const char *advisory, const json_t *entry)
{
    const json_t *package = json_object_get(entry, "package");
    Affected affected = {.lines = records->lines, .advisory = advisory};
    if (!ecosystem_parse(json_member_string(package, "ecosystem"), &affected.ecosystem))
        return;
    g_autofree char *name =
        package_name_canonical(affected.ecosystem, json_member_string(package, "name"));
    if (!(affected.name = name))
        return;

    const json_t *versions = json_object_get(entry, "versions");
    const json_t *ranges = json_object_get(entry, "ranges");
    gsize i;
    json_t *each;
    json_array_foreach (versions, i, each) {
        if (package_version_is_valid(json_string_value(each)))
            add_line(&affected, json_string_value(each), json_string_value(each), TRUE);
    }
    json_array_foreach (ranges, i, each) {
        if (g_strcmp0(json_member_string(each, "type"), "GIT") != 0)
            add_range(&affected, json_object_get(each, "events"));
    }
    if (!json_array_size(versions) && !json_array_size(ranges))
        add_line(&affected, NULL, NULL, FALSE);
}

static void add_record(OsvRecords *records, const json_t *record)
{
    const char *id = json_member_string(record, "id");
    if (!osv_is_malware_id(id) || !g_hash_table_add(records->advisories, g_strdup(id)))
        return;
    records->newest =
        MAX(records->newest, package_parse_time(json_member_string(record, "modified")));
    if (json_member_string(record, "withdrawn"))
        return;
    gsize i;
    json_t *entry;
    json_array_foreach (json_object_get(record, "affected"), i, entry)
        add_affected(records, id, entry);
}

static gboolean add_text(OsvRecords *records, const char *name, const char *text, GError **error)
{
    records->record_count += strstr(text, "\"id\"") != NULL;
    if (!strstr(text, "\"" MALWARE_PREFIX))
        return TRUE;
    json_error_t failure;
    json_auto_t *content = json_loads(text_skip_byte_order_mark(text), JSON_ALLOW_NUL, &failure);
    if (!content)
        return error_set(error, VMCTL_ERROR_INVALID, "%s is not JSON (%s); mend or remove it", name,
                         failure.text);
    add_record(records, content);
    for (gsize i = 0; i < json_array_size(content); i++)
        add_record(records, json_array_get(content, i));
    return TRUE;
}

static gboolean is_json_name(const char *name)
{
    const char *dot = name ? strrchr(name, '.') : NULL;
    return dot && g_ascii_strcasecmp(dot, ".json") == 0;
}

static gboolean read_entry(Archive *archive, GString *text)
{
    char chunk[16 << 10];
    la_ssize_t count;
    g_string_truncate(text, 0);
    while ((count = archive_read_data(archive, chunk, sizeof chunk)) > 0 &&
           text->len < MAX_RECORD_SIZE)
        g_string_append_len(text, chunk, count);
    return count == 0;
}

static gboolean read_archive(OsvRecords *records, const char *path, GError **error)
{
    g_autoptr(Archive) archive = archive_read_new();
    archive_read_support_format_zip(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_filter_gzip(archive);
    g_autoptr(GString) text = g_string_new(NULL);
    struct archive_entry *entry;
    int code = archive_read_open_filename(archive, path, 64 << 10);
    while (code == ARCHIVE_OK && (code = archive_read_next_header(archive, &entry)) == ARCHIVE_OK) {
        const char *name = archive_entry_pathname(entry);
        if (!is_json_name(name))
            continue;
        if (!read_entry(archive, text))
            code = ARCHIVE_FATAL;
        else if (!add_text(records, name, text->str, error))
            return FALSE;
    }
    return code == ARCHIVE_EOF ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "it is no readable archive (%s); name a zip file or a folder of OSV records",
                     archive_error_string(archive) ?: "a record is too large");
}

static gboolean read_record_file(OsvRecords *records, const char *path, GError **error)
{
    g_autofree char *text = file_read(path, MAX_RECORD_SIZE, NULL, error);
    return text && add_text(records, path, text, error);
}

gboolean osv_records_read(OsvRecords *records, const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return is_json_name(path) ? read_record_file(records, path, error)
                                  : read_archive(records, path, error);
    g_auto(GStrv) names = folder_list(path);
    for (char **name = names; *name; name++) {
        g_autofree char *child = g_build_filename(path, *name, NULL);
        gboolean is_folder =
            g_file_test(child, G_FILE_TEST_IS_DIR) && !g_file_test(child, G_FILE_TEST_IS_SYMLINK);
        if (**name != '.' && (is_folder || is_json_name(*name)) &&
            !osv_records_read(records, child, error))
            return FALSE;
    }
    return TRUE;
}
