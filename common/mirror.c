/* `apt-config` and libapt-pkg each cost more than a warm start can spare, so
 * this reads the few things it needs from apt.conf(5) and sources.list(5). */
#include "common/mirror.h"

#include "common/text.h"

#include <string.h>

#define DEFAULT_DEBIAN "http://deb.debian.org/debian"
#define DEFAULT_SECURITY "http://deb.debian.org/debian-security"

typedef struct {
    char *url;
    int score;
} Candidate;

typedef struct {
    Candidate debian;
    Candidate security;
} Choice;

static char *read_text(const char *path)
{
    g_autofree char *bytes = NULL;

    if (!g_file_get_contents(path, &bytes, NULL, NULL))
        return g_strdup("");
    return g_strdelimit(g_utf8_make_valid(bytes, -1), "\r\t", ' ');
}

static GPtrArray *list_sorted(const char *etc, const char *name)
{
    g_autofree char *folder = g_build_filename(etc, name, NULL);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    const char *entry;

    while (dir != NULL && (entry = g_dir_read_name(dir)) != NULL)
        g_ptr_array_add(paths, g_build_filename(folder, entry, NULL));
    g_ptr_array_sort(paths, text_compare);
    return paths;
}

/* Returns the next word, string or mark of apt.conf, or NULL at its end. */
static char *next_token(const char **cursor)
{
    const char *p = *cursor;
    size_t length;

    for (;;) {
        p += strspn(p, " \n");
        if (*p == '#' || g_str_has_prefix(p, "//"))
            p += strcspn(p, "\n");
        else if (g_str_has_prefix(p, "/*")) {
            const char *end = strstr(p + 2, "*/");
            p = end != NULL ? end + 2 : p + strlen(p);
        } else
            break;
    }
    if (*p == '\0')
        return NULL;

    if (*p == '"') {
        length = strcspn(p + 1, "\"\n");
        *cursor = p + 1 + length + (p[1 + length] == '"');
        return g_strndup(p, length + 1);
    }
    length = MAX(strcspn(p, " \n{};\""), 1);
    *cursor = p + length;
    return g_strndup(p, length);
}

static void read_settings(GHashTable *settings, const char *path)
{
    g_autofree char *text = read_text(path);
    g_autoptr(GPtrArray) scopes = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *key = NULL;
    const char *cursor = text;

    for (;;) {
        g_autofree char *token = next_token(&cursor);
        const char *scope = scopes->len > 0 ? scopes->pdata[scopes->len - 1] : "";

        if (token == NULL)
            break;
        if (*token == '{')
            g_ptr_array_add(scopes, g_strconcat(key != NULL ? key : scope, "::", NULL));
        else if (*token == '}' && scopes->len > 0)
            g_ptr_array_set_size(scopes, (int)scopes->len - 1);

        if (strchr("{};", *token) != NULL)
            g_clear_pointer(&key, g_free);
        else if (key != NULL)
            g_hash_table_replace(settings, g_ascii_strdown(key, -1),
                                 g_strdup(token + (*token == '"')));
        else
            key = g_strconcat(scope, token, NULL);
    }
}

static char *settings_folder(GHashTable *settings)
{
    const char *root = g_hash_table_lookup(settings, "dir");
    const char *etc = g_hash_table_lookup(settings, "dir::etc");

    if (etc != NULL && g_path_is_absolute(etc))
        return g_strdup(etc);
    return g_build_filename(root != NULL ? root : "/", etc != NULL ? etc : "etc/apt", NULL);
}

