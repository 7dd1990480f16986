#include "common/files.h"
#include "core/packages-project.h"
#include "gateway/packages-malware.h"
#include "gateway/packages-npm.h"
#include "gateway/packages-osv.h"
#include "gateway/packages-pypi.h"

static char *folder;

static char *write_file(const char *name, const char *content)
{
    char *path = g_build_filename(folder, name, NULL);
    g_assert_true(g_file_set_contents(path, content, -1, NULL));
    return path;
}

static void assert_ascending(Ecosystem ecosystem, const char *list)
{
    g_auto(GStrv) versions = g_strsplit(list, " ", -1);
    for (int i = 0; versions[i]; i++) {
        for (int j = 0; versions[j]; j++) {
            int order = package_version_compare(ecosystem, versions[i], versions[j]);
            if (CLAMP(order, -1, 1) != CLAMP(i - j, -1, 1))
                g_test_fail_printf("%s against %s gives %d", versions[i], versions[j], order);
        }
    }
}

static void test_versions(void)
{
    assert_ascending(ECOSYSTEM_NPM, "0.9.0 1.0.0-2 1.0.0-alpha 1.0.0-alpha.1 1.0.0-alpha.beta "
                                    "1.0.0-beta.2 1.0.0-beta.11 1.0.0-rc.1 1.0.0 1.2.0 1.10.0");
    assert_ascending(ECOSYSTEM_PYPI, "1.0.dev4 1.0a1 1.0a2.dev1 1.0a12 1.0b2 1.0b2.post3.dev4 "
                                     "1.0b2.post3 1.0rc1 1.0 1.0.post0.dev1 1.0.post0 1.0-2 1.0.15 "
                                     "1.1.dev1 2024.1 1!0.1");
    g_assert_cmpint(package_version_compare(ECOSYSTEM_NPM, "1.0.0+a", "1.0.0"), ==, 0);
    g_assert_cmpint(package_version_compare(ECOSYSTEM_PYPI, "v1.0.0-RC.1+cpu", "1c1"), ==, 0);
}

static void test_approvals(void)
{
    static const struct {
        const char *text, *name;
        Ecosystem ecosystem;
        const char *covered; /* a version, "all", or NULL */
    } cases[] = {
        {"@a/b@1.0.0", "@a/b", ECOSYSTEM_NPM, "1.0.0"},
        {"@a/*", "@a/b", ECOSYSTEM_NPM, "all"},
        {"@a", "@ab/c", ECOSYSTEM_NPM, NULL},
        {"A_b==2", "a-b", ECOSYSTEM_PYPI, "2"},
        {"a==2", "a", ECOSYSTEM_NPM, NULL},
        {"npm:a", "a", ECOSYSTEM_PYPI, NULL},
        {"https://r.test/x", "a", ECOSYSTEM_NPM, "all"},
        {"https://r.test", "a", ECOSYSTEM_NPM, NULL},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *approval = package_approval_canonical(cases[i].text, NULL);
        const char *version;
        gboolean covers = package_approval_covers(approval, "https://r.test/x/", cases[i].ecosystem,
                                                  cases[i].name, &version);
        g_assert_cmpstr(covers ? version ?: "all" : NULL, ==, cases[i].covered);
    }
    for (const char *const *text =
             (const char *[]){"", "@", "a@", "a@latest", "a b", "*", "npm:", NULL};
         *text; text++)
        g_assert_false(package_check_approval(*text, NULL));
}

