#include "gateway/packages-npm.h"

#include "gateway/packages-json.h"

#define MAX_MEMBERS 1000000

/* What the abbreviated form has of a version; see package-metadata.md in npm/registry. */
static const char *const abbreviated_keys[] = {"name",
                                               "version",
                                               "deprecated",
                                               "dependencies",
                                               "acceptDependencies",
                                               "optionalDependencies",
                                               "devDependencies",
                                               "bundleDependencies",
                                               "bundledDependencies",
                                               "peerDependencies",
                                               "peerDependenciesMeta",
                                               "bin",
                                               "directories",
                                               "dist",
                                               "engines",
                                               "_hasShrinkwrap",
                                               "hasInstallScript",
                                               "funding",
                                               "cpu",
                                               "os",
                                               "libc",
                                               NULL};
static const char *const install_scripts[] = {"preinstall", "install", "postinstall", NULL};

/* A member of an object, by where its colon and value lie in the document. */
typedef struct {
    const char *key;
    goffset after_key, end;
} Member;

/* Goes with the release at the same index of the listing. */
typedef struct {
    goffset start, end;
    guint first_member, member_count; /* in version_members */
    gboolean is_deprecated, has_install_script, says_so, is_hidden;
} Version;

struct Packument {
    Scratch *document;
    Listing *listing;
    GStringChunk *keys;
    GArray *versions;
    GHashTable *indexes; /* of the versions, plus one, by number */
    GArray *version_members, *time_members, *other_members;
    GHashTable *times; /* gint64, by number */
    json_t *tags;
    guint member_count;

    /* Of the version that is being read. */
    Version next;
    char *tarball, *integrity, *shasum;
};

static void add_member(Packument *self, GArray *members, const JsonPlace *place)
{
    const char *key = g_string_chunk_insert_const(self->keys, place->keys[place->depth - 1]);
    Member member = {key, place->after_key, place->end};
    g_array_append_val(members, member);
}

static void read_dist(Packument *self, const char *key, const char *text)
{
    const char *sha512 = strstr(text, "sha512-");
    if (g_str_equal(key, "tarball") && !self->tarball)
        self->tarball = g_strdup(text);
    else if (g_str_equal(key, "integrity") && sha512 && !self->integrity)
        self->integrity = g_strndup(sha512, strcspn(sha512, " ?"));
    else if (g_str_equal(key, "shasum") && *text && !self->shasum)
        self->shasum = g_strconcat("sha1:", text, NULL);
}

static void begin_version(Packument *self)
{
    self->next = (Version){.first_member = self->version_members->len};
    g_clear_pointer(&self->tarball, g_free);
    g_clear_pointer(&self->integrity, g_free);
    g_clear_pointer(&self->shasum, g_free);
}

static gboolean end_version(Packument *self, const JsonPlace *place, GError **error)
{
    Release release = {place->keys[1], self->tarball, self->integrity ?: self->shasum, 0};
    gboolean is_fine = TRUE;
    if (place->is_object && package_version_is_valid(release.version) &&
        !g_hash_table_contains(self->indexes, release.version)) {
        self->next.start = place->start;
        self->next.end = place->end;
        self->next.member_count = self->version_members->len - self->next.first_member;
        g_array_append_val(self->versions, self->next);
        g_hash_table_insert(self->indexes, g_string_chunk_insert_const(self->keys, release.version),
                            GUINT_TO_POINTER(self->versions->len));
        is_fine = listing_add(self->listing, &release, error);
    }
    begin_version(self);
    return is_fine;
}

static gboolean read_in_versions(Packument *self, const JsonPlace *place, GError **error)
{
    const char *key = place->keys[2];
    if (place->depth == 2)
        return end_version(self, place, error);
    if (place->depth == 3 && g_strv_contains(abbreviated_keys, key)) {
        add_member(self, self->version_members, place);
        self->next.is_deprecated |= g_str_equal(key, "deprecated") && place->text && *place->text;
        self->next.says_so |= g_str_equal(key, "hasInstallScript");
    } else if (place->depth == 4 && place->text && g_str_equal(key, "dist")) {
        read_dist(self, place->keys[3], place->text);
    } else if (place->depth == 4 && g_str_equal(key, "scripts")) {
        self->next.has_install_script |= g_strv_contains(install_scripts, place->keys[3]);
    }
    return TRUE;
}

