#include "images/workshop.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define TAIL_BYTES 1500
#define HASH_CHUNK_BYTES (1 << 20)

static int open_locked(const char *folder, int operation)
{
    auto_fd fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, operation)) == 0 ? g_steal_fd(&fd) : -1;
}

int folder_lock(const char *folder, int operation, GError **error)
{
    if (!folder_make(folder, error))
        return -1;
    int fd = open_locked(folder, operation);
    if (fd < 0)
        error_errno(error, "cannot lock %s", folder);
    return fd;
}

int folder_lock_patiently(const char *folder, Progress *progress, GError **error)
{
    int fd = folder_lock(folder, LOCK_EX | LOCK_NB, NULL);
    if (fd >= 0)
        return fd;
    progress_report(progress, "Waiting for another build", -1);
    return folder_lock(folder, LOCK_EX, error);
}

char *file_sha256(const char *path, GError **error)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree guchar *chunk = g_malloc(HASH_CHUNK_BYTES);
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = -1;
    while (fd >= 0 && (count = read(fd, chunk, HASH_CHUNK_BYTES)) > 0)
        g_checksum_update(sum, chunk, count);
    if (count == 0)
        return g_strdup(g_checksum_get_string(sum));
    error_errno(error, "cannot read %s", path);
    return NULL;
}

guint64 workshops_sweep(void)
{
    g_autofree char *all = paths_data("work", NULL);
    /* Nobody is between making a workshop and locking it while this lock is held. */
    auto_fd lock = open_locked(all, LOCK_EX);
    g_auto(GStrv) names = folder_list(all);
    guint64 freed = 0;
    for (char **name = names; lock >= 0 && *name; name++) {
        g_autofree char *path = g_build_filename(all, *name, NULL);
        auto_fd abandoned = open_locked(path, LOCK_EX | LOCK_NB);
        guint64 size = abandoned >= 0 ? path_disk_usage(path) : 0;
        if (abandoned >= 0 && folder_remove_tree(path, NULL))
            freed += size;
    }
    return freed;
}

Workshop *workshop_new(GError **error)
{
    workshops_sweep();
    g_autofree char *all = paths_data("work", NULL);
    auto_fd no_sweep = folder_lock(all, LOCK_SH, error);
    g_autofree char *name = text_random_hex(6);
    g_autofree char *path = g_build_filename(all, name, NULL);
    int lock = no_sweep < 0 ? -1 : folder_lock(path, LOCK_EX, error);
    if (lock < 0)
        return NULL;
    Workshop *workshop = g_new(Workshop, 1);
    *workshop = (Workshop){g_steal_pointer(&path), lock, g_ptr_array_new_with_free_func(g_free)};
    return workshop;
}

void workshop_free(Workshop *workshop)
{
    folder_remove_tree(workshop->path, NULL);
    fd_clear(&workshop->lock);
    g_ptr_array_unref(workshop->paths);
    g_free(workshop->path);
    g_free(workshop);
}

const char *workshop_path(Workshop *workshop, const char *name)
{
    char *path = g_build_filename(workshop->path, name, NULL);
    g_ptr_array_add(workshop->paths, path);
    return path;
}

gboolean workshop_write(Workshop *workshop, const char *name, const char *text, GError **error)
{
    return file_replace_volatile(workshop_path(workshop, name), text, strlen(text), error);
}

char *workshop_read(Workshop *workshop, const char *name, gsize limit, GError **error)
{
    const char *path = workshop_path(workshop, name);
    char *text = file_read_unless_link(path, limit, NULL);
    if (!text)
        error_set(error, VMCTL_ERROR_INVALID, "%s is not a plain file of at most %zu bytes", name,
                  limit);
    return text;
}

gboolean workshop_publish(Workshop *workshop, const char *name, const char *destination,
                          GError **error)
{
    g_autofree char *parent = g_path_get_dirname(destination);
    if (!folder_make(parent, error))
        return FALSE;
    if (rename(workshop_path(workshop, name), destination) < 0 && errno != ENOTEMPTY &&
        errno != EEXIST)
        return error_errno(error, "cannot create %s", destination);
    return file_sync(parent, error);
}

gboolean workshop_discard(const char *folder, guint64 *freed, GError **error)
{
    g_autoptr(Workshop) workshop = workshop_new(error);
    if (!workshop)
        return FALSE;
    *freed += path_disk_usage(folder);
    return rename(folder, workshop_path(workshop, "discarded")) == 0 ||
           error_errno(error, "cannot remove %s", folder);
}

gboolean make_pipe(int *read_end, int *write_end, GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(error, "cannot make a pipe");
    *read_end = ends[0];
    *write_end = ends[1];
    return TRUE;
}

char *workshop_follow(int output, const WorkshopMeter *meter)
{
    g_autoptr(GString) tail = g_string_new(NULL);
    double lines = 0;
    char chunk[4096];
    ssize_t count = 0;
    do {
        for (ssize_t i = 0; i < count; i++)
            lines += chunk[i] == '\n';
        g_string_append_len(tail, chunk, count);
        if (tail->len > TAIL_BYTES)
            g_string_erase(tail, 0, (gssize)tail->len - TAIL_BYTES);
        progress_report(meter->progress, meter->step,
                        meter->expected_lines ? MIN(lines / meter->expected_lines, 0.99) : -1);
    } while ((count = TEMP_FAILURE_RETRY(read(output, chunk, sizeof chunk))) > 0);
    return g_strchomp(text_sanitize_lines(tail->str, tail->len));
}

static gboolean watch(GPid pid, int output, const char *program, const WorkshopMeter *meter,
                      GError **error)
{
    g_autofree char *shown = workshop_follow(output, meter);
    int status = process_reap(pid, -1);
    if (status == 0)
        return TRUE;
    g_autofree char *name = g_path_get_basename(program);
    g_autofree char *end = process_describe_end(status);
    /* One line is a program's own account of the cause, which needs no preface. */
    if (*shown && !strchr(shown, '\n'))
        return error_set(error, VMCTL_ERROR_FAILED, "%s", shown);
    return error_set(error, VMCTL_ERROR_FAILED, "%s %s%s%s", name, end, *shown ? ":\n" : "", shown);
}

gboolean workshop_run(Workshop *workshop, const char *const *argv, char **environment,
                      const WorkshopMeter *meter, GError **error)
{
    auto_fd output = -1;
    auto_fd childs_end = -1;
    GPid pid;
    if (!make_pipe(&output, &childs_end, error) ||
        !g_spawn_async_with_fds(workshop->path, (char **)argv, environment,
                                G_SPAWN_DO_NOT_REAP_CHILD, process_die_with_parent, NULL, &pid, -1,
                                childs_end, childs_end, error))
        return FALSE;
    fd_clear(&childs_end);
    return watch(pid, output, argv[0], meter, error);
}

gboolean workshop_run_jailed(Workshop *workshop, Jail *jail, const char *const *argv,
                             const WorkshopMeter *meter, GError **error)
{
    auto_fd output = -1;
    auto_fd childs_end = -1;
    if (!make_pipe(&output, &childs_end, error))
        return FALSE;
    jail_bind(jail, workshop->path, WORKSHOP_IN_JAIL, JAIL_WRITABLE);
    jail_setenv(jail, "TMPDIR", WORKSHOP_IN_JAIL);
    jail_setenv(jail, "HOME", WORKSHOP_IN_JAIL);
    jail_set_output(jail, childs_end);
    GPid pid = jail_spawn(jail, argv, error);
    fd_clear(&childs_end);
    return pid >= 0 && watch(pid, output, argv[0], meter, error);
}