static void test_routes(void)
{
    static const struct {
        const char *url;
        RouteKind kind;
        const char *sources;
    } cases[] = {
        {"npm.test/@a%2fb", ROUTE_METADATA, "@a/b"},
        {"npm.test/%40a/b?write=true", ROUTE_METADATA, "@a/b"},
        {"npm.test/@a/b/next", ROUTE_VERSION, "@a/b@next"},
        {"npm.test/a/-/a-1.0.0-x.tgz", ROUTE_FILE, "a@1.0.0-x"},
        {"npm.test/@a%2Fb/-/b-1.0.0.tgz", ROUTE_FILE, "@a/b@1.0.0"},
        {"npm.test/download/@a/b/1.0.0/0123abc", ROUTE_FILE, "@a/b"},
        {"npm.test/-/npm/v1/attestations/@a%2fb@1.0.0", ROUTE_PLAIN, ""},
        {"npm.test/-/whoami", ROUTE_OTHER, ""},
        {"npm.test/a/../b", ROUTE_OTHER, ""},
        {"npm.test/a%252f", ROUTE_OTHER, ""},
        {"npm.test/a%00", ROUTE_OTHER, ""},
        {"npm.test/-/", ROUTE_METADATA, "-"},
        {"all.test/npm/@a/b/-/@a/b-2.0.0.tgz", ROUTE_FILE, "@a/b@2.0.0"},
        {"all.test/projects/7/@a/b/-/@a/b-2.0.0.tgz", ROUTE_FILE, "@a/b@2.0.0"},
        {"all.test/simple/A.b/", ROUTE_METADATA, "a-b"},
        {"all.test/simple/", ROUTE_OTHER, ""},
        {"all.test/f/a_b-1.0%2Bcpu-2-py3-none-any.whl", ROUTE_FILE, "a-b@1.0+cpu"},
        {"all.test/debian/pool/a-1.0.tar.gz", ROUTE_PLAIN, ""},
        {"all.test/debian/pool/%2e%2e/../npm/a", ROUTE_OTHER, ""},
        {"files.test/x/py-3to2-1.1.tar.gz", ROUTE_FILE, "py@3to2-1.1 py-3to2@1.1"},
        {"files.test/x/a-1-py3-none-any.whl.metadata", ROUTE_FILE_METADATA, "a@1"},
        {"files.test/a", ROUTE_OTHER, ""},
    };
    static const char *const places[][3] = {{"npm", "npm.test", "/"},
                                            {"npm", "all.test", "/npm/"},
                                            {"pypi", "all.test", "/simple/"},
                                            {"apt", "all.test", "/debian/"},
                                            {"pypi-files", "files.test", "/"}};
    json_auto_t *registries = json_array();
    for (gsize i = 0; i < G_N_ELEMENTS(places); i++)
        json_array_append_new(registries, json_pack("{ss ss si ss++}", "kind", places[i][0], "host",
                                                    places[i][1], "port", 443, "url", "https://",
                                                    places[i][1], places[i][2]));
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *url = g_strconcat("https://", cases[i].url, NULL);
        g_autoptr(HttpRequest) request = http_request_new("GET", url, NULL);
        g_autoptr(Route) route = route_new(registries, request);
        g_autoptr(GString) sources = g_string_new(NULL);
        for (guint j = 0; j < route->sources->len; j++) {
            const Source *source = &g_array_index(route->sources, Source, j);
            g_string_append_printf(sources, "%s%s%s%s", j ? " " : "", source->name,
                                   source->version ? "@" : "", source->version ?: "");
        }
        if (route->kind != cases[i].kind || !g_str_equal(sources->str, cases[i].sources))
            g_test_fail_printf("%s is %d of '%s'", url, route->kind, sources->str);
    }
}

static Scratch *scratch_of(const char *text, gsize length)
{
    Scratch *scratch = scratch_new(folder, FALSE, NULL);
    scratch_write(scratch, text, length);
    g_assert_true(scratch_finish(scratch, NULL));
    return scratch;
}

static json_t *parse_output(Scratch *output)
{
    g_assert_true(scratch_finish(output, NULL));
    g_autofree char *text = g_malloc(scratch_size(output));
    json_t *value = json_loadb(text, scratch_read(output, 0, text, scratch_size(output)), 0, NULL);
    g_assert_nonnull(value);
    return value;
}

static Judge *judge_of(const Source *source)
{
    static json_t *rules;
    if (!rules)
        rules = json_pack("{si}", "min_age", 86400);
    return judge_new(rules, folder, source, &(Denial *){NULL});
}