static void read_time(Packument *self, const JsonPlace *place)
{
    gint64 time = package_parse_time(place->text);
    add_member(self, self->time_members, place);
    g_hash_table_insert(self->times, g_string_chunk_insert_const(self->keys, place->keys[1]),
                        g_memdup2(&time, sizeof time));
}

/* A registry that ignores letter case must not let a package pass under another spelling. */
static void read_name(Packument *self, const char *text)
{
    char *name = package_name_canonical(ECOSYSTEM_NPM, text);
    if (name) {
        g_free(self->listing->name);
        self->listing->name = name;
    }
}

static gboolean visit(const JsonPlace *place, void *data, GError **error)
{
    Packument *self = data;
    const char *top = place->keys[0];
    if (place->depth <= 2 && ++self->member_count + self->version_members->len > MAX_MEMBERS)
        return error_set(error, VMCTL_ERROR_INVALID, "it has too many members");
    if (g_str_equal(top, "versions"))
        return read_in_versions(self, place, error);
    if (g_str_equal(top, "time")) {
        if (place->depth == 2)
            read_time(self, place);
    } else if (g_str_equal(top, "dist-tags")) {
        if (place->depth == 2 && package_version_is_valid(place->text))
            json_object_set_new(self->tags, place->keys[1], json_string(place->text));
    } else if (place->depth == 1) {
        add_member(self, self->other_members, place);
        if (g_str_equal(top, "name"))
            read_name(self, place->text);
    }
    return TRUE;
}

static Release *release_at(const Packument *self, guint index)
{
    return &g_array_index(self->listing->releases, Release, index);
}

static Version *version_at(const Packument *self, guint index)
{
    return &g_array_index(self->versions, Version, index);
}

/* -1 if there is none. */
static int index_of(const Packument *self, const char *number)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(self->indexes, number)) - 1;
}

Packument *packument_read(Scratch *document, Listing *listing, GError **error)
{
    g_autoptr(Packument) self = g_new0(Packument, 1);
    self->document = document;
    self->listing = listing;
    self->keys = g_string_chunk_new(1024);
    self->versions = g_array_new(FALSE, FALSE, sizeof(Version));
    self->indexes = g_hash_table_new(g_str_hash, g_str_equal);
    self->version_members = g_array_new(FALSE, FALSE, sizeof(Member));
    self->time_members = g_array_new(FALSE, FALSE, sizeof(Member));
    self->other_members = g_array_new(FALSE, FALSE, sizeof(Member));
    self->times = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    self->tags = json_object();
    if (!json_walk(document, JSON_WALK_DEPTH, visit, self, error))
        return NULL;
    for (guint i = 0; i < self->versions->len; i++) {
        const gint64 *time = g_hash_table_lookup(self->times, release_at(self, i)->version);
        release_at(self, i)->published = time ? *time : 0;
    }
    return g_steal_pointer(&self);
}

void packument_free(Packument *self)
{
    begin_version(self);
    g_string_chunk_free(self->keys);
    g_array_unref(self->versions);
    g_hash_table_unref(self->indexes);
    g_array_unref(self->version_members);
    g_array_unref(self->time_members);
    g_array_unref(self->other_members);
    g_hash_table_unref(self->times);
    json_decref(self->tags);
    g_free(self);
}

/* The range "<=@limit" as npm reads it: a prerelease counts only if it is one of that very
 * release. So a tag falls back neither onto a beta nor onto a later backport. */
static gboolean is_within(const char *number, const char *limit)
{
    gsize release_length = strcspn(number, "-+");
    return package_version_compare(ECOSYSTEM_NPM, number, limit) <= 0 &&
           (number[release_length] != '-' || strncmp(number, limit, release_length + 1) == 0);
}

