#include "core/doctor.h"

#include "common/files.h"
#include "common/jail.h"
#include "common/paths.h"
#include "common/process.h"
#include "common/text.h"
#include "core/accelerator.h"
#include "gateway/gateway.h"
#include "systemd/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MS 30000
#define COMFORTABLE_SPACE ((guint64)5 << 30)
#define COMFORTABLE_WATCHES 30000
#define QEMU "qemu-system-x86_64"

typedef enum { RESULT_OK, RESULT_WARNING, RESULT_FAILED } Result;

typedef struct {
    char *detail, *remedy;
} Finding;

/* Returns @result, so that a verdict is one statement. */
G_GNUC_PRINTF(4, 5)
static Result conclude(Finding *finding, Result result, const char *remedy, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    finding->detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    finding->remedy = g_strdup(remedy);
    return result;
}

/* vmctl's errors give the cause and, after a semicolon, the remedy. @remedy overrides that. */
static Result conclude_from(Finding *finding, Result result, const char *remedy, GError *error)
{
    g_auto(GStrv) halves = g_strsplit(error->message, "; ", 2);
    return conclude(finding, result, remedy ? remedy : halves[1], "%s", halves[0]);
}

/* -1 if the kernel has no such setting. */
static gint64 read_sysctl(const char *name)
{
    g_autofree char *path = g_build_filename("/proc/sys", name, NULL);
    g_autofree char *text = file_read(path, 64, NULL, NULL);
    return text ? g_ascii_strtoll(text, NULL, 10) : -1;
}

/* Each copy of vmctl, installed or in a checkout, needs a profile of its own. */
static char *apparmor_profile_name(const char *program)
{
    g_autofree char *hash = text_short_hash(program, 8);
    return g_str_equal(program, BINDIR "/vmctl") ? g_strdup("vmctl")
                                                 : g_strconcat("vmctl-", hash, NULL);
}

char *doctor_apparmor_profile(const char *program)
{
    g_autofree char *name = apparmor_profile_name(program);
    GString *profile = g_string_new(NULL);
    g_string_printf(profile, "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile %s \"", name);
    /* Octal escapes keep quotes and AppArmor's wildcards in a path from meaning anything. */
    for (const char *at = program; *at; at++) {
        if (g_ascii_isalnum(*at) || strchr("/._- ", *at))
            g_string_append_c(profile, *at);
        else
            g_string_append_printf(profile, "\\%03o", (guchar)*at);
    }
    g_string_append(profile, "\" flags=(unconfined) {\n  userns,\n"
                             "  include if exists <local/vmctl>\n}\n");
    return g_string_free(profile, FALSE);
}

static char *namespace_remedy(void)
{
    if (read_sysctl("kernel/apparmor_restrict_unprivileged_userns") == 1) {
        g_autofree char *self = program_self();
        g_autofree char *profile = doctor_apparmor_profile(self);
        g_autofree char *name = apparmor_profile_name(self);
        return g_strdup_printf("# AppArmor restricts user namespaces. This allows them to vmctl.\n"
                               "sudo tee /etc/apparmor.d/%s <<'END'\n%sEND\n"
                               "sudo apparmor_parser --replace /etc/apparmor.d/%s",
                               name, profile, name);
    }
    if (read_sysctl("kernel/unprivileged_userns_clone") == 0)
        return g_strdup("sudo sysctl kernel.unprivileged_userns_clone=1");
    if (read_sysctl("user/max_user_namespaces") == 0)
        return g_strdup("sudo sysctl user.max_user_namespaces=15000");
    return g_strdup("run vmctl outside this container or chroot, or let it make user, mount, PID "
                    "and network namespaces");
}

/* Runs @argv in @jail to its end. A failure's message has what it printed. */
static gboolean run_jailed(Jail *jail, const char *const *argv, GError **error)
{
    auto_fd output = memfd_create("output", MFD_CLOEXEC);
    jail_set_output(jail, output);
    GPid pid = jail_spawn(jail, argv, error);
    int status = pid < 0 ? 0 : process_reap(pid, PATIENCE_MS);
    if (status == 0)
        return pid >= 0;
    char said[1024] = "";
    g_autofree char *end = process_describe_end(status);
    return error_set(error, VMCTL_ERROR_FAILED, "%s %s: %s", argv[0], end,
                     pread(output, said, sizeof said - 1, 0) > 0 ? g_strchomp(said) : "no output");
}

