#include "core/download-proposal.h"

#include "common/files.h"
#include "core/github.h"

#include <fnmatch.h>

#define FILE_LIMIT ((gsize)32 << 20)
#define RULE_LIMIT 100

#define RELEASE_FILES "GET release-assets.githubusercontent.com; GET objects.githubusercontent.com"
#define RELEASES_OF(repository) "GET github.com/" repository "/releases/download; " RELEASE_FILES
#define NODE_HEADERS "GET nodejs.org/download/release; GET nodejs.org/dist"
#define CHROME_FOR_TESTING "GET storage.googleapis.com/chrome-for-testing-public"
#define PYTHON_BUILDS                                                                              \
    "GET releases.astral.sh/github/python-build-standalone; " RELEASES_OF(                         \
        "astral-sh/python-build-standalone")

#define NAME "(@?[\\w.-]{1,100}(?:/[\\w.-]{1,100})?)"
#define NPM_LOCK "(?|node_modules/" NAME "\" *:|/((?:@[\\w.-]{1,100}/)?[\\w.-]{1,100})/-/)"
#define TOML_LOCK "^name *= *\"" NAME

/* @packages finds the name of each package that the file installs. */
static const struct {
    const char *glob, *packages, *rules;
} files[] = {
    {"package.json", "\"" NAME "\"\\s*:\\s*\"(?:[~^>=*0-9]|latest)", NULL},
    {"package-lock.json", NPM_LOCK, NULL},
    {"npm-shrinkwrap.json", NPM_LOCK, NULL},
    {"pnpm-lock.yaml", "^  '?/?" NAME "[@/][0-9]", NULL},
    {"yarn.lock", "^\"?" NAME "@", NULL},
    {"bun.lock", "\\[\"" NAME "@", NULL},
    {"pyproject.toml", "(?:^|[\"'])" NAME " *(?:[=<>~]|[\"'] *[,\\]])", NULL},
    {"requirements*.txt", "^(?:\xef\xbb\xbf)?[ \t]*" NAME, NULL},
    {"uv.lock", TOML_LOCK, NULL},
    {"poetry.lock", TOML_LOCK, NULL},
    {"pdm.lock", TOML_LOCK, NULL},
    {"Pipfile.lock", "\"" NAME "\": \\{", NULL},
    {".python-version", NULL, PYTHON_BUILDS},
    {"Cargo.lock", NULL, "@cargo"},
    {"Cargo.toml", NULL, "@cargo"},
    {"rust-toolchain*", NULL, "@cargo"},
    {"go.mod", NULL, "@go"},
};

/* Packages that fetch more once they are installed. Each name stands between spaces. */
static const struct {
    const char *names, *rules;
} packages[] = {
    {" playwright playwright-core @playwright/test pytest-playwright ",
     "GET cdn.playwright.dev; GET playwright.download.prss.microsoft.com; "
     "GET playwright.azureedge.net; " CHROME_FOR_TESTING},
    {" puppeteer ", CHROME_FOR_TESTING},
    {" cypress ", "GET download.cypress.io; GET cdn.cypress.io"},
    {" prisma @prisma/engines ", "GET binaries.prisma.sh"},
    {" node-gyp nan node-addon-api prebuild-install node-pre-gyp @mapbox/node-pre-gyp ",
     NODE_HEADERS},
    {" electron ", RELEASES_OF("electron/electron")},
    {" better-sqlite3 ", RELEASES_OF("WiseLibs/better-sqlite3")},
    {" sqlite3 ", RELEASES_OF("TryGhost/node-sqlite3")},
    {" canvas ", RELEASES_OF("Automattic/node-canvas")},
    {" ffmpeg-static ", RELEASES_OF("eugeneware/ffmpeg-static")},
};

#define REPOSITORY "(" GITHUB_REPOSITORY_PATTERN ")"
#define CLONE_OF(place) "GET github.com/" place "; POST github.com/" place "/git-upload-pack; "

