/* Files in a project, which a guest or a stranger may have written. */
#include "tests/fuzz/targets.h"

#include "core/env-file.h"
#include "core/packages-project.h"
#include "core/settings-file.h"
#include "core/settings.h"

static gboolean run_settings(const char *bytes, gsize length)
{
    fuzz_put_file("proposed.conf", bytes, (gssize)length);
    g_autoptr(GError) error = NULL;
    json_auto_t *layer = settings_file_read("proposed.conf", &error);
    g_assert_true(!layer != !error);
    if (!layer)
        return FALSE;
    /* What was accepted for trust must not stop the VM from starting. */
    g_autoptr(Settings) settings = settings_load(layer, NULL, &error);
    g_assert_no_error(error);
    json_auto_t *described = settings_describe(settings);
    g_assert_nonnull(described);
    return TRUE;
}

static void seed_settings(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "\xef\xbb\xbf# a\r\n[vm]\r\nmemory = 1.5G\ncpus=2\nsudo=false\n[env]\nA=b\n");
    FUZZ_SEED(seeds, "[network]\nallow = GET a.test/b;*.c.test:80\n[share]\nhide=!.env,a*\n"
                     "[packages]\nmin-age=3d\nallow=npm:@a/b@1.0.0\n[ports]\npublish=8080:80\n");
    for (const Setting *setting = settings_table; setting->name; setting++) {
        g_auto(GStrv) words = g_strsplit(setting->name, ".", 2);
        if (g_str_equal(words[1], "*"))
            continue;
        GString *seed = g_string_new(NULL);
        g_string_printf(seed, "[%s]\n%s=%s\n", words[0], words[1], setting->default_text);
        g_ptr_array_add(seeds, seed);
    }
}

static gboolean run_env(const char *bytes, gsize length)
{
    g_autofree char *text = g_string_free(g_string_new_len(bytes, (gssize)length), FALSE);
    g_autoptr(GPtrArray) entries = env_file_parse(text, length, NULL);
    for (guint i = 0; entries && i < entries->len; i++) {
        const EnvEntry *entry = entries->pdata[i];
        g_assert_true(*entry->key && !strpbrk(entry->key, "=\n\033"));
        g_free(entry->value ? env_file_quote(entry->value) : NULL);
    }
    return entries != NULL;
}

static void seed_env(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "# a\r\nexport A=b # c\nB='d\ne'\nC=\"f\\n\\\"${A}\"\nD=\n");
}

static gboolean run_lockfile(const char *bytes, gsize length)
{
    static const char *const names[] = {"package-lock.json", "pnpm-lock.yaml", "yarn.lock",
                                        "uv.lock"};
    gsize count = 0;
    g_autofree char *folder = g_get_current_dir();
    for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
        fuzz_put_file(names[i], bytes, (gssize)length);
        json_auto_t *entries = lockfiles_read((const char *[]){names[i], NULL}, folder, NULL);
        count += json_array_size(entries);
    }
    fuzz_put_file("package.json", bytes, (gssize)length);
    fuzz_put_file("pnpm-workspace.yaml", bytes, (gssize)length);
    json_auto_t *proposal = json_object();
    project_propose_scripts(folder, proposal);
    return count + json_object_size(proposal) > 0;
}

static void seed_lockfile(GPtrArray *seeds)
{
    fuzz_seed_json(seeds, "{`packages`:{`node_modules/a`:{`version`:`1.0.0`,`name`:`b`}}}");
    fuzz_seed_json(seeds, "{`dependencies`:{`a`:{`version`:`1.0.0`,`dependencies`:{`b`:{}}}},"
                          "`pnpm`:{`onlyBuiltDependencies`:[`a`]}}");
    fuzz_seed_json(seeds, "packages:\n  '@a/b@1.0.0':\n[[package]]\nname = `a`\nversion = `1`\n"
                          "onlyBuiltDependencies:\n  - a\n");
}

const FuzzTarget fuzz_file_targets[] = {
    {"settings", run_settings, seed_settings},
    {"env", run_env, seed_env},
    {"lockfile", run_lockfile, seed_lockfile},
    {0},
};