static Result check_namespaces(Finding *finding)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Jail) jail = jail_new();
    g_autofree char *program = program_find_host("true", "coreutils", &error);
    if (program && run_jailed(jail, (const char *[]){program, NULL}, &error))
        return conclude(finding, RESULT_OK, NULL, "a program ran in a jail");
    g_autofree char *remedy = namespace_remedy();
    return conclude_from(finding, RESULT_FAILED, program ? remedy : NULL, error);
}

static Result check_qemu(Finding *finding)
{
    static const char script[] = "quit\n";
    g_autoptr(GError) error = NULL;
    g_autoptr(Jail) jail = jail_new();
    g_autofree char *version = NULL;
    g_autofree char *devices = NULL;
    auto_fd ours = -1;
    auto_fd theirs = -1;
    g_autofree char *qemu = program_find_host(QEMU, "qemu-system-x86", &error);
    if (!qemu || !socket_pair(&ours, &theirs, &error))
        return conclude_from(finding, RESULT_FAILED, NULL, error);

    fd_write_all(ours, script, strlen(script));
    g_autofree char *monitor = g_strdup_printf("socket,id=m,fd=%d", jail_pass_fd(jail, theirs));
    g_autofree char *options =
        g_strconcat("-nodefaults -no-user-config -display none -S -sandbox on -bios qboot.rom "
                    "-machine microvm,pcie=on -mon chardev=m -chardev ",
                    monitor, NULL);
    g_auto(GStrv) words = g_strsplit(options, " ", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, qemu);
    g_strv_builder_addv(builder, (const char **)words);
    g_auto(GStrv) argv = g_strv_builder_end(builder);

    const char *remedy = "install QEMU 7.2 or later under /usr, from the package qemu-system-x86";
    if (!process_run((const char *[]){qemu, "--version", NULL}, NULL, &version, &error) ||
        !process_run((const char *[]){qemu, "-device", "help", NULL}, NULL, &devices, &error) ||
        !run_jailed(jail, (const char *const *)argv, &error))
        return conclude_from(finding, RESULT_FAILED, remedy, error);
    version[strcspn(version, "(\n")] = '\0';
    if (!strstr(devices, "vhost-user-fs-pci"))
        return conclude(finding, RESULT_FAILED, remedy, "%s has no virtiofs", g_strchomp(version));
    return conclude(finding, RESULT_OK, NULL, "%s ran a jailed microvm", g_strchomp(version));
}

static Result check_tap(Finding *finding)
{
    GPid child = fork();
    if (child == 0) {
        struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
        int fd = jail_unshare(CLONE_NEWNET) ? open("/dev/net/tun", O_RDWR | O_CLOEXEC) : -1;
        _exit(fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0 ? 0 : errno);
    }
    int number = child < 0 ? errno : WEXITSTATUS(process_reap(child, PATIENCE_MS));
    if (number == 0)
        return conclude(finding, RESULT_OK, NULL, "made one in a private network namespace");
    return conclude(finding, RESULT_FAILED,
                    "sudo modprobe tun && sudo chmod 666 /dev/net/tun, which is its usual mode",
                    "cannot make one with /dev/net/tun: %s", g_strerror(number));
}

static void ignore_event(const char *kind, json_t *fields, void *unused)
{
}

static Result check_gateway(Finding *finding)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *folder = g_dir_make_tmp("vmctl-doctor-XXXXXX", &error);
    Gateway *gateway = folder ? gateway_start(folder, ignore_event, NULL, &error) : NULL;
    gboolean works = gateway && gateway_await_ready(gateway, &error);
    g_clear_pointer(&gateway, gateway_free);
    if (folder)
        folder_remove_tree(folder, NULL);
    if (works)
        return conclude(finding, RESULT_OK, NULL, "ran behind nftables rules of its own");
    const char *modules = "sudo modprobe --all nf_tables nft_tproxy nft_reject_inet";
    return conclude_from(finding, RESULT_FAILED,
                         error_is(error, VMCTL_ERROR_NOT_FOUND) ? NULL : modules, error);
}

