#include "core/machine.h"

#include "common/files.h"
#include "common/jail.h"
#include "common/process.h"
#include "common/text.h"
#include "core/accelerator.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define ANSWER_TIMEOUT_MS 60000
#define QUIT_GRACE_MS 500
#define DEVICE_STATE_LIMIT ((guint)64 << 20)
#define EXPLANATION_BYTES 1500

static Jail *make_jail(const MachineConfig *config)
{
    Jail *jail = jail_new();
    jail_bind(jail, config->kernel, MACHINE_KERNEL_PATH, 0);
    jail_bind(jail, config->initrd, MACHINE_INITRD_PATH, 0);
    /* QEMU opens its memory by name. This shows it its own descriptors and no more of /proc. */
    jail_bind(jail, "/proc/self/fd", "/proc/self/fd", 0);
    if (config->has_kvm)
        jail_bind(jail, "/dev/kvm", "/dev/kvm", JAIL_WRITABLE);
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        for (guint depth = 0; config->chains[disk] && config->chains[disk][depth]; depth++) {
            g_autofree char *path =
                g_strdup_printf(MACHINE_DISK_PATH, machine_disk_names[disk], depth);
            jail_bind(jail, config->chains[disk][depth], path, depth == 0 ? JAIL_WRITABLE : 0);
        }
    }
    return jail;
}

/* Returns our end of the monitor's socket. */
static int spawn(Machine *machine, const MachineConfig *config, const MachineFds *fds,
                 GError **error)
{
    auto_fd monitor = -1;
    auto_fd their_monitor = -1;
    auto_fd port = -1;
    auto_fd their_port = -1;
    int console[2];
    if (!socket_pair(&monitor, &their_monitor, error) || !socket_pair(&port, &their_port, error))
        return -1;
    /* The serial line writes single bytes, of which a socket holds only a few hundred. A kernel
     * that panics while nobody reads would then wait for ever, and never get to reboot. */
    if (pipe2(console, O_CLOEXEC) < 0) {
        error_errno(error, "cannot make a pipe");
        return -1;
    }
    machine->console = console[0];
    auto_fd their_console = console[1];
    fcntl(machine->console, F_SETFL, O_NONBLOCK);
    machine->port = guest_port_new(g_steal_fd(&port));

    g_autoptr(Jail) jail = make_jail(config);
    jail_set_output(jail, their_console);
    const int passed[] = {their_monitor, their_port, their_console, fds->memory,
                          fds->tap,      fds->share, fds->lock}; /* in the order of MACHINE_FD_* */
    for (gsize i = 0; i < G_N_ELEMENTS(passed); i++)
        jail_pass_fd(jail, passed[i]);
    g_auto(GStrv) args = machine_args(config);
    machine->pid = jail_spawn(jail, (const char *const *)args, error);
    return machine->pid > 0 ? g_steal_fd(&monitor) : -1;
}

Machine *machine_start(const MachineConfig *config, const MachineFds *fds, GError **error)
{
    g_autoptr(Machine) machine = g_new0(Machine, 1);
    machine->console = -1;
    machine->memory = fcntl(fds->memory, F_DUPFD_CLOEXEC, 0);
    int monitor = spawn(machine, config, fds, error);
    if (monitor < 0)
        return NULL;

    /* Memory is saved and loaded by us: QEMU would touch every page of it. */
    machine->qmp = qmp_client_new(monitor, ANSWER_TIMEOUT_MS, error);
    if (machine->qmp && qmp_client_do(machine->qmp, "migrate-set-capabilities",
                                      json_pack("{s[{ss sb}{ss sb}]}", "capabilities", "capability",
                                                "x-ignore-shared", "state", TRUE, "capability",
                                                "events", "state", TRUE),
                                      error))
        return g_steal_pointer(&machine);
    machine_explain(machine, error);
    return NULL;
}

void machine_free(Machine *machine)
{
    if (machine->pid > 0) {
        kill(machine->pid, SIGTERM);
        process_reap(machine->pid, QUIT_GRACE_MS);
    }
    g_clear_pointer(&machine->qmp, qmp_client_free);
    g_clear_pointer(&machine->port, guest_port_free);
    fd_clear(&machine->console);
    fd_clear(&machine->memory);
    g_free(machine);
}

/* Starts @command, a migration in either direction, and returns our end of its stream. */
static int begin_migration(Machine *machine, const char *command, GError **error)
{
    auto_fd ours = -1;
    auto_fd theirs = -1;
    if (!socket_pair(&ours, &theirs, error))
        return -1;
    json_auto_t *passed = qmp_client_call_with_fd(
        machine->qmp, "getfd", json_pack("{ss}", "fdname", "state"), theirs, error);
    if (!passed ||
        !qmp_client_do(machine->qmp, command, json_pack("{ss}", "uri", "fd:state"), error))
        return -1;
    return g_steal_fd(&ours);
}

static gboolean await_migration(Machine *machine, GError **error)
{
    for (;;) {
        json_auto_t *event = qmp_client_wait_event(machine->qmp, "MIGRATION", error);
        if (!event)
            return FALSE;
        const char *status = json_member_string(json_object_get(event, "data"), "status");
        if (g_strcmp0(status, "completed") == 0)
            return TRUE;
        if (g_strcmp0(status, "failed") == 0)
            return error_set(error, VMCTL_ERROR_FAILED, "QEMU could not move the machine's state");
    }
}

