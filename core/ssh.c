#include "core/ssh.h"

#include "common/files.h"
#include "common/process.h"
#include "core/vm-exec.h"
#include "wire/ssh.h"
#include "wire/terminal.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEY_LIMIT 4096

/* The guest could replace its sshd, so whatever protects the host is set on this side. */
static const char *const fixed_options[] = {
    "IdentitiesOnly yes",
    "IdentityAgent none",
    "PreferredAuthentications publickey",
    "StrictHostKeyChecking yes",
    "GlobalKnownHostsFile none",
    "UpdateHostKeys no",
    "CheckHostIP no",
    "ForwardAgent no",
    "ForwardX11 no",
    "PermitLocalCommand no",
    "Tunnel no",
    /* The default exchange takes an emulated guest a second, and nobody can listen in here. */
    "KexAlgorithms curve25519-sha256",
};

static char *ssh_path(const Vm *vm, const char *file)
{
    return g_build_filename(vm->state_dir, "ssh", file, NULL);
}

static char *read_key(const Vm *vm, const char *file, GError **error)
{
    g_autofree char *path = ssh_path(vm, file);
    return file_read(path, KEY_LIMIT, NULL, error);
}

static gboolean make_key(const Vm *vm, const char *file, GError **error)
{
    g_autofree char *program = program_find_host("ssh-keygen", "openssh-client", error);
    g_autofree char *path = ssh_path(vm, file);
    unlink(path);
    g_autofree char *public = g_strconcat(path, ".pub", NULL);
    return program &&
           process_run((const char *[]){program, "-q", "-t", "ed25519", "-N", "", "-C", "", "-f",
                                        path, NULL},
                       NULL, NULL, error) &&
           file_sync(path, error) && file_sync(public, error);
}

/* known_hosts is written last, and stands for the whole set. */
static gboolean ensure_keys(const Vm *vm, GError **error)
{
    g_autofree char *folder = ssh_path(vm, NULL);
    g_autofree char *lock_path = ssh_path(vm, "lock");
    g_autofree char *known_hosts = ssh_path(vm, "known_hosts");
    auto_fd lock = folder_make(folder, error) ? file_lock(lock_path, TRUE, error) : -1;
    if (lock < 0 || access(known_hosts, F_OK) == 0)
        return lock >= 0;
    g_autofree char *host_key = make_key(vm, "user_key", error) && make_key(vm, "host_key", error)
                                    ? read_key(vm, "host_key.pub", error)
                                    : NULL;
    g_autofree char *line = g_strconcat("* ", host_key, NULL);
    return host_key && file_replace(known_hosts, line, strlen(line), error);
}

static char *replace_all(const char *text, const char *old, const char *new)
{
    g_auto(GStrv) pieces = g_strsplit(text, old, -1);
    return g_strjoinv(new, pieces);
}

static void add_quoted(GString *config, const char *option, const char *value)
{
    g_string_append_printf(config, "    %s \"", option);
    for (; *value; value++) {
        if (strchr("\"\\%", *value))
            g_string_append_c(config, *value == '%' ? '%' : '\\');
        g_string_append_c(config, *value);
    }
    g_string_append(config, "\"\n");
}

/* An editor is not started from the shell in which these are set. */
static char *proxy_command(const Vm *vm)
{
    static const char *const places[] = {"VMCTL_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME",
                                         "XDG_CONFIG_HOME"};
    g_autoptr(GString) command = g_string_new("env");
    for (gsize i = 0; i < G_N_ELEMENTS(places); i++) {
        const char *value = g_getenv(places[i]);
        g_autofree char *path = value && *value ? g_canonicalize_filename(value, NULL) : NULL;
        g_autofree char *quoted = path ? g_shell_quote(path) : NULL;
        if (quoted)
            g_string_append_printf(command, " %s=%s", places[i], quoted);
    }
    g_autofree char *self = program_self();
    g_autofree char *program = g_shell_quote(self);
    g_string_append_printf(command, " %s --vm %s " SSH_PROXY_VERB, program, vm->id);
    return replace_all(command->str, "%", "%%");
}

static char *format_config(const Vm *vm, const char *host, GError **error)
{
    g_autofree char *proxy = proxy_command(vm);
    g_autofree char *key = ssh_path(vm, "user_key");
    g_autofree char *known_hosts = ssh_path(vm, "known_hosts");
    if (strpbrk(proxy, "\r\n") || strpbrk(key, "\r\n") || strstr(key, "${")) {
        error_set(error, VMCTL_ERROR_INVALID,
                  "ssh cannot be given a path with a line break or '${' in it; move vmctl's state "
                  "from %s",
                  vm->state_dir);
        return NULL;
    }
    GString *config = g_string_new(NULL);
    g_string_printf(config, "Host %s\n    ProxyCommand %s\n", host, proxy);
    add_quoted(config, "User", g_get_user_name());
    add_quoted(config, "IdentityFile", key);
    add_quoted(config, "UserKnownHostsFile", known_hosts);
    for (gsize i = 0; i < G_N_ELEMENTS(fixed_options); i++)
        g_string_append_printf(config, "    %s\n", fixed_options[i]);
    return g_string_free(config, FALSE);
}

