#include "core/shareable.h"

#include "common/files.h"
#include "common/paths.h"

#include <stdlib.h>

/* In the home folder. Their contents hold credentials or are run unasked. */
static const char *const private_folders[] = {
    ".ssh",         ".gnupg",  ".aws",     ".azure",     ".kube",    ".docker", ".password-store",
    ".pki",         ".config", ".local",   ".cache",     ".mozilla", ".cargo",  ".npm",
    ".m2",          ".gradle", ".claude",  ".codex",     ".gemini",  ".vscode", ".vscode-server",
    ".cursor",      ".vim",    ".emacs.d", ".oh-my-zsh", ".nvm",     ".pyenv",  ".rustup",
    ".terraform.d",
};

/* Dotfile managers keep a repository and link these to it. */
static const char *const start_up_files[] = {
    ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".gitconfig", ".netrc", ".npmrc",
};

static const char *const system_trees[] = {
    "/boot",     "/dev",       "/etc",           "/proc",      "/sys",
    "/usr/bin",  "/usr/sbin",  "/usr/lib",       "/usr/lib64", "/usr/share",
    "/run/user", "/run/vmctl", "/var/lib/vmctl",
};

static const char *const system_folders[] = {"/tmp", "/var/tmp", "/usr/local", "/home",
                                             "/opt", "/mnt",     "/media",     "/srv"};

static char *resolve(const char *path)
{
    char *real = realpath(path, NULL);
    return real ? real : g_canonicalize_filename(path, NULL);
}

static gboolean refuse(const char *folder, const char *reason, const char *other, GError **error)
{
    return error_set(error, VMCTL_ERROR_REFUSED,
                     "%s is never shared, because it %s%s; work in a folder of the project's own",
                     folder, reason, other);
}

static gboolean check_apart(const char *folder, const char *other, GError **error)
{
    g_autofree char *real = resolve(other);
    if (path_is_within(real, folder))
        return refuse(folder, g_str_equal(real, folder) ? "is " : "holds ", other, error);
    return !path_is_within(folder, real) || refuse(folder, "lies in ", other, error);
}

static gboolean check_apart_in_home(const char *folder, const char *const *names, gsize count,
                                    GError **error)
{
    for (gsize i = 0; i < count; i++) {
        g_autofree char *path = g_build_filename(g_get_home_dir(), names[i], NULL);
        if (!check_apart(folder, path, error))
            return FALSE;
    }
    return TRUE;
}

GStrv shareable_path_folders(void)
{
    g_autoptr(GStrvBuilder) folders = g_strv_builder_new();
    const char *path = g_getenv("PATH");
    g_auto(GStrv) entries = g_strsplit(path ? path : "", ":", -1);
    for (char **entry = entries; *entry; entry++) {
        g_autofree char *real = g_path_is_absolute(*entry) ? resolve(*entry) : NULL;
        if (real)
            g_strv_builder_add(folders, real);
    }
    return g_strv_builder_end(folders);
}

gboolean shareable_check(const char *folder, GError **error)
{
    g_autofree char *home = resolve(g_get_home_dir());
    if (path_is_within(home, folder))
        return refuse(folder, g_str_equal(home, folder) ? "is " : "holds ", "your home folder",
                      error);
    for (gsize i = 0; i < G_N_ELEMENTS(system_trees); i++) {
        if (!check_apart(folder, system_trees[i], error))
            return FALSE;
    }
    for (gsize i = 0; i < G_N_ELEMENTS(system_folders); i++) {
        if (g_str_equal(folder, system_folders[i]))
            return refuse(folder, "is the system's", "", error);
    }
    g_auto(GStrv) on_path = shareable_path_folders();
    if (g_strv_contains((const char *const *)on_path, folder))
        return refuse(folder, "is on your PATH", "", error);

    g_autofree char *data = paths_data(NULL);
    g_autofree char *cache = paths_cache(NULL);
    g_autofree char *config = paths_config(NULL);
    return check_apart(folder, data, error) && check_apart(folder, cache, error) &&
           check_apart(folder, config, error) &&
           check_apart(folder, g_get_user_config_dir(), error) &&
           check_apart_in_home(folder, private_folders, G_N_ELEMENTS(private_folders), error) &&
           check_apart_in_home(folder, start_up_files, G_N_ELEMENTS(start_up_files), error);
}
