/* Registries' metadata and the malware feed. */
#include "tests/fuzz/targets.h"

#include "gateway/packages-malware.h"
#include "gateway/packages-npm.h"
#include "gateway/packages-osv.h"
#include "gateway/packages-pypi.h"

static Scratch *scratch_of(const char *bytes, gsize length)
{
    Scratch *scratch = scratch_new(".", FALSE, NULL);
    scratch_write(scratch, bytes, length);
    g_assert_true(scratch_finish(scratch, NULL));
    return scratch;
}

/* Writes what passes of @document, and returns its releases, or NULL if it is refused. */
static Listing *filter(const Source *source, const Judge *judge, Scratch *document,
                       gboolean variant, Scratch *output)
{
    g_autoptr(Listing) listing = listing_new(source);
    if (source->ecosystem == ECOSYSTEM_NPM) {
        g_autoptr(Packument) packument = packument_read(document, listing, NULL);
        if (!packument)
            return NULL;
        packument_filter(packument, judge);
        packument_write(packument, variant, output);
        packument_find(packument, "latest");
    } else {
        char first = 0;
        scratch_read(document, 0, &first, 1);
        PypiPage page = {document, first != '{', "https://a.test/simple/a/"};
        if (!pypi_page_filter(&page, listing, judge, output, variant, NULL))
            return NULL;
    }
    g_assert_true(scratch_finish(output, NULL));
    return g_steal_pointer(&listing);
}

/* What a filter writes can be read again, and then holds nothing that is too young. */
static gboolean run_filter(Ecosystem ecosystem, const char *bytes, gsize length)
{
    Source source = {"https://a.test/", ecosystem, "a", NULL};
    json_auto_t *rules = fuzz_json("{`min_age`:259200}");
    g_autoptr(Judge) judge = judge_new(rules, ".", &source, NULL);
    g_autoptr(Scratch) document = scratch_of(bytes, length);
    for (int variant = 0; variant < 2; variant++) {
        g_autoptr(Scratch) output = scratch_new(".", FALSE, NULL);
        g_autoptr(Listing) listing = filter(&source, judge, document, variant, output);
        if (!listing)
            return FALSE;
        listing_find(listing, "a.test", "/a/-/a-1.0.0.tgz");
        g_autoptr(Scratch) unread = scratch_new(".", FALSE, NULL);
        g_autoptr(Listing) passed = filter(&source, judge, output, variant, unread);
        g_assert_nonnull(passed);
        for (guint i = 0; i < passed->releases->len; i++)
            g_assert_cmpint(judge_release(judge, &g_array_index(passed->releases, Release, i)), !=,
                            VERDICT_YOUNG);
    }
    return TRUE;
}

static gboolean run_npm(const char *bytes, gsize length)
{
    return run_filter(ECOSYSTEM_NPM, bytes, length);
}

static void seed_npm(GPtrArray *seeds)
{
    fuzz_seed_json(seeds, "{`name`:`a`,`dist-tags`:{`latest`:`2.0.0-b.1`,`x`:`1.0.0`},`versions`:{"
                          "`1.0.0`:{`scripts`:{`install`:`x`},`dependencies`:{`b`:`1`},`dist`:{"
                          "`tarball`:`https://a.test/a/-/a-1.0.0.tgz`,`integrity`:`sha512-YQ==`}},"
                          "`2.0.0-b.1`:{`deprecated`:`\\u00e9`,`dist`:{`shasum`:`00`}}},`time`:{"
                          "`1.0.0`:`2020-01-01T00:00:00Z`,`2.0.0-b.1`:`2999-01-01T00:00:00.0Z`}}");
}

static gboolean run_pypi(const char *bytes, gsize length)
{
    return run_filter(ECOSYSTEM_PYPI, bytes, length);
}

static void seed_pypi(GPtrArray *seeds)
{
    fuzz_seed_json(seeds,
                   "{`meta`:{`api-version`:`1.1`},`versions`:[`1`],`files`:[{`filename`:"
                   "`a-1!1.0rc1.post2.tar.gz`,`url`:`../a-1.tar.gz`,`hashes`:{`sha256`:`00`},"
                   "`yanked`:`why`,`core-metadata`:{`md5`:`00`},`requires-python`:`>3`,"
                   "`upload-time`:`2020-01-01T00:00:00Z`},{`filename`:`a-2-py3-none-any.whl`,"
                   "`url`:`b`,`upload-time`:`2999-01-01T00:00:00Z`}]}");
    fuzz_seed_json(seeds,
                   "<html><!-- a --><base href=`/b/`><a href=`a-1.zip#sha256=00` data-yanked "
                   "data-requires-python='&gt;=3&#46;1' data-core-metadata=true "
                   "data-upload-time=`2020-01-01T00:00:00Z`>a-1.zip</a></html>");
    fuzz_seed_json(seeds, "<a href=`a:/.//b`>a-1.zip</a><a href=`a-2.zip` "
                          "data-upload-time=`2020-01-01T00:00:00Z`>a-2.zip</a>");
}

static gboolean run_osv(const char *bytes, gsize length)
{
    fuzz_put_file("record.json", bytes, (gssize)length);
    g_auto(OsvRecords) records;
    osv_records_init(&records);
    if (!osv_records_read(&records, "record.json", NULL))
        return FALSE;
    for (guint i = 0; i < records.lines->len; i++)
        g_assert_null(strpbrk(records.lines->pdata[i], "\n\033"));
    g_autofree char *npm = malware_match(records.lines, ECOSYSTEM_NPM, "1.5.0", NULL);
    g_autofree char *pypi = malware_match(records.lines, ECOSYSTEM_PYPI, "1.5", NULL);
    return npm && pypi;
}

static void seed_osv(GPtrArray *seeds)
{
    fuzz_seed_json(seeds, "{`id`:`MAL-1`,`modified`:`2020-01-01T00:00:00Z`,`affected`:[{`package`:"
                          "{`ecosystem`:`npm`,`name`:`a`},`versions`:[`1!1.0a1.dev2+b`],`ranges`:[{"
                          "`type`:`SEMVER`,`events`:[{`introduced`:`0`},{`fixed`:`2.0.0-a.1`},"
                          "{`introduced`:`3.0.0`},{`last_affected`:`4.0.0`}]}]}]}");
}

const FuzzTarget fuzz_package_targets[] = {
    {"npm", run_npm, seed_npm},
    {"pypi", run_pypi, seed_pypi},
    {"osv", run_osv, seed_osv},
    {0},
};
