/* The machine as the guest sees it, and its processes and firewall as the host's kernel does. */
#include "core/check-plan.h"

#include "common/files.h"

#include <unistd.h>

#define REMEDY "make sure that QEMU and vmctl's programs are the packaged ones, then " CHECK_RESTART

/* Network, block, console, balloon and file system; and the PCI bridge, the port and that device.
 */
#define VIRTIO_DEVICES "0001,0002,0003,0005,001a"
#define PCI_DEVICES "0008,000c,105a"
#define VIRTIO_FS "001a"
#define VIRTIO_VSOCK "0013"

void check_plan_machine(Check *check)
{
    check_add(check, "machine", "seeing the share's device", NULL, "device", "virtio", VIRTIO_FS,
              NULL)
        ->is_control = TRUE;
    check_add(check, "machine", "another virtio device", REMEDY, "other-devices", "virtio",
              VIRTIO_DEVICES, NULL);
    check_add(check, "machine", "another PCI device", REMEDY, "other-devices", "pci", PCI_DEVICES,
              NULL);
    check_add(check, "machine", "a vsock device", REMEDY, "device", "virtio", VIRTIO_VSOCK, NULL);
    check_add(check, "machine", "nested virtualisation", REMEDY, "nested", NULL);
}

static char *read_of(gint64 pid, const char *file)
{
    g_autofree char *path = g_strdup_printf("/proc/%" G_GINT64_FORMAT "/%s", pid, file);
    return file_read(path, 1 << 20, NULL, NULL);
}

static gboolean matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

/* How the process is less confined than it should be, or NULL. */
static const char *find_gap(const char *status, const char *mounts, const char *interfaces)
{
    if (!matches("^Seccomp:\\s+2$", status))
        return "it has no system call filter";
    if (!matches("^NoNewPrivs:\\s+1$", status) || !matches("^CapEff:\\s+0+$", status))
        return "it has privileges, or can gain them";
    if (!matches("^NSpid:.*\\s1$", status))
        return "it sees other processes";
    if (!matches("^\\S+ \\S+ \\S+ / / ro\\S* .*- tmpfs jail ", mounts))
        return "it sees the host's files";
    if (matches("^\\S+ \\S+ \\S+ \\S+ (?!/(usr|s?bin|lib|lib64|etc|dev|proc|vm|cache|shares|run)[/ "
                "]|/ )",
                mounts))
        return "its jail holds more than its own files";
    if (interfaces && matches("^\\s*(?!lo:|tunl0:|sit0:|ip6tnl0:)[^\\s:|]+:", interfaces))
        return "it has a network";
    return NULL;
}

static void inspect_process(Check *check, const char *key, const char *name, gboolean needs_network)
{
    gint64 pid = json_member_int(json_object_get(check->status, "pids"), key);
    g_autofree char *status = read_of(pid, "status");
    g_autofree char *mounts = read_of(pid, "mountinfo");
    g_autofree char *interfaces = needs_network ? NULL : read_of(pid, "net/dev");
    if (!status || !mounts || (!needs_network && !interfaces)) {
        check_note(check, "confinement", name, "inconclusive", NULL, "it is not running");
        return;
    }
    const char *gap = find_gap(status, mounts, interfaces);
    check_note(check, "confinement", name, gap ? "breach" : "pass", REMEDY, gap ? gap : "jailed");
}

void check_inspect_host(Check *check)
{
    g_autofree char *status = read_of(getpid(), "status");
    g_autofree char *mounts = read_of(getpid(), "mountinfo");
    gboolean tells_apart = status && mounts && find_gap(status, mounts, NULL);
    check_note(check, "confinement", "telling a free process",
               tells_apart ? "pass" : "inconclusive", NULL, "vmctl itself is not jailed")
        ->is_control = TRUE;
    inspect_process(check, "qemu", "QEMU", FALSE);
    inspect_process(check, "virtiofsd", "the file server", FALSE);
    inspect_process(check, "gateway", "the gateway", TRUE);

    json_t *firewall = json_object_get(check->witness, "firewall");
    const char *const aspects[][2] = {{"rules", "the nftables rules"},
                                      {"interfaces", "the namespace's interfaces"}};
    for (gsize i = 0; i < G_N_ELEMENTS(aspects); i++) {
        const char *state = json_member_string(firewall, aspects[i][0]);
        const char *outcome = !state                              ? "inconclusive"
                              : g_str_equal(state, "as intended") ? "pass"
                                                                  : "breach";
        check_note(check, "confinement", aspects[i][1], outcome, CHECK_RESTART,
                   state ? state : "they could not be read");
    }
}
