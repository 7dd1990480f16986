#include "common/process.h"

#include "common/files.h"
#include "common/text.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ERROR_TAIL_BYTES 2000

char *program_self(void)
{
    char *path = g_file_read_link("/proc/self/exe", NULL);
    /* The kernel marks a program that an upgrade has replaced while it ran. */
    if (path && g_str_has_suffix(path, " (deleted)"))
        path[strlen(path) - strlen(" (deleted)")] = '\0';
    return path;
}

char *program_find(const char *name, GError **error)
{
    g_autofree char *self = program_self();
    g_autofree char *folder = g_path_get_dirname(self);
    g_autofree char *base = g_path_get_basename(name);
    /* A unit test lies one folder deeper in the build tree than the programs do. */
    const char *const places[][3] = {
        {folder, "..", name}, {folder, "../..", name}, {PKGLIBEXECDIR, ".", base}};
    for (gsize i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autofree char *path = g_build_filename(places[i][0], places[i][1], places[i][2], NULL);
        if (access(path, X_OK) == 0)
            return g_canonicalize_filename(path, NULL);
    }
    error_set(error, VMCTL_ERROR_NOT_FOUND, "%s is missing; build or install vmctl again", base);
    return NULL;
}

char *program_find_host(const char *name, const char *package, GError **error)
{
    char *path = g_find_program_in_path(name);
    if (path)
        return path;
    g_autofree char *in_sbin = g_build_filename("/usr/sbin", name, NULL);
    if (access(in_sbin, X_OK) == 0)
        return g_steal_pointer(&in_sbin);
    error_set(error, VMCTL_ERROR_NOT_FOUND,
              "the program %s is missing; install it with 'sudo apt install %s'", name, package);
    return NULL;
}

void process_die_with_parent(gpointer unused)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

gboolean process_run(const char *const *argv, const char *const *environment, char **output,
                     GError **error)
{
    g_autofree char *printed = NULL;
    g_autofree char *complaint = NULL;
    int status;
    if (!g_spawn_sync(NULL, (char **)argv, (char **)environment, G_SPAWN_SEARCH_PATH,
                      process_die_with_parent, NULL, &printed, &complaint, &status, error))
        return FALSE;
    if (status == 0) {
        if (output)
            *output = g_steal_pointer(&printed);
        return TRUE;
    }

    gsize length = strlen(g_strchomp(complaint));
    gsize shown = MIN(length, ERROR_TAIL_BYTES);
    g_autofree char *tail = text_sanitize_lines(complaint + length - shown, shown);
    g_autofree char *end = process_describe_end(status);
    return error_set(error, VMCTL_ERROR_FAILED, "%s %s%s%s", argv[0], end, shown ? ": " : "", tail);
}

int process_reap(GPid pid, int timeout_ms)
{
    auto_fd handle = pidfd_open(pid, 0);
    if (handle < 0)
        return 0;
    if (!fd_wait(handle, POLLIN, deadline_after(timeout_ms)))
        pidfd_send_signal(handle, SIGKILL, NULL, 0);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status;
}

gint64 process_processor_time(GPid pid)
{
    clockid_t clock;
    struct timespec used;
    if (pid <= 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
        return -1;
    return used.tv_sec * G_USEC_PER_SEC + used.tv_nsec / 1000;
}

char *process_describe_end(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        return g_strdup_printf("exited with status %d", WEXITSTATUS(wait_status));
    const char *name = sigabbrev_np(WTERMSIG(wait_status));
    return g_strdup_printf("was killed by SIG%s", name ? name : "RT");
}
