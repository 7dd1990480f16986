#include "gateway/registries.h"

#include "common/files.h"
#include "gateway/proxy.h"

#include <stdlib.h>

static char *folder;

/* Points @variable at a new file that holds @text. */
static void name_file(const char *variable, const char *text)
{
    g_autofree char *path = g_build_filename(folder, variable, NULL);
    g_assert_true(g_file_set_contents(path, text, -1, NULL));
    g_setenv(variable, path, TRUE);
}

static void forget_the_hosts_settings(void)
{
    clearenv();
    g_setenv("HOME", folder, TRUE);
    name_file("npm_config_globalconfig", "");
    name_file("npm_config_userconfig", "");
    name_file("UV_CONFIG_FILE", "");
    g_setenv("PIP_CONFIG_FILE", "/dev/null", TRUE);
}

static void assert_variable(const Registries *registries, const char *name, const char *value)
{
    g_assert_cmpstr(json_member_string(registries->environment, name), ==, value);
}

static void test_defaults_need_no_variable(void)
{
    forget_the_hosts_settings();
    g_autoptr(Registries) registries = registries_load();
    g_assert_cmpuint(json_object_size(registries->environment), ==, 0);
    g_assert_cmpstr(registries->npmrc->str, ==, "");
    g_assert_cmpuint(registries->list->len, >=, 4);
}

static void test_npm(void)
{
    forget_the_hosts_settings();
    g_setenv("MIRROR", "Mirror.test:8443", TRUE);
    name_file("npm_config_globalconfig", "registry=https://global.test/\n");
    name_file("npm_config_userconfig",
              "\xef\xbb\xbfregistry = \"https://me:hush@${MIRROR}/npm\"\r\n"
              "; registry=https://comment.test/\r\n"
              "@us:registry=http://localhost:4873 # ours\r\n"
              "@bad:registry=file:///tmp\r\n"
              "https-proxy=http://proxy.test:3128\r\n"
              "//mirror.test/:_authToken=hush\r\n");
    g_autoptr(Registries) registries = registries_load();
    g_assert_cmpstr(registries->npmrc->str, ==,
                    "registry=https://mirror.test:8443/npm/\n"
                    "@us:registry=http://host.vmctl.internal:4873/\n");
    json_auto_t *list = registries_to_json(registries);
    g_autofree char *text = json_dumps(list, 0);
    g_assert_null(strstr(text, "hush"));
    g_assert_cmpstr(json_member_string(registries->proxy, "mirror.test:8443"), ==,
                    "http://proxy.test:3128");
}

static void test_pip_and_uv(void)
{
    forget_the_hosts_settings();
    name_file("PIP_CONFIG_FILE", "[install]\nindex_url: http://pip.test/simple\n"
                                 "[global]\nindex-url = https://overridden.test/\n"
                                 "extra-index-url =\n  https://one.test/\n  https://two.test/\n"
                                 "[download]\nindex-url = https://other.test/\n");
    g_autoptr(Registries) shared = registries_load();
    assert_variable(shared, "PIP_INDEX_URL", "http://pip.test/simple/");
    assert_variable(shared, "PIP_EXTRA_INDEX_URL", "https://one.test/ https://two.test/");
    assert_variable(shared, "PIP_TRUSTED_HOST", "pip.test");
    assert_variable(shared, "UV_DEFAULT_INDEX", "http://pip.test/simple/");

    name_file("UV_CONFIG_FILE", "extra-index-url = [\n 'https://a.test/', # ]\n]\n"
                                "[[index]]\nurl = \"https://uv.test/s\"\ndefault = true\n"
                                "[[index]]\nurl = \"https://pinned.test/\"\nexplicit = true\n");
    g_setenv("UV_INDEX", "b=https://b.test/", TRUE);
    g_autoptr(Registries) apart = registries_load();
    assert_variable(apart, "UV_DEFAULT_INDEX", "https://uv.test/s/");
    assert_variable(apart, "UV_EXTRA_INDEX_URL", "https://a.test/ https://b.test/");
}

static void test_what_a_proxy_is_used_for(void)
{
    json_auto_t *settings =
        json_pack("{ss ss ss}", "https", "me:p%40ss@proxy.test:3128", "http", "socks5://proxy.test",
                  "exempt", "a.test, *.b.test,c.test:8443,10.0.0.0/8");
    static const struct {
        const char *host;
        gboolean is_used;
    } cases[] = {
        {"a.test", FALSE}, {"x.a.test", FALSE}, {"xa.test", TRUE},  {"x.b.test", FALSE},
        {"c.test", TRUE},  {"10.1.1.1", FALSE}, {"11.1.1.1", TRUE}, {"host.vmctl.internal", FALSE}};
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Proxy) proxy = proxy_choose(settings, cases[i].host, 443, FALSE, NULL);
        g_assert_cmpstr(proxy ? proxy->authorization : NULL, ==,
                        cases[i].is_used ? "Basic bWU6cEBzcw==" : NULL);
    }
    g_autoptr(GError) error = NULL;
    g_assert_null(proxy_choose(settings, "d.test", 80, TRUE, &error));
    g_assert_error(error, VMCTL_ERROR, VMCTL_ERROR_INVALID);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    folder = g_dir_make_tmp(NULL, NULL);
    g_test_add_func("/registries/defaults", test_defaults_need_no_variable);
    g_test_add_func("/registries/npm", test_npm);
    g_test_add_func("/registries/python", test_pip_and_uv);
    g_test_add_func("/proxy/choice", test_what_a_proxy_is_used_for);
    int status = g_test_run();
    folder_remove_tree(folder, NULL);
    return status;
}