/* Addresses that may stand in any of the files. A \1 in the rules is what the pattern found. */
static const struct {
    const char *pattern, *rules;
} addresses[] = {
    {"https://github\\.com/" REPOSITORY "/releases/download/", RELEASES_OF("\\1")},
    {"https://github\\.com/" REPOSITORY "/archive/",
     "GET github.com/\\1/archive; GET codeload.github.com/\\1"},
    {"https://codeload\\.github\\.com/" REPOSITORY "/", "GET codeload.github.com/\\1"},
    {"git(?:\\+https://|\\+ssh://git@| = \"https://)github\\.com[/:]" REPOSITORY
     "(\\.git|)(?![\\w.-])",
     CLONE_OF("\\1\\2") "GET codeload.github.com/\\1"},
    {"https://download\\.pytorch\\.org/whl", "GET download.pytorch.org/whl"},
};

static void add_rules(GPtrArray *rules, const char *list)
{
    g_auto(GStrv) each = g_strsplit(list, "; ", -1);
    for (char **rule = each; *rule && rules->len < RULE_LIMIT; rule++) {
        if (!g_ptr_array_find_with_equal_func(rules, *rule, g_str_equal, NULL))
            g_ptr_array_add(rules, g_strdup(*rule));
    }
}

static GMatchInfo *search(const char *pattern, const char *text, gsize length)
{
    g_autoptr(GRegex) regex =
        g_regex_new(pattern, G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_OPTIMIZE, 0, NULL);
    GMatchInfo *match = NULL;
    g_regex_match_full(regex, text, (gssize)length, 0, 0, &match, NULL);
    return match;
}

static void add_for_packages(GPtrArray *rules, const char *pattern, const char *text, gsize length)
{
    gboolean is_needed[G_N_ELEMENTS(packages)] = {0};
    g_autoptr(GMatchInfo) match = search(pattern, text, length);
    for (; g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *word = g_strconcat(" ", name, " ", NULL);
        for (gsize i = 0; i < G_N_ELEMENTS(packages); i++)
            is_needed[i] = is_needed[i] || strcasestr(packages[i].names, word);
    }
    for (gsize i = 0; i < G_N_ELEMENTS(packages); i++) {
        if (is_needed[i])
            add_rules(rules, packages[i].rules);
    }
}

static void add_for_addresses(GPtrArray *rules, const char *text, gsize length)
{
    for (gsize i = 0; i < G_N_ELEMENTS(addresses); i++) {
        g_autoptr(GMatchInfo) match = search(addresses[i].pattern, text, length);
        for (int found = 0; g_match_info_matches(match) && found < RULE_LIMIT; found++) {
            g_autofree char *list = g_match_info_expand_references(match, addresses[i].rules, NULL);
            add_rules(rules, list);
            g_match_info_next(match, NULL);
        }
    }
}

GStrv download_proposal(const char *folder)
{
    GPtrArray *rules = g_ptr_array_new();
    g_auto(GStrv) names = folder_list(folder);
    gsize room = FILE_LIMIT; /* for all files together */
    for (gsize i = 0; i < G_N_ELEMENTS(files); i++) {
        for (char **name = names; *name; name++) {
            if (fnmatch(files[i].glob, *name, 0) != 0)
                continue;
            g_autofree char *path = g_build_filename(folder, *name, NULL);
            gsize length;
            g_autofree char *text = file_read_unless_link(path, room, &length);
            if (!text)
                break;
            room -= MIN(room, MAX(length, FILE_LIMIT / RULE_LIMIT));
            if (files[i].rules)
                add_rules(rules, files[i].rules);
            if (files[i].packages)
                add_for_packages(rules, files[i].packages, text, length);
            /* A package.json's addresses are mostly the project's own. */
            if (!g_str_equal(*name, "package.json"))
                add_for_addresses(rules, text, length);
        }
    }
    g_ptr_array_add(rules, NULL);
    return (GStrv)g_ptr_array_free(rules, FALSE);
}
