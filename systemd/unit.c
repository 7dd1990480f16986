#include "systemd/unit.h"

#include "common/files.h"
#include "common/process.h"

#include <unistd.h>

/* The supervisor alone gets SIGTERM, and shuts the guest down well within the 120 s that the whole
 * user manager has. The jails do the confining: they need the namespaces that systemd's own
 * options would take away. */
static const char *const properties[] = {
    "Type=exec", "KillMode=mixed", "TimeoutStopSec=90", "OOMPolicy=continue", "NoNewPrivileges=yes",
};

static char *runtime_folder(void)
{
    const char *folder = g_getenv("XDG_RUNTIME_DIR");
    return folder && *folder ? g_strdup(folder) : g_strdup_printf("/run/user/%u", getuid());
}

gboolean unit_manager_is_present(void)
{
    g_autofree char *runtime = runtime_folder();
    g_autofree char *path = g_build_filename(runtime, "systemd", "private", NULL);
    auto_fd fd = socket_connect(path, NULL);
    return fd >= 0;
}

/* systemd expands variables in a unit's arguments. */
static char *escape_argument(const char *argument)
{
    GString *escaped = g_string_new(argument);
    g_string_replace(escaped, "$", "$$", 0);
    return g_string_free(escaped, FALSE);
}

gboolean unit_start(const char *instance, const char *const *argv, const UnitLimits *limits,
                    GError **error)
{
    char *program = program_find_host("systemd-run", "systemd", error);
    if (!program)
        return FALSE;
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(words, program);
    for (const char **word = (const char *[]){"--user", "--quiet", "--collect", NULL}; *word;
         word++)
        g_ptr_array_add(words, g_strdup(*word));
    g_ptr_array_add(words, g_strdup_printf("--unit=vmctl@%s.service", instance));
    g_ptr_array_add(words, g_strdup_printf("--description=vmctl VM %s", instance));
    for (gsize i = 0; i < G_N_ELEMENTS(properties); i++)
        g_ptr_array_add(words, g_strconcat("--property=", properties[i], NULL));
    g_ptr_array_add(words,
                    g_strdup_printf("--property=MemoryMax=%" G_GUINT64_FORMAT, limits->memory));
    g_ptr_array_add(words, g_strdup_printf("--property=CPUQuota=%u%%", 100 * limits->cpus));
    g_ptr_array_add(words, g_strdup_printf("--property=TasksMax=%u", limits->tasks));
    g_ptr_array_add(words, g_strdup("--"));
    g_ptr_array_add(words, g_strdup(argv[0]));
    while (*++argv)
        g_ptr_array_add(words, escape_argument(*argv));
    g_ptr_array_add(words, NULL);

    g_autofree char *runtime = runtime_folder();
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "XDG_RUNTIME_DIR", runtime, TRUE);
    environment = g_environ_setenv(environment, "LC_ALL", "C", TRUE);
    g_autoptr(GError) failure = NULL;
    if (process_run((const char *const *)words->pdata, (const char *const *)environment, NULL,
                    &failure))
        return TRUE;
    /* The unit of the VM's last run takes a moment to go. */
    gboolean is_still_there = strstr(failure->message, "already") != NULL;
    return error_set(error, is_still_there ? VMCTL_ERROR_BUSY : VMCTL_ERROR_FAILED,
                     "%s; see 'systemctl --user status vmctl@%s'", failure->message, instance);
}
