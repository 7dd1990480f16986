#include "common/paths.h"

static char *join(const char *in_home, const char *xdg_folder, const char *first, va_list *rest)
{
    const char *home = g_getenv("VMCTL_HOME");
    g_autofree char *root = home && *home ? g_build_filename(home, in_home, NULL)
                                          : g_build_filename(xdg_folder, "vmctl", NULL);
    g_autofree char *absolute = g_canonicalize_filename(root, NULL);
    g_autofree char *tail = first ? g_build_filename_valist(first, rest) : NULL;
    return g_build_filename(absolute, tail, NULL);
}

char *paths_data(const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    char *path = join("", g_get_user_data_dir(), first, &rest);
    va_end(rest);
    return path;
}

char *paths_cache(const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    char *path = join("cache", g_get_user_cache_dir(), first, &rest);
    va_end(rest);
    return path;
}

char *paths_config(const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    char *path = join("config", g_get_user_config_dir(), first, &rest);
    va_end(rest);
    return path;
}