json_t *ssh_describe(Vm *vm, GError **error)
{
    g_autofree char *host = g_strconcat(vm_name(vm), ".vmctl", NULL);
    g_autofree char *config = ensure_keys(vm, error) ? format_config(vm, host, error) : NULL;
    return config ? json_pack("{ss so}", "host", host, "config", json_bytes(config)) : NULL;
}

int ssh_proxy(Vm *vm, User *user, GError **error)
{
    g_autofree char *host_key = ensure_keys(vm, error) ? read_key(vm, "host_key", error) : NULL;
    g_autofree char *user_key = host_key ? read_key(vm, "user_key.pub", error) : NULL;
    if (!user_key)
        return -1;
    /* Not as arguments, which 'ps' and the audit log show. */
    g_autofree char *private = g_strconcat(WIRE_SSH_HOST_KEY "=", host_key, NULL);
    g_autofree char *authorized = g_strconcat(WIRE_SSH_USER_KEY "=", user_key, NULL);
    WireCommand command = {
        .argv = (const char *[]){WIRE_GUEST_PROGRAM, "sshd", NULL},
        .environment = (const char *[]){private, authorized, NULL},
        .as_root = TRUE,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .error = STDERR_FILENO,
        .cancel = -1,
    };
    return vm_exec(vm, &command, user, error);
}

/* @pipes are ssh's standard output and error, or -1 where it writes to ours itself. */
static void relay_to_terminal(int pipes[2], GPid ssh)
{
    WireOutput outputs[2];
    auto_fd end = (int)syscall(SYS_pidfd_open, ssh, 0);
    for (int i = 0; i < 2; i++)
        wire_output_init(&outputs[i], pipes[i] >= 0 ? STDOUT_FILENO + i : -1);
    /* After 'ssh -f', the pipes outlive the process. */
    for (gboolean has_more = TRUE; has_more && (pipes[0] >= 0 || pipes[1] >= 0);) {
        struct pollfd fds[] = {{pipes[0], POLLIN, 0}, {pipes[1], POLLIN, 0}, {end, POLLIN, 0}};
        has_more = poll(fds, G_N_ELEMENTS(fds), -1) < 0 ? errno == EINTR
                                                        : fds[0].revents || fds[1].revents;
        for (int i = 0; i < 2; i++) {
            if (fds[i].revents &&
                (wire_buffer_read(&outputs[i].pending, pipes[i], WIRE_DATA_LIMIT) <= 0 ||
                 wire_output_write(&outputs[i]) < 0))
                fd_clear(&pipes[i]);
        }
    }
    for (int i = 0; i < 2; i++) {
        wire_terminal_tidy(&outputs[i]);
        wire_output_clear(&outputs[i]);
        fd_clear(&pipes[i]);
    }
}

static int run_filtered(char **argv, GError **error)
{
    int pipes[2] = {-1, -1};
    gboolean filters_output = isatty(STDOUT_FILENO);
    gboolean filters_errors = isatty(STDERR_FILENO);
    if (!filters_output && !filters_errors) {
        signal(SIGPIPE, SIG_DFL);
        execv(argv[0], argv);
        error_errno(error, "cannot run %s", argv[0]);
        return -1;
    }
    GPid pid;
    if (!g_spawn_async_with_pipes(
            NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CHILD_INHERITS_STDIN,
            process_die_with_parent, NULL, &pid, NULL, filters_output ? &pipes[0] : NULL,
            filters_errors ? &pipes[1] : NULL, error))
        return -1;
    /* The terminal sends these to ssh as well, and we end when it does. */
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    relay_to_terminal(pipes, pid);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return WIFSIGNALED(status) ? WIRE_STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

int ssh_run(Vm *vm, const char *const *arguments, GError **error)
{
    g_autofree char *program = program_find_host("ssh", "openssh-client", error);
    json_auto_t *described = program ? ssh_describe(vm, error) : NULL;
    g_autofree char *config = json_member_dup_bytes(described, "config");
    g_autofree char *path = ssh_path(vm, "config");
    if (!config || !file_replace_volatile(path, config, strlen(config), error))
        return -1;
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, program, "-F", path, json_member_string(described, "host"),
                            NULL);
    g_strv_builder_addv(words, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    return run_filtered(argv, error);
}