/* Debian's cloud images name a file that lists the mirrors. */
static char *resolve_url(const char *uri)
{
    g_autofree char *url = NULL;

    if (g_str_has_prefix(uri, "mirror+file:")) {
        g_autofree char *text = read_text(strchr(uri, ':') + 1);
        g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

        for (char **line = lines; *line != NULL && url == NULL; line++)
            if (g_str_has_prefix(*line, "http"))
                url = g_strndup(*line, strcspn(*line, " "));
    } else
        url = g_strdup(uri);

    if (url == NULL || !(g_str_has_prefix(url, "http://") || g_str_has_prefix(url, "https://")) ||
        !g_uri_is_valid(url, G_URI_FLAGS_ENCODED, NULL))
        return NULL;
    while (g_str_has_suffix(url, "/"))
        url[strlen(url) - 1] = '\0';
    return g_steal_pointer(&url);
}

/* Other vendors also publish "bookworm main" and "stable main", so a source
 * counts only with a further sign that it is Debian's own archive. */
static void consider(Choice *choice, const char *uri, const char *suite, const char *signed_by)
{
    static const char *const releases[] = {"bullseye",  "bookworm", "trixie", "forky",
                                           "duke",      "sid",      "stable", "unstable",
                                           "oldstable", "testing",  NULL};
    g_autofree char *release = g_strndup(suite, strcspn(suite, "-"));
    const char *pocket = suite + strlen(release);
    gboolean security = g_str_equal(pocket, "-security");
    Candidate *best = security ? &choice->security : &choice->debian;
    g_autofree char *url = resolve_url(uri);
    int score = 0;

    if (url == NULL || !g_strv_contains(releases, release) ||
        !(security || *pocket == '\0' || g_str_equal(pocket, "-updates")))
        return;
    if (signed_by != NULL)
        score = strstr(signed_by, "debian-archive-") != NULL ? 3 : 0;
    else if (*pocket != '\0')
        score = 2;
    else if (strstr(url, "debian") != NULL)
        score = 1;

    if (score > best->score) {
        g_free(best->url);
        *best = (Candidate){g_steal_pointer(&url), score};
    }
}

/* Caller frees the array. */
static char **split_words(const char *text)
{
    g_auto(GStrv) parts = g_strsplit_set(text != NULL ? text : "", " []", -1);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();

    for (char **part = parts; *part != NULL; part++)
        if (**part != '\0')
            g_strv_builder_add(words, *part);
    return g_strv_builder_end(words);
}

static void read_one_line_source(Choice *choice, char *line)
{
    g_auto(GStrv) words = NULL;
    const char *signed_by = NULL;
    char **word;

    line[strcspn(line, "#")] = '\0';
    words = split_words(line);
    if (g_strcmp0(words[0], "deb") != 0)
        return;
    for (word = words + 1; *word != NULL && (*word)[strcspn(*word, "=:")] == '='; word++)
        if (g_str_has_prefix(*word, "signed-by="))
            signed_by = *word;
    if (g_strv_length(word) >= 3 && g_strv_contains((const char *const *)word + 2, "main"))
        consider(choice, word[0], word[1], signed_by);
}

static void finish_stanza(Choice *choice, GHashTable *fields)
{
    g_auto(GStrv) types = split_words(g_hash_table_lookup(fields, "types"));
    g_auto(GStrv) uris = split_words(g_hash_table_lookup(fields, "uris"));
    g_auto(GStrv) suites = split_words(g_hash_table_lookup(fields, "suites"));
    g_auto(GStrv) components = split_words(g_hash_table_lookup(fields, "components"));
    const char *enabled = g_hash_table_lookup(fields, "enabled");

    if ((enabled == NULL || g_ascii_strcasecmp(enabled, "no") != 0) &&
        g_strv_contains((const char *const *)types, "deb") &&
        g_strv_contains((const char *const *)components, "main"))
        for (char **uri = uris; *uri != NULL; uri++)
            for (char **suite = suites; *suite != NULL; suite++)
                consider(choice, *uri, *suite, g_hash_table_lookup(fields, "signed-by"));
    g_hash_table_remove_all(fields);
}

