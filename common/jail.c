#include "common/jail.h"

#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    char *host_path;
    char *jail_path; /* relative to the new root */
    JailBindFlags flags;
    int tree; /* in the child: a detached copy of host_path */
} Bind;

struct Jail {
    GArray *binds;
    GArray *fds;
    GStrv environment;
    int output;
    int namespaces;
    gboolean has_proc;
};

/* What the child was doing when it failed. The child is a fork, so the pointers hold in both. */
typedef struct {
    const char *step;
    int number;
} Failure;

/* With merged /usr these are links, which cost less than mounts. */
static const char *const system_folders[] = {"/bin", "/sbin", "/lib", "/lib64"};

static void clear_bind(gpointer data)
{
    Bind *bind = data;
    g_free(bind->host_path);
    g_free(bind->jail_path);
}

Jail *jail_new(void)
{
    Jail *jail = g_new0(Jail, 1);
    jail->binds = g_array_new(FALSE, FALSE, sizeof(Bind));
    g_array_set_clear_func(jail->binds, clear_bind);
    jail->fds = g_array_new(FALSE, FALSE, sizeof(int));
    jail->environment = g_new0(char *, 1);
    jail->output = -1;
    jail->namespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS |
                       CLONE_NEWNET | CLONE_NEWCGROUP;

    jail_bind(jail, "/usr", "/usr", 0);
    for (gsize i = 0; i < G_N_ELEMENTS(system_folders); i++) {
        if (!g_file_test(system_folders[i], G_FILE_TEST_IS_SYMLINK))
            jail_bind(jail, system_folders[i], system_folders[i], JAIL_OPTIONAL);
    }
    jail_bind(jail, "/etc/ld.so.cache", "/etc/ld.so.cache", JAIL_OPTIONAL);
    jail_bind(jail, "/dev/null", "/dev/null", JAIL_WRITABLE);
    jail_bind(jail, "/dev/urandom", "/dev/urandom", 0);
    return jail;
}

void jail_free(Jail *jail)
{
    g_array_unref(jail->binds);
    g_array_unref(jail->fds);
    g_strfreev(jail->environment);
    g_free(jail);
}

void jail_bind(Jail *jail, const char *host_path, const char *jail_path, JailBindFlags flags)
{
    Bind bind = {g_strdup(host_path), g_strdup(g_path_skip_root(jail_path)), flags, -1};
    g_array_append_val(jail->binds, bind);
}

int jail_pass_fd(Jail *jail, int fd)
{
    g_array_append_val(jail->fds, fd);
    return STDERR_FILENO + (int)jail->fds->len;
}

void jail_set_output(Jail *jail, int fd)
{
    jail->output = fd;
}

void jail_setenv(Jail *jail, const char *name, const char *value)
{
    jail->environment = g_environ_setenv(jail->environment, name, value, TRUE);
}

void jail_keep_host_network(Jail *jail)
{
    jail->namespaces &= ~CLONE_NEWNET;
}

void jail_mount_proc(Jail *jail)
{
    jail->has_proc = TRUE;
}

/* From here to run_child() the code runs between fork and exec, and allocates nothing. */

static gboolean map_ids(uid_t uid, gid_t gid)
{
    char uids[32];
    char gids[32];
    snprintf(uids, sizeof uids, "%u %u 1", uid, uid);
    snprintf(gids, sizeof gids, "%u %u 1", gid, gid);
    return file_write_setting("/proc/self/setgroups", "deny") &&
           file_write_setting("/proc/self/uid_map", uids) &&
           file_write_setting("/proc/self/gid_map", gids);
}

gboolean jail_unshare(int namespaces)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    return unshare(CLONE_NEWUSER | namespaces) == 0 && map_ids(uid, gid);
}

static gboolean copy_tree(Bind *bind)
{
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_NOSUID, .propagation = MS_PRIVATE};
    if (!(bind->flags & JAIL_WRITABLE))
        attributes.attr_set |= MOUNT_ATTR_RDONLY;
    bind->tree =
        open_tree(AT_FDCWD, bind->host_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (bind->tree < 0)
        return errno == ENOENT && (bind->flags & JAIL_OPTIONAL);
    return mount_setattr(bind->tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
                         sizeof attributes) == 0;
}

static gboolean attach_tree(Bind *bind)
{
    char *path = bind->jail_path;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    struct stat status;
    if (fstat(bind->tree, &status) == 0 && S_ISDIR(status.st_mode))
        mkdir(path, 0755);
    else
        mknod(path, S_IFREG | 0600, 0);
    return move_mount(bind->tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

static void link_system_folders(void)
{
    for (gsize i = 0; i < G_N_ELEMENTS(system_folders); i++) {
        char target[PATH_MAX] = {0};
        if (readlink(system_folders[i], target, sizeof target - 1) > 0 &&
            symlink(target, system_folders[i] + 1) < 0)
            return;
    }
}

/* Returns the step that failed, or NULL. */
static const char *build_root(Jail *jail)
{
    Bind *binds = (Bind *)jail->binds->data;
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return "mount";
    /* Sources are copied first: the new root is about to cover /dev. */
    for (guint i = 0; i < jail->binds->len; i++) {
        if (!copy_tree(&binds[i]))
            return binds[i].host_path;
    }
    if (mount("jail", "/dev", "tmpfs", MS_NOSUID | MS_NODEV, "size=64k,mode=755") < 0 ||
        chdir("/dev") < 0)
        return "mount";
    link_system_folders();
    for (guint i = 0; i < jail->binds->len; i++) {
        if (binds[i].tree >= 0 && !attach_tree(&binds[i]))
            return binds[i].host_path;
    }
    if (jail->has_proc && (mkdir("proc", 0755) < 0 ||
                           mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV, "subset=pid") < 0))
        return "mount /proc";
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
        return "pivot_root";
    return NULL;
}

static gboolean drop_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {{0}};
    /* SECBIT_NOROOT: exec must not hand the capabilities back when the user is root. */
    return prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) == 0 &&
           syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