static Result check_accelerator(Finding *finding)
{
    if (accelerator_has_kvm())
        return conclude(finding, RESULT_OK, NULL, "KVM");
    gboolean is_forbidden =
        accelerator_can_virtualise() && access("/dev/kvm", R_OK | W_OK) < 0 && errno == EACCES;
    return conclude(finding, RESULT_WARNING,
                    is_forbidden ? "sudo adduser $USER kvm, then log in again"
                                 : "turn virtualisation on in the firmware, or nested "
                                   "virtualisation if this machine is a VM",
                    "no usable KVM, so guests are emulated and their programs run slowly");
}

static Result check_programs(Finding *finding)
{
    static const struct {
        const char *name, *package;
    } programs[] = {
        {"git", "git"},     {"qemu-img", "qemu-utils"},   {"mke2fs", "e2fsprogs"},
        {"curl", "curl"},   {"mmdebstrap", "mmdebstrap"}, {"newuidmap", "uidmap"},
        {"depmod", "kmod"}, {"unshare", "util-linux"},    {"zstd", "zstd"},
        {"xz", "xz-utils"}, {"apt-get", "apt"},           {"dpkg-deb", "dpkg"},
    };
    g_autoptr(GString) names = g_string_new(NULL);
    g_autoptr(GString) remedy = g_string_new("sudo apt-get install");
    for (gsize i = 0; i < G_N_ELEMENTS(programs); i++) {
        g_autofree char *path = program_find_host(programs[i].name, programs[i].package, NULL);
        if (path)
            continue;
        g_string_append_printf(names, " %s", programs[i].name);
        g_string_append_printf(remedy, " %s", programs[i].package);
    }
    if (names->len > 0)
        return conclude(finding, RESULT_FAILED, remedy->str, "missing:%s", names->str);
    return conclude(finding, RESULT_OK, NULL, "git and the tools that build images are there");
}

static Result check_subordinate_ids(Finding *finding)
{
    if (geteuid() == 0)
        return conclude(finding, RESULT_OK, NULL, "root needs none");
    g_autoptr(GError) error = NULL;
    const char *argv[] = {"unshare", "--map-root-user", "--map-auto", "--mount", "true", NULL};
    if (process_run(argv, NULL, NULL, &error))
        return conclude(finding, RESULT_OK, NULL, "mapped, as building an image needs");
    return conclude_from(finding, RESULT_FAILED,
                         "with a range that /etc/subuid and /etc/subgid give to nobody else:\n"
                         "sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 "
                         "$USER",
                         error);
}

static Result check_state(Finding *finding)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *folder = paths_data("vms", NULL);
    g_autofree char *name = g_strdup_printf(".doctor-%d", getpid());
    g_autofree char *path = paths_data(name, NULL);
    auto_fd lock = folder_make(folder, &error) ? file_lock(path, FALSE, &error) : -1;
    gboolean works = lock >= 0 && file_replace(path, name, strlen(name), &error);
    unlink(path);
    if (!works)
        return conclude_from(finding, RESULT_FAILED,
                             "make it writable, or point VMCTL_HOME at a local folder that is",
                             error);
    guint64 space = path_free_space(folder);
    g_autofree char *size = text_format_size(space);
    gboolean is_tight = space < COMFORTABLE_SPACE;
    return conclude(finding, is_tight ? RESULT_WARNING : RESULT_OK,
                    is_tight ? "free some space, perhaps with 'vmctl prune'" : NULL,
                    "%s free in %s", size, folder);
}

static Result check_file_events(Finding *finding)
{
    auto_fd fd = inotify_init1(IN_CLOEXEC);
    if (fd < 0 || inotify_add_watch(fd, "/usr", IN_CREATE) < 0)
        return conclude(finding, RESULT_FAILED,
                        "sudo sysctl fs.inotify.max_user_instances=1024 "
                        "fs.inotify.max_user_watches=524288",
                        "cannot watch a folder: %s", g_strerror(errno));
    gint64 watches = read_sysctl("fs/inotify/max_user_watches");
    gboolean is_tight = watches < COMFORTABLE_WATCHES;
    return conclude(finding, is_tight ? RESULT_WARNING : RESULT_OK,
                    is_tight ? "sudo sysctl fs.inotify.max_user_watches=524288" : NULL,
                    "up to %" G_GINT64_FORMAT " folders can be watched", watches);
}