/* The document is read in pieces of 64 KiB, and any token may lie across two. */
static void test_packument_at_every_offset(void)
{
    static const char tail[] =
        "\",\"dist-tags\":{\"latest\":\"2.0.0\"},\"versions\":{\"2.0.0\":{},\"1.0.0\" : "
        "{\"version\":"
        "\"1.0.0\",\"n\":-12.5e1,\"bin\" :{\"a\\\"\":\"\\u00e9\"},\"funding\":17}},\"k\\n\":1234,"
        "\"time\":{\"1.0.0\":\"2020-01-01T00:00:00Z\",\"2.0.0\":\"2999-01-01T00:00:00Z\"}}";
    Source source = {"https://npm.test/", ECOSYSTEM_NPM, "a", NULL};
    g_autoptr(Judge) judge = judge_of(&source);
    for (gsize shift = 0; shift < 2 * sizeof tail; shift++) {
        gboolean abbreviated = shift % 2 == 1;
        g_autofree char *text =
            g_strdup_printf("{\"pad\":\"%*s%s", (int)(65528 - shift / 2), "", tail);
        g_autoptr(Scratch) document = scratch_of(text, strlen(text));
        g_autoptr(Listing) listing = listing_new(&source);
        g_autoptr(Packument) packument = packument_read(document, listing, NULL);
        g_autoptr(Scratch) output = scratch_new(folder, FALSE, NULL);
        packument_filter(packument, judge);
        packument_write(packument, abbreviated, output);

        json_auto_t *expected = json_loads(text, 0, NULL);
        json_t *versions = json_object_get(expected, "versions");
        json_object_del(versions, "2.0.0");
        json_object_del(json_object_get(expected, "time"), "2.0.0");
        json_string_set(json_object_get(json_object_get(expected, "dist-tags"), "latest"), "1.0.0");
        if (abbreviated) {
            json_object_del(expected, "pad");
            json_object_del(expected, "k\n");
            json_object_del(json_object_get(versions, "1.0.0"), "n");
        }
        json_auto_t *written = parse_output(output);
        g_assert_true(json_equal(written, expected));

        g_autoptr(Scratch) cut = scratch_of(text, strlen(text) - 1 - shift / 2);
        g_autoptr(Listing) unused = listing_new(&source);
        g_assert_null(packument_read(cut, unused, NULL));
    }
}

static void test_long_html_page(void)
{
    const guint count = 2000;
    g_autoptr(GString) html = g_string_new("<html><a href=/>up</a>");
    for (guint i = 0; i < count; i++)
        g_string_append_printf(html,
                               "<A data-requires-python='>=3' HREF=\"../f/a-%u.zip?x&amp;y#md5=0\" "
                               "data-yanked data-upload-time=%s-01-01T00:00:00Z >a</A>\r\n",
                               i, i % 2 ? "2999" : "2020");
    Source source = {"https://py.test/", ECOSYSTEM_PYPI, "a", NULL};
    g_autoptr(Judge) judge = judge_of(&source);
    g_autoptr(Scratch) document = scratch_of(html->str, html->len);
    g_autoptr(Scratch) output = scratch_new(folder, FALSE, NULL);
    g_autoptr(Listing) listing = listing_new(&source);
    PypiPage page = {document, TRUE, "https://py.test/a/"};
    g_assert_true(pypi_page_filter(&page, listing, judge, output, FALSE, NULL));
    g_assert_cmpuint(listing->releases->len, ==, count);
    json_auto_t *written = parse_output(output);
    const json_t *files = json_object_get(written, "files");
    g_assert_cmpuint(json_array_size(files), ==, count / 2);
    const json_t *file = json_array_get(files, 1);
    g_assert_cmpstr(json_member_string(file, "url"), ==, "https://py.test/f/a-2.zip?x&y");
    g_assert_cmpstr(json_member_string(file, "requires-python"), ==, ">=3");
    g_assert_true(json_member_bool(file, "yanked"));
    g_assert_nonnull(listing_find(listing, "py.test", "/f/a-7.zip"));
    g_assert_null(listing_find(listing, "other.test", "/f/a-7.zip"));
}

static gboolean is_malware(const MalwareIndex *index, const char *name, const char *version)
{
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    malware_index_find(index, ECOSYSTEM_NPM, name, lines);
    g_autofree char *advisory = malware_match(lines, ECOSYSTEM_NPM, version, NULL);
    return advisory != NULL;
}

