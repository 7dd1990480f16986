#include "common/files.h"
#include "common/mirror.h"

#define KEY "/usr/share/keyrings/debian-archive-keyring.gpg"

/* Loads the settings of a host whose /etc/apt holds the given pairs of name and content. */
static Mirror *load(const char *const *files)
{
    g_autofree char *etc = g_dir_make_tmp(NULL, NULL);
    g_autofree char *config = g_build_filename(etc, "first", NULL);
    g_autofree char *text = g_strdup_printf("Dir::Etc \"%s\";", etc);
    g_assert_true(g_file_set_contents(config, text, -1, NULL));
    for (; *files; files += 2) {
        g_autofree char *path = g_build_filename(etc, files[0], NULL);
        g_autofree char *folder = g_path_get_dirname(path);
        g_assert_true(folder_make(folder, NULL) && g_file_set_contents(path, files[1], -1, NULL));
    }
    g_setenv("APT_CONFIG", config, TRUE);
    Mirror *mirror = mirror_load();
    g_assert_true(folder_remove_tree(etc, NULL));
    return mirror;
}

static void test_other_vendors_are_passed_over(void)
{
    g_autoptr(Mirror) mirror = load((const char *[]){
        "sources.list",
        "deb [signed-by=/etc/vendor.gpg] https://vendor.example/debian bookworm main\n"
        "deb https://browser.example/deb/ stable main\n"
        "# deb http://old.example/debian bookworm main\n"
        "deb [ arch=amd64 ] http://mirror.example/apt/ bookworm-updates contrib main\r\n",
        NULL});
    g_assert_cmpstr(mirror->debian, ==, "http://mirror.example/apt");
    g_assert_null(mirror->security);
}

static void test_stanzas(void)
{
    g_autoptr(Mirror) mirror = load((const char *[]){
        "sources.list.d/debian.sources",
        "Enabled: no\nTypes: deb\nURIs: http://off.example/debian\nSuites: trixie\n"
        "Components: main\nSigned-By: " KEY "\n\n"
        "types: deb-src deb\nURIs:\n https://a:b@mirror.example/d\n# remark\nSuites: trixie\n"
        "Components: main\nSigned-By: " KEY "\n\n"
        "Types: deb\nURIs: http://mirror.example/s\nSuites: trixie-security\nComponents: main",
        NULL});
    g_assert_cmpstr(mirror->debian, ==, "https://a:b@mirror.example/d");
    g_assert_cmpstr(mirror->security, ==, "http://mirror.example/s");
}

static void test_another_distribution_gets_the_default(void)
{
    g_autoptr(Mirror) mirror =
        load((const char *[]){"sources.list", "deb http://u.example/ubuntu noble main\n", NULL});
    g_assert_true(g_str_has_suffix(mirror->debian, ".debian.org/debian"));
    g_assert_true(g_str_has_suffix(mirror->security, ".debian.org/debian-security"));
    g_assert_null(mirror_proxy(mirror, mirror->debian));
}

static void test_proxies(void)
{
    g_autoptr(Mirror) mirror = load((const char *[]){
        "apt.conf.d/10proxy",
        ("/* a remark */ Acquire { HTTP { Proxy \"http://proxy.example:3142\"; // another\n"
         "  Proxy::near.example DIRECT; }; };\n"),
        "apt.conf.d/20proxy.disabled", "Acquire::http::Proxy \"http://wrong.example\";", NULL});
    g_assert_cmpstr(mirror_proxy(mirror, "http://far.example/d"), ==, "http://proxy.example:3142");
    g_assert_cmpstr(mirror_proxy(mirror, "https://far.example/d"), ==, "http://proxy.example:3142");
    g_assert_cmpstr(mirror_proxy(mirror, "http://NEAR.example/d"), ==, "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/mirror/other-vendors", test_other_vendors_are_passed_over);
    g_test_add_func("/mirror/stanzas", test_stanzas);
    g_test_add_func("/mirror/default", test_another_distribution_gets_the_default);
    g_test_add_func("/mirror/proxies", test_proxies);
    return g_test_run();
}