static Result check_systemd(Finding *finding)
{
    const char *linger = "loginctl enable-linger";
    if (!unit_manager_is_present())
        return conclude(finding, RESULT_WARNING, linger,
                        "no user manager, so VMs run detached, with no cgroup to limit them");
    g_autoptr(GError) error = NULL;
    g_autofree char *instance = g_strdup_printf("doctor-%d", getpid());
    UnitLimits limits = {.memory = 64 << 20, .cpus = 1, .tasks = 8};
    if (!unit_start(instance, (const char *[]){"/bin/true", NULL}, &limits, &error))
        return conclude_from(finding, RESULT_FAILED, "see 'systemctl --user status'", error);

    g_autofree char *path = g_strdup_printf(
        "/sys/fs/cgroup/user.slice/user-%u.slice/user@%u.service/cgroup.controllers", getuid(),
        getuid());
    g_autofree char *controllers = file_read(path, 4096, NULL, NULL);
    g_auto(GStrv) delegated = g_strsplit_set(controllers ? controllers : "", " \n", -1);
    for (const char **name = (const char *[]){"memory", "cpu", "pids", NULL}; *name; name++) {
        if (!g_strv_contains((const char *const *)delegated, *name))
            return conclude(
                finding, RESULT_WARNING,
                "boot with cgroup v2, and give user@.service 'Delegate=cpu memory pids'",
                "units run, but their %s limit is not enforced", *name);
    }
    g_autofree char *mark = g_build_filename("/var/lib/systemd/linger", g_get_user_name(), NULL);
    if (access(mark, F_OK) < 0)
        return conclude(finding, RESULT_WARNING, linger, "VMs stop when your last session ends");
    return conclude(finding, RESULT_OK, NULL, "a user unit ran with limits");
}

static const struct {
    const char *name;
    Result (*run)(Finding *finding);
    const char *needs; /* an earlier check, without which this one would only fail the same way */
} checks[] = {
    {"namespaces", check_namespaces, NULL},
    {"qemu", check_qemu, "namespaces"},
    {"tap", check_tap, "namespaces"},
    {"gateway", check_gateway, "tap"},
    {"programs", check_programs, NULL},
    {"subordinate-ids", check_subordinate_ids, "namespaces"},
    {"state-folder", check_state, NULL},
    {"file-events", check_file_events, NULL},
    {"accelerator", check_accelerator, NULL},
    {"systemd", check_systemd, NULL},
};

json_t *doctor_examine(void)
{
    static const char *const result_names[] = {"ok", "warning", "failed"};
    json_t *findings = json_array();
    g_autoptr(GHashTable) passed = g_hash_table_new(g_str_hash, g_str_equal);
    for (gsize i = 0; i < G_N_ELEMENTS(checks); i++) {
        Finding finding = {0};
        const char *needs = checks[i].needs;
        Result result =
            needs && !g_hash_table_contains(passed, needs)
                ? conclude(&finding, RESULT_WARNING, NULL, "not tried without %s", needs)
                : checks[i].run(&finding);
        if (result == RESULT_OK)
            g_hash_table_add(passed, (gpointer)checks[i].name);
        g_autofree char *raw_detail = finding.detail;
        g_autofree char *remedy = finding.remedy;
        g_autofree char *detail = g_utf8_make_valid(raw_detail, -1);
        json_array_append_new(findings,
                              json_pack("{ss ss ss ss?}", "name", checks[i].name, "result",
                                        result_names[result], "detail", detail, "remedy", remedy));
    }
    return findings;
}

gboolean doctor_found_failure(const json_t *findings)
{
    for (gsize i = 0; i < json_array_size(findings); i++) {
        if (g_str_equal(json_member_string(json_array_get(findings, i), "result"), "failed"))
            return TRUE;
    }
    return FALSE;
}