/* @fds holds what descriptors 0, 1, 2... are to be. All lie above the numbers that they get. */
static gboolean place_fds(const int *fds, int count)
{
    for (int i = 0; i < count; i++) {
        if (dup2(fds[i], i) < 0)
            return FALSE;
    }
    return close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) == 0;
}

typedef struct {
    const char *const *argv;
    uid_t uid;
    gid_t gid;
    int *fds;
    int fd_count; /* fds then goes on with the program, and the pipe for a Failure */
} Launch;

static const char *run_child(Jail *jail, const Launch *launch)
{
    int program = launch->fds[launch->fd_count];
    if (!map_ids(launch->uid, launch->gid))
        return "map user IDs";
    const char *failed = build_root(jail);
    if (failed)
        return failed;
    if (!drop_privileges() || setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return "drop privileges";

    /* If the parent died before the line above, nobody is left to read the pipe. */
    struct pollfd parent = {.fd = launch->fds[launch->fd_count + 1]};
    if (poll(&parent, 1, 0) != 0)
        return "outlive the parent";

    sigset_t no_signals;
    sigemptyset(&no_signals);
    sigprocmask(SIG_SETMASK, &no_signals, NULL);
    if (place_fds(launch->fds, launch->fd_count))
        fexecve(program, (char **)launch->argv, jail->environment);
    return launch->argv[0];
}

gboolean jail_error(GError **error, const char *step)
{
    int number = errno;
    if (number != EPERM && number != EACCES && number != ENOSPC && number != EUSERS)
        return error_errno(error, "cannot set up a jail (%s)", step);
    g_autofree char *restricted =
        file_read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", 16, NULL, NULL);
    return error_set(error, VMCTL_ERROR_REFUSED,
                     "cannot set up a jail (%s): %s; %s, and 'vmctl doctor' prints the fix", step,
                     g_strerror(number),
                     restricted && *restricted == '1'
                         ? "AppArmor restricts user namespaces here"
                         : "vmctl needs user namespaces that hold capabilities");
}

static void clear_fd(gpointer fd)
{
    fd_clear(fd);
}

/* Copies of @fds above the numbers that they are to get, so that placing one clobbers no other. */
static GArray *lift_fds(const GArray *fds)
{
    g_autoptr(GArray) lifted = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(lifted, clear_fd);
    for (guint i = 0; i < fds->len; i++) {
        int fd = fcntl(g_array_index(fds, int, i), F_DUPFD_CLOEXEC, fds->len);
        if (fd < 0)
            return NULL;
        g_array_append_val(lifted, fd);
    }
    return g_steal_pointer(&lifted);
}

GPid jail_spawn(Jail *jail, const char *const *argv, GError **error)
{
    int report[2] = {-1, -1};
    auto_fd null = open("/dev/null", O_RDWR | O_CLOEXEC);
    auto_fd program = open(argv[0], O_PATH | O_CLOEXEC);
    if (null < 0 || program < 0 || pipe2(report, O_CLOEXEC) < 0) {
        error_errno(error, "cannot run %s", argv[0]);
        return -1;
    }
    auto_fd failures = report[0];

    int output = jail->output < 0 ? null : jail->output;
    g_autoptr(GArray) wanted = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_append_vals(wanted, ((int[]){null, output, output}), 3);
    g_array_append_vals(wanted, jail->fds->data, jail->fds->len);
    g_array_append_vals(wanted, ((int[]){program, report[1]}), 2);
    g_autoptr(GArray) fds = lift_fds(wanted);
    fd_clear(&report[1]);
    if (!fds) {
        error_errno(error, "cannot run %s", argv[0]);
        return -1;
    }

    Launch launch = {argv, geteuid(), getegid(), (int *)fds->data, (int)fds->len - 2};
    Failure failure;
    GPid pid = (GPid)syscall(SYS_clone, jail->namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0) {
        close(failures);
        failure.step = run_child(jail, &launch);
        failure.number = errno;
        fd_write_all(launch.fds[launch.fd_count + 1], &failure, sizeof failure);
        _exit(1);
    }
    if (pid < 0) {
        jail_error(error, "create namespaces");
        return -1;
    }

    g_clear_pointer(&fds, g_array_unref);
    if (TEMP_FAILURE_RETRY(read(failures, &failure, sizeof failure)) != sizeof failure)
        return pid;
    waitpid(pid, NULL, 0);
    errno = failure.number;
    jail_error(error, failure.step);
    return -1;
}
