#include "gateway/packages-feed.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/text.h"

#include <sys/stat.h>

#define MAX_FAILURE_SIZE 65536

static const char *const osv_feeds[] = {
    "https://storage.googleapis.com/osv-vulnerabilities/npm/all.zip",
    "https://storage.googleapis.com/osv-vulnerabilities/PyPI/all.zip", NULL};

GStrv feed_list(const char *setting)
{
    g_autoptr(GStrvBuilder) feeds = g_strv_builder_new();
    g_auto(GStrv) entries = g_strsplit(setting, ";", -1);
    for (char **entry = entries; *entry; entry++) {
        const char *feed = g_strstrip(*entry);
        g_autofree char *path = NULL;
        if (g_str_has_prefix(feed, "file:"))
            path = g_filename_from_uri(feed, NULL, NULL);
        else if (g_str_has_prefix(feed, "~/"))
            path = g_build_filename(g_get_home_dir(), feed + 1, NULL);
        if (g_ascii_strcasecmp(feed, "osv") == 0)
            g_strv_builder_addv(feeds, (const char **)osv_feeds);
        else if (*feed && g_ascii_strcasecmp(feed, "none") != 0)
            g_strv_builder_add(feeds, path ?: feed);
    }
    return g_strv_builder_end(feeds);
}

gboolean feed_check_setting(const char *text, GError **error)
{
    g_auto(GStrv) feeds = feed_list(text);
    for (char **feed = feeds; *feed; feed++) {
        if (**feed != '/' && !g_str_has_prefix(*feed, "https://") &&
            !g_str_has_prefix(*feed, "http://"))
            return error_set(error, VMCTL_ERROR_INVALID,
                             "'%s' is no feed; give osv, none, a URL or an absolute path", *feed);
    }
    return TRUE;
}

char *feed_path_in_cache(const char *feed, const char *file)
{
    g_autofree char *name = text_short_hash(feed, 16);
    return g_build_filename("feeds", name, file, NULL);
}

char *feed_path(const char *feed, const char *file)
{
    g_autofree char *relative = feed_path_in_cache(feed, file);
    return paths_cache("packages", relative, NULL);
}

json_t *feed_describe(const char *feed)
{
    g_autoptr(GUri) uri = g_uri_parse(feed, G_URI_FLAGS_ENCODED, NULL);
    g_autofree char *shown =
        uri ? g_uri_to_string_partial(uri, G_URI_HIDE_USERINFO | G_URI_HIDE_QUERY)
            : g_utf8_make_valid(feed, -1);
    json_t *state = json_pack("{ss}", "feed", shown);

    g_autofree char *index_path = feed_path(feed, FEED_INDEX);
    g_autoptr(MalwareIndex) index = malware_index_open(index_path, NULL);
    for (const char *const *key = (const char *[]){"updated", "entries", NULL}; index && *key;
         key++)
        json_object_set(state, *key, json_object_get(malware_index_header(index), *key));

    g_autofree char *failure_path = feed_path(feed, FEED_FAILURE);
    g_autofree char *failure = file_read(failure_path, MAX_FAILURE_SIZE, NULL, NULL);
    struct stat status;
    if (failure && stat(failure_path, &status) == 0) {
        g_autofree char *valid = g_utf8_make_valid(failure, -1);
        json_object_set_new(state, "failure", json_string(valid));
        json_object_set_new(state, "failed", json_integer(status.st_mtime));
    }
    return state;
}

GStrv feed_environment(const char *feed)
{
    return g_environ_setenv(g_get_environ(), FEED_VARIABLE, feed, TRUE);
}
