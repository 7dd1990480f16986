/* vmctl-feed: brings the index of one malware feed up to date.
 *
 * OSV's archive for npm is hundreds of megabytes. Beside it lies a list of the records by their
 * last change, newest first, so an update usually reads the top of that and fetches a few. */
#include "common/files.h"
#include "common/process.h"
#include "gateway/packages-feed.h"
#include "gateway/packages-osv.h"

#include <locale.h>
#include <sys/resource.h>
#include <unistd.h>

#define WHOLE_FEED "all.zip"
#define CHANGES_LIST "modified_id.csv"
#define CHANGES_BYTES 400000
#define BACKGROUND_NICENESS 10
#define MAX_CHANGES 2000
/* A record may be exported some time after the change that it is dated by. */
#define OVERLAP_SECONDS ((gint64)6 * 3600)
#define MAX_DOWNLOAD_BYTES "4294967296"

static void add_download(GString *requests, const char *base, const char *name, const char *output)
{
    g_autofree char *quoted = g_strescape(base, NULL);
    g_string_append_printf(requests, "url = \"%s%s\"\noutput = \"%s\"\n", quoted, name, output);
}

/* Into the working folder. The requests go in a file, as any user can read a program's arguments.
 */
static gboolean download(const GString *requests, GError **error)
{
    g_autofree char *curl = program_find_host("curl", "curl", error);
    const char *argv[] = {curl,
                          "--disable",
                          "-fsSLg",
                          "--fail-early",
                          "--parallel",
                          "--parallel-max",
                          "8",
                          "--create-dirs",
                          "--proto",
                          "=http,https",
                          "--connect-timeout",
                          "30",
                          "--speed-time",
                          "60",
                          "--max-filesize",
                          MAX_DOWNLOAD_BYTES,
                          "--config",
                          "requests",
                          NULL};
    return curl && file_replace_volatile("requests", requests->str, requests->len, error) &&
           process_run(argv, NULL, NULL, error);
}

/* FALSE if the top of the list does not reach back to @since. */
static gboolean request_changes(const char *base, gint64 since, GString *requests)
{
    g_autoptr(GString) request = g_string_new("range = 0-" G_STRINGIFY(CHANGES_BYTES) "\n");
    add_download(request, base, CHANGES_LIST, CHANGES_LIST);
    gsize length;
    g_autofree char *list =
        download(request, NULL) ? file_read(CHANGES_LIST, (gsize)64 << 20, &length, NULL) : NULL;
    if (!list)
        return FALSE;
    g_auto(GStrv) lines = g_strsplit(list, "\n", -1);
    guint count = 0;
    for (char **line = lines; *line && line[1] && count <= MAX_CHANGES; line++) {
        g_auto(GStrv) fields = g_strsplit(g_strchomp(*line), ",", 2);
        gint64 modified = g_strv_length(fields) == 2 ? package_parse_time(fields[0]) : 0;
        if (!modified || modified < since)
            return modified != 0;
        g_autofree char *name = g_strconcat(fields[1], ".json", NULL);
        g_autofree char *output = g_build_filename("records", name, NULL);
        if (osv_is_malware_id(fields[1])) {
            add_download(requests, base, name, output);
            count++;
        }
    }
    return length && length <= CHANGES_BYTES && count <= MAX_CHANGES;
}

/* Any failure here only means that the whole feed is fetched. */
static gboolean read_changes(const char *feed, const char *index_path, OsvRecords *records)
{
    g_autoptr(MalwareIndex) index = malware_index_open(index_path, NULL);
    if (!index || *feed == '/' || !g_str_has_suffix(feed, "/" WHOLE_FEED))
        return FALSE;
    g_autofree char *base = g_strndup(feed, strlen(feed) - strlen(WHOLE_FEED));
    g_autoptr(GString) requests = g_string_new(NULL);
    records->newest = json_member_int(malware_index_header(index), "newest");
    if (!request_changes(base, records->newest - OVERLAP_SECONDS, requests) ||
        (requests->len &&
         !(download(requests, NULL) && osv_records_read(records, "records", NULL))))
        return FALSE;

    g_autoptr(GPtrArray) earlier = g_ptr_array_new_with_free_func(g_free);
    malware_index_find(index, ECOSYSTEM_NPM, NULL, earlier);
    for (guint i = 0; i < earlier->len; i++) {
        g_autofree char *advisory = malware_line_dup_advisory(earlier->pdata[i]);
        if (!g_hash_table_contains(records->advisories, advisory))
            g_ptr_array_add(records->lines, g_steal_pointer(&earlier->pdata[i]));
    }
    return TRUE;
}

static gboolean read_whole(const char *feed, OsvRecords *records, GError **error)
{
    const char *path = feed;
    if (*feed != '/') {
        g_autoptr(GString) request = g_string_new(NULL);
        path = g_str_has_suffix(feed, ".json") ? "feed.json" : "feed";
        add_download(request, feed, "", path);
        if (!download(request, error))
            return FALSE;
    } else if (access(path, R_OK) < 0) {
        return error_errno(error, "cannot read it");
    }
    /* An empty feed must not take the place of a good index. */
    return osv_records_read(records, path, error) &&
           (records->record_count ||
            error_set(error, VMCTL_ERROR_INVALID, "it holds no OSV record; check packages.feed"));
}

static gboolean write_index(const char *feed, GError **error)
{
    g_autofree char *index_path = feed_path(feed, FEED_INDEX);
    g_auto(OsvRecords) records;
    osv_records_init(&records);
    if (!read_changes(feed, index_path, &records)) {
        osv_records_clear(&records);
        osv_records_init(&records);
        if (!read_whole(feed, &records, error))
            return FALSE;
    }
    return malware_index_write(index_path, records.lines, records.newest, error);
}

static gboolean update(const char *feed, gboolean is_background, GError **error)
{
    g_autofree char *folder = feed_path(feed, NULL);
    g_autofree char *lock_path = feed_path(feed, "lock");
    g_autofree char *work = feed_path(feed, "work");
    g_autofree char *failure_path = feed_path(feed, FEED_FAILURE);
    auto_fd lock = folder_make(folder, error) ? file_lock(lock_path, !is_background, error) : -1;
    if (lock < 0 || !folder_remove_tree(work, error) || !folder_make(work, error))
        return FALSE;
    if (chdir(work) < 0)
        return error_errno(error, "cannot enter %s", work);

    gboolean is_done = write_index(feed, error);
    if (is_done)
        unlink(failure_path);
    else
        file_replace_volatile(failure_path, (*error)->message, strlen((*error)->message), NULL);
    folder_remove_tree(work, NULL);
    return is_done;
}

int main(int argc, char **argv)
{
    /* libarchive refuses a name that it cannot put in the locale's encoding. */
    setlocale(LC_CTYPE, "C.UTF-8");
    gboolean is_background = argc > 1 && g_str_equal(argv[1], "--background");
    if (is_background)
        setpriority(PRIO_PROCESS, 0, BACKGROUND_NICENESS);
    const char *feed = g_getenv(FEED_VARIABLE);
    g_autoptr(GError) error = NULL;
    if (!feed)
        error_set(&error, VMCTL_ERROR_INVALID, "this program is run by 'vmctl packages update'");
    else if (update(feed, is_background, &error) || error_is(error, VMCTL_ERROR_BUSY))
        return 0;
    g_printerr("%s\n", error->message);
    return 1;
}