gboolean machine_suspend(Machine *machine, GError **error)
{
    guest_port_request(machine->port, "suspend", NULL, NULL, NULL);
    wire_channel_cork(guest_port_channel(machine->port), TRUE);
    if (!guest_port_await_replies(machine->port, ANSWER_TIMEOUT_MS, error))
        return FALSE;
    json_auto_t *event = qmp_client_wait_event(machine->qmp, "DEVICE_DELETED", error);
    return event && qmp_client_do(machine->qmp, "stop", NULL, error);
}

static gboolean plug_and_run(Machine *machine, GError **error)
{
    wire_channel_cork(guest_port_channel(machine->port), FALSE);
    return qmp_client_do(machine->qmp, "device_add", machine_share_device(), error) &&
           qmp_client_do(machine->qmp, "cont", NULL, error);
}

gboolean machine_continue(Machine *machine, int share, GError **error)
{
    json_auto_t *passed = qmp_client_call_with_fd(
        machine->qmp, "getfd", json_pack("{ss}", "fdname", "share"), share, error);
    if (!passed ||
        !qmp_client_do(machine->qmp, "chardev-remove", json_pack("{ss}", "id", "share"), error) ||
        !qmp_client_do(machine->qmp, "chardev-add",
                       json_pack("{ss s{ss s{sb s{ss s{ss}}}}}", "id", "share", "backend", "type",
                                 "socket", "data", "server", FALSE, "addr", "type", "fd", "data",
                                 "str", "share"),
                       error) ||
        !plug_and_run(machine, error))
        return FALSE;
    guest_port_request(machine->port, "ping", NULL, NULL, NULL);
    return TRUE;
}

/* The command line stands for the processor, the memory and the devices. */
char *machine_saved_state_key(const MachineConfig *config, const char *boot_set_id)
{
    MachineConfig cold = *config;
    cold.chains[MACHINE_SYSTEM_DISK] = cold.chains[MACHINE_DATA_DISK] = NULL;
    g_auto(GStrv) args = machine_args(&cold);
    g_autofree char *line = g_strjoinv(" ", args);
    g_autofree char *host = accelerator_describe_host(cold.has_kvm);
    struct stat qemu = {0};
    stat(cold.qemu, &qemu);
    g_autofree char *all =
        g_strdup_printf("%s %s %s %d %jd %jd", line, host, boot_set_id, WIRE_VERSION,
                        (intmax_t)qemu.st_size, (intmax_t)qemu.st_mtime);
    return text_short_hash(all, 32);
}

GBytes *machine_save(Machine *machine, GError **error)
{
    auto_fd stream = begin_migration(machine, "migrate", error);
    if (stream < 0)
        return NULL;

    g_autoptr(GByteArray) state = g_byte_array_new();
    guint8 chunk[65536];
    gint64 deadline = deadline_after(ANSWER_TIMEOUT_MS);
    ssize_t count = -1;
    while (state->len < DEVICE_STATE_LIMIT && fd_wait(stream, POLLIN, deadline) &&
           (count = read(stream, chunk, sizeof chunk)) > 0)
        g_byte_array_append(state, chunk, (guint)count);
    if (count != 0) {
        error_set(error, VMCTL_ERROR_FAILED, "QEMU did not finish saving the machine");
        return NULL;
    }
    return await_migration(machine, error) ? g_byte_array_free_to_bytes(g_steal_pointer(&state))
                                           : NULL;
}

gboolean machine_restore(Machine *machine, GBytes *devices, GError **error)
{
    auto_fd stream = begin_migration(machine, "migrate-incoming", error);
    if (stream < 0)
        return FALSE;
    /* A failure to write shows, with its reason, in QEMU's answer. */
    struct timeval patience = {.tv_sec = ANSWER_TIMEOUT_MS / 1000};
    setsockopt(stream, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    send(stream, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), MSG_NOSIGNAL);
    shutdown(stream, SHUT_WR);
    return await_migration(machine, error) && plug_and_run(machine, error);
}

MachineHealth machine_health(const Machine *machine)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", machine->pid);
    g_autofree char *status = file_read(path, 65536, NULL, NULL);
    static const char pending_label[] = "\nShdPnd:";
    const char *pending = status ? strstr(status, pending_label) : NULL;
    if (!pending || !strstr(status, "\nVmSize:") ||
        g_ascii_strtoull(pending + strlen(pending_label), NULL, 16) & 1U << (SIGKILL - 1))
        return MACHINE_DYING;
    return strstr(status, "\nState:\tT") ? MACHINE_FROZEN : MACHINE_WELL;
}

gboolean machine_explain(Machine *machine, GError **error)
{
    char said[65536];
    ssize_t count = read(machine->console, said, sizeof said);
    gsize length = (gsize)MAX(0, count);
    gsize shown = MIN(length, EXPLANATION_BYTES);
    if (shown > 0 && error && *error) {
        g_autofree char *tail = g_strchomp(text_sanitize_lines(said + length - shown, shown));
        g_autofree char *message = g_steal_pointer(&(*error)->message);
        (*error)->message = g_strconcat(message, "\n", tail, NULL);
    }
    return FALSE;
}