static void test_malware_index(void)
{
    g_autofree char *record = write_file(
        "record.json",
        "{\"id\":\"MAL-1\",\"affected\":[{\"package\":{\"ecosystem\":\"npm\",\"name\":\"ranged\"},"
        "\"versions\":[\"0.5.0\"],\"ranges\":[{\"type\":\"SEMVER\",\"events\":[{\"introduced\":"
        "\"3.0.0\"},{\"last_affected\":\"3.1.0\"},{\"fixed\":\"2.0.0\"},{\"introduced\":\"1.0.0\"}]"
        "}]}]}");
    g_auto(OsvRecords) records;
    osv_records_init(&records);
    g_assert_true(osv_records_read(&records, record, NULL));
    for (int i = 0; i < 300000; i++) {
        g_autofree char *name = g_strdup_printf("p%d", i * 2);
        g_ptr_array_add(records.lines,
                        malware_line_new(ECOSYSTEM_NPM, name, "MAL-2", NULL, NULL, FALSE));
    }
    g_autofree char *path = g_build_filename(folder, "index", NULL);
    g_assert_true(malware_index_write(path, records.lines, 0, NULL));
    g_autoptr(MalwareIndex) index = malware_index_open(path, NULL);
    for (int i = 0; i < 600000; i += 61) {
        g_autofree char *name = g_strdup_printf("p%d", i);
        g_assert_cmpint(is_malware(index, name, "1.0.0"), ==, i % 2 == 0);
    }
    g_assert_false(is_malware(index, "a", "1.0.0") || is_malware(index, "z", "1.0.0"));
    for (const char *const *each = (const char *[]){"0.5.0", "1.0.0", "1.9.9", "3.1.0", NULL};
         *each; each++)
        g_assert_true(is_malware(index, "ranged", *each));
    for (const char *const *each = (const char *[]){"0.9.0", "2.0.0", "3.1.1", NULL}; *each; each++)
        g_assert_false(is_malware(index, "ranged", *each));
}

static void test_lockfiles(void)
{
    static const char *const cases[][3] = {
        {"package-lock.json",
         "{\"packages\":{\"\":{\"version\":\"9.0.0\"},\"node_modules/own\":{\"link\":true},"
         "\"node_modules/a/node_modules/x\":{\"name\":\"@s/b\",\"version\":\"1.0.0\"}}}",
         "@s/b@1.0.0 "},
        {"npm-shrinkwrap.json",
         "{\"dependencies\":{\"a\":{\"version\":\"1.0.0\",\"dependencies\":{\"x\":{\"version\":"
         "\"npm:b@2.0.0\"}}}}}",
         "a@1.0.0 b@2.0.0 "},
        {"pnpm-lock.yaml",
         "packages:\n\n  '@s/b@1.0.0':\n    resolution: {}\n  a@2.0.0-rc.1(c@1.0.0):\n  "
         "/d/3.0.0_e@1:\n",
         "@s/b@1.0.0 a@2.0.0-rc.1 d@3.0.0 "},
        {"yarn.lock",
         "\"@s/b@^1.0.0\", \"@s/b@^1\":\r\n  version \"1.0.1\"\r\n\r\n\"x@npm:a@^2\":\n  version "
         "\"2.0.0\"\n\"c@npm:^3.0.0\":\n  version: 3.0.0\n\"own@workspace:.\":\n  version: "
         "0.0.0-l\n",
         "@s/b@1.0.1 a@2.0.0 c@3.0.0 "},
        {"uv.lock",
         "name = \"own\"\nversion = \"1\"\nsource = { editable = \".\" }\n\n[[package]]\n"
         "name = \"A_b\"\nversion = \"2.0\"\nsource = { registry = \"x\" }\n",
         "a-b@2.0 "},
        {"Dev.TXT",
         "\xef\xbb\xbf"
         "a[x]==1.0 \\\r\n  --hash=x\r\n# b==1\nc>=1\nd == 2.*\ne==3;x\n",
         "a@1.0 e@3 "},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = write_file(cases[i][0], cases[i][1]);
        json_auto_t *entries = lockfiles_read((const char *[]){path, NULL}, folder, NULL);
        g_autoptr(GString) found = g_string_new(NULL);
        gsize j;
        json_t *entry;
        json_array_foreach (entries, j, entry)
            g_string_append_printf(found, "%s@%s ", json_member_string(entry, "name"),
                                   json_member_string(entry, "version"));
        g_assert_cmpstr(found->str, ==, cases[i][2]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    folder = g_dir_make_tmp("vmctl-packages-XXXXXX", NULL);
    g_test_add_func("/packages/versions", test_versions);
    g_test_add_func("/packages/approvals", test_approvals);
    g_test_add_func("/packages/routes", test_routes);
    g_test_add_func("/packages/packument-at-every-offset", test_packument_at_every_offset);
    g_test_add_func("/packages/long-html-page", test_long_html_page);
    g_test_add_func("/packages/malware-index", test_malware_index);
    g_test_add_func("/packages/lockfiles", test_lockfiles);
    int status = g_test_run();
    folder_remove_tree(folder, NULL);
    g_free(folder);
    return status;
}