/* The highest version left up to @limit, which may be NULL; a deprecated one as a last resort. */
static const char *best_version(const Packument *self, const char *limit)
{
    const char *best = NULL;
    gboolean best_is_deprecated = FALSE;
    for (guint i = 0; i < self->versions->len; i++) {
        const Version *version = version_at(self, i);
        const char *number = release_at(self, i)->version;
        if (version->is_hidden || (limit && !is_within(number, limit)))
            continue;
        int order = best_is_deprecated - version->is_deprecated;
        if (!best || (order ?: package_version_compare(ECOSYSTEM_NPM, number, best)) > 0) {
            best = number;
            best_is_deprecated = version->is_deprecated;
        }
    }
    return best;
}

void packument_filter(Packument *self, const Judge *judge)
{
    for (guint i = 0; i < self->versions->len; i++)
        version_at(self, i)->is_hidden = judge_release(judge, release_at(self, i)) != VERDICT_PASS;

    const char *tag;
    json_t *value;
    void *next;
    json_object_foreach_safe (self->tags, next, tag, value) {
        int index = index_of(self, json_string_value(value));
        if (index >= 0 && !version_at(self, index)->is_hidden)
            continue;
        const char *number = best_version(self, json_string_value(value));
        /* Clients count on this one tag. */
        if (!number && g_str_equal(tag, "latest"))
            number = best_version(self, NULL);
        if (number)
            json_string_set(value, number);
        else
            json_object_del(self->tags, tag);
    }
}

static void write_member(const Packument *self, const Member *member, gboolean *is_first,
                         Scratch *output)
{
    json_write_key(output, member->key, is_first);
    scratch_copy(output, self->document, member->after_key, member->end);
}

static void write_abbreviated(const Packument *self, const Version *version, Scratch *output)
{
    scratch_print(output, "{");
    for (guint i = 0; i < version->member_count; i++) {
        const Member *member =
            &g_array_index(self->version_members, Member, version->first_member + i);
        scratch_print(output, "%s\"%s\"", i ? "," : "", member->key);
        scratch_copy(output, self->document, member->after_key, member->end);
    }
    if (version->member_count && version->has_install_script && !version->says_so)
        scratch_print(output, ",\"hasInstallScript\":true");
    scratch_print(output, "}");
}

static void write_versions(const Packument *self, gboolean abbreviated, Scratch *output)
{
    const char *comma = "";
    for (guint i = 0; i < self->versions->len; i++) {
        const Version *version = version_at(self, i);
        if (version->is_hidden)
            continue;
        scratch_print(output, "%s\"%s\":", comma, release_at(self, i)->version);
        comma = ",";
        if (abbreviated)
            write_abbreviated(self, version, output);
        else
            scratch_copy(output, self->document, version->start, version->end);
    }
}

static void write_times(const Packument *self, Scratch *output)
{
    gboolean is_first = TRUE;
    for (guint i = 0; i < self->time_members->len; i++) {
        const Member *member = &g_array_index(self->time_members, Member, i);
        int index = index_of(self, member->key);
        if (index < 0 || !version_at(self, index)->is_hidden)
            write_member(self, member, &is_first, output);
    }
}

void packument_write(const Packument *self, gboolean abbreviated, Scratch *output)
{
    g_autofree char *tags = json_dumps(self->tags, JSON_COMPACT);
    scratch_print(output, "{\"dist-tags\":%s,\"versions\":{", tags);
    write_versions(self, abbreviated, output);
    scratch_print(output, "},\"time\":{");
    write_times(self, output);
    scratch_print(output, "}");
    for (guint i = 0; i < self->other_members->len; i++) {
        const Member *member = &g_array_index(self->other_members, Member, i);
        if (!abbreviated || g_str_equal(member->key, "name"))
            write_member(self, member, &(gboolean){FALSE}, output);
    }
    scratch_print(output, "}");
}

const Release *packument_find(const Packument *self, const char *version_or_tag)
{
    int index = index_of(self, json_member_string(self->tags, version_or_tag) ?: version_or_tag);
    return index < 0 ? NULL : release_at(self, index);
}

void packument_write_version(const Packument *self, const Release *release, Scratch *output)
{
    const Version *version = version_at(self, index_of(self, release->version));
    scratch_copy(output, self->document, version->start, version->end);
}
