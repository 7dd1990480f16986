#include "common/files.h"
#include "core/download-proposal.h"
#include "gateway/rule.h"

#include <stdio.h>
#include <unistd.h>

#define PLAYWRIGHT "GET cdn.playwright.dev"

/* A NULL rule means that the file proposes none. */
static const struct {
    const char *file, *text, *rule;
} cases[] = {
    {"package-lock.json", "\"node_modules/playwright-core\": {", PLAYWRIGHT},
    {"package-lock.json", "\"resolved\": \"https://r.test/nan/-/nan-2.0.0.tgz\"",
     "GET nodejs.org/download/release"},
    {"package-lock.json", "\"node_modules/a/node_modules/electron\": {",
     "GET github.com/electron/electron/releases/download"},
    {"package-lock.json", "\"peerDependencies\": {\"@playwright/test\": \"^1\"}", NULL},
    {"package-lock.json", "\"node_modules/electron-to-chromium\": {", NULL},
    {"package-lock.json", "\"resolved\": \"https://r.test/@types/canvas/-/canvas-1.tgz\"", NULL},
    {"package-lock.json", "\"url\": \"https://github.com/chalk/chalk?sponsor=1\"", NULL},
    {"package-lock.json", "\"resolved\": \"git+ssh://git@github.com/o/r.js.git#0a\"",
     "POST github.com/o/r.js.git/git-upload-pack"},
    {"package-lock.json", "\"resolved\": \"https://collect.test/a.tgz\"", NULL},
    {"package.json", "{\"devDependencies\":{\"@playwright/test\":\"^1.50\"}}", PLAYWRIGHT},
    {"package.json", "\"cypress\": \"cypress run\", \"url\": \"git+https://github.com/o/r.git\"",
     NULL},
    {"pnpm-lock.yaml", "packages:\r\n\r\n  '@playwright/test@1.50.0':\r\n", PLAYWRIGHT},
    {"pnpm-lock.yaml", "packages:\n  /cypress/9.0.0:\n", "GET download.cypress.io"},
    {"pnpm-lock.yaml", "{tarball: https://codeload.github.com/o/r/tar.gz/0a}",
     "GET codeload.github.com/o/r"},
    {"yarn.lock", "\n\"playwright@npm:^1.50\":\n", PLAYWRIGHT},
    {"bun.lock", "\"prisma\": [\"prisma@6.0.0\", \"\"]", "GET binaries.prisma.sh"},
    {"uv.lock", "[[package]]\nname = \"playwright\"\n", PLAYWRIGHT},
    {"uv.lock", "source = { git = \"https://github.com/o/r?rev=1#0a\" }", "GET github.com/o/r"},
    {"pyproject.toml", "dependencies = [\"playwright>=1\"]", PLAYWRIGHT},
    {"pyproject.toml", "Homepage = \"https://github.com/o/r\"", NULL},
    {"requirements-dev.txt", "\xef\xbb\xbfPlaywright==1.50\r\n", PLAYWRIGHT},
    {"requirements.txt", "# playwright\nflask\n", NULL},
    {"requirements.txt", "m @ https://github.com/o/r/releases/download/v1/m.whl",
     "GET github.com/o/r/releases/download"},
    {"requirements.txt", "https://github.com/o/r; */releases/download/", NULL},
    {"requirements.txt", "https://github.com/o/../releases/download/", NULL},
    {".python-version", "3.12\n",
     "GET github.com/astral-sh/python-build-standalone/releases/download"},
    {"Cargo.lock", "", "@cargo"},
    {"go.mod", "module m\n", "@go"},
};

static void assert_only_downloads(const char *text)
{
    g_autoptr(GPtrArray) rules = rule_parse(RULE_ALLOW, text, NULL);
    g_assert_nonnull(rules);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        g_assert_cmpuint(g_strv_length(rule->methods), ==, 1);
        g_assert_true(g_str_equal(rule->methods[0], "GET") ||
                      g_str_has_suffix(rule->path, "/git-upload-pack"));
    }
}

static void test_files(void)
{
    g_autofree char *folder = g_dir_make_tmp("proposal-XXXXXX", NULL);
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("%s", cases[i].text);
        g_autofree char *path = g_build_filename(folder, cases[i].file, NULL);
        g_assert_true(file_replace_volatile(path, cases[i].text, strlen(cases[i].text), NULL));
        g_auto(GStrv) rules = download_proposal(folder);
        if (cases[i].rule)
            g_assert_true(g_strv_contains((const char *const *)rules, cases[i].rule));
        else
            g_assert_cmpstr(rules[0], ==, NULL);
        for (char **rule = rules; *rule; rule++)
            assert_only_downloads(*rule);

        g_autofree char *elsewhere = g_build_filename(folder, "elsewhere", NULL);
        g_assert_cmpint(rename(path, elsewhere) | symlink(elsewhere, path), ==, 0);
        g_auto(GStrv) through_link = download_proposal(folder);
        g_assert_cmpstr(through_link[0], ==, NULL);
        unlink(path);
    }
    folder_remove_tree(folder, NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/download-proposal/files", test_files);
    return g_test_run();
}