static void read_stanzas(Choice *choice, char **lines)
{
    g_autoptr(GHashTable) fields = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autofree char *name = NULL;

    for (char **line = lines; *line != NULL; line++) {
        char *colon = strchr(g_strchomp(*line), ':');

        if (**line == '\0')
            finish_stanza(choice, fields);
        else if (**line == ' ' && name != NULL && g_hash_table_contains(fields, name))
            g_hash_table_replace(fields, g_strdup(name),
                                 g_strconcat(g_hash_table_lookup(fields, name), *line, NULL));
        else if (**line != '#' && colon != NULL) {
            g_free(name);
            name = g_ascii_strdown(*line, colon - *line);
            g_hash_table_replace(fields, g_strdup(name), g_strdup(g_strchug(colon + 1)));
        }
    }
    finish_stanza(choice, fields);
}

static void read_sources(Choice *choice, const char *path)
{
    g_autofree char *text = read_text(path);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    if (g_str_has_suffix(path, ".sources"))
        read_stanzas(choice, lines);
    else if (g_str_has_suffix(path, ".list"))
        for (char **line = lines; *line != NULL; line++)
            read_one_line_source(choice, *line);
}

static void load_settings(Mirror *mirror)
{
    g_autoptr(GPtrArray) parts = NULL;
    g_autofree char *main_file = NULL;

    mirror->settings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (g_getenv("APT_CONFIG") != NULL)
        read_settings(mirror->settings, g_getenv("APT_CONFIG"));
    mirror->etc = settings_folder(mirror->settings);

    parts = list_sorted(mirror->etc, "apt.conf.d");
    for (guint i = 0; i < parts->len; i++) {
        const char *name = strrchr(parts->pdata[i], '/') + 1;

        if (strpbrk(name, ".~") == NULL || g_str_has_suffix(name, ".conf"))
            read_settings(mirror->settings, parts->pdata[i]);
    }
    main_file = g_build_filename(mirror->etc, "apt.conf", NULL);
    read_settings(mirror->settings, main_file);
}

Mirror *mirror_load(void)
{
    Mirror *mirror = g_new0(Mirror, 1);
    g_autoptr(GPtrArray) sources = NULL;
    Choice choice = {0};

    load_settings(mirror);
    sources = list_sorted(mirror->etc, "sources.list.d");
    g_ptr_array_insert(sources, 0, g_build_filename(mirror->etc, "sources.list", NULL));
    for (guint i = 0; i < sources->len; i++)
        read_sources(&choice, sources->pdata[i]);

    mirror->debian = choice.debian.url;
    mirror->security = choice.security.url;
    if (mirror->debian == NULL) {
        mirror->debian = g_strdup(DEFAULT_DEBIAN);
        if (mirror->security == NULL)
            mirror->security = g_strdup(DEFAULT_SECURITY);
    }
    return mirror;
}

const char *mirror_proxy(const Mirror *mirror, const char *url)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    const char *schemes[] = {"https", "http"};
    const char *proxy = NULL;
    g_autofree char *host = NULL;

    if (uri == NULL || g_uri_get_host(uri) == NULL)
        return NULL;
    host = g_ascii_strdown(g_uri_get_host(uri), -1);

    /* HTTPS falls back on the settings for HTTP, and a host's own comes first. */
    for (int for_host = 1; for_host >= 0; for_host--)
        for (size_t i = g_str_equal(g_uri_get_scheme(uri), "https") ? 0 : 1;
             i < G_N_ELEMENTS(schemes) && proxy == NULL; i++) {
            g_autofree char *key =
                g_strconcat("acquire::", schemes[i], "::proxy", for_host ? "::" : NULL, host, NULL);

            proxy = g_hash_table_lookup(mirror->settings, key);
        }
    if (proxy == NULL || *proxy == '\0')
        return NULL;
    return g_str_equal(proxy, "DIRECT") || g_str_equal(proxy, "false") ? "" : proxy;
}

void mirror_free(Mirror *mirror)
{
    g_free(mirror->debian);
    g_free(mirror->security);
    g_free(mirror->etc);
    g_hash_table_unref(mirror->settings);
    g_free(mirror);
}
