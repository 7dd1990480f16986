#include "guest/applets.h"

#include "containment-check/scan.h"
#include "guest/boot.h"
#include "guest/file-access.h"
#include "guest/git-sync.h"
#include "guest/key-agent.h"
#include "guest/ports.h"
#include "guest/runner.h"
#include "guest/sshd.h"
#include "guest/support.h"
#include "wire/install-scripts.h"
#include "wire/protocol.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int applet_nothing(int argc, char **argv)
{
    return 0;
}

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} applets[] = {
    {"git-sync", applet_git_sync},
    {"pack", applet_pack},
    {"unpack", applet_unpack},
    {"share-replay", applet_share_replay},
    {"shell", applet_shell},
    {"list-files", applet_list_files},
    {"read-file", applet_read_file},
    {"write-file", applet_write_file},
    {"sshd", applet_sshd},
    {"nothing", applet_nothing},
    {"containment-check", containment_check_main},
    {"await-systemd", applet_await_systemd},
    {WIRE_RUN_SKIPPED_SCRIPTS, applet_run_skipped_scripts},
    {"port-connect", applet_port_connect},
    {"port-listen", applet_port_listen},
    {"key-agent", applet_key_agent},
    {"-Y", applet_git_signer},
};

/* The best shell that the image has. It is no login shell, since /etc/profile resets PATH. */
int applet_shell(int argc, char **argv)
{
    for (char **shell = (char *[]){"bash", "sh", NULL}; *shell; shell++) {
        argv[0] = *shell;
        execvp(*shell, argv);
    }
    fputs("vmctl: this image has no shell; run a program with 'vmctl exec'\n", stderr);
    return WIRE_STATUS_NOT_FOUND;
}

int main(int argc, char **argv)
{
    if (argc > 0 && strcmp(argv[0], WIRE_SCRIPT_SHELL) == 0)
        return applet_script_shell(argc, argv);
    for (size_t i = 0; argc > 1 && i < COUNT_OF(applets); i++) {
        if (strcmp(argv[1], applets[i].name) == 0)
            return applets[i].run(argc - 1, argv + 1);
    }
    if (getpid() != 1) {
        fputs("vmctl-guest: no such applet; this program is run by vmctl\n", stderr);
        return WIRE_STATUS_NOT_FOUND;
    }

    int port = boot_prepare();
    if (port >= 0)
        runner_serve(port);
    fprintf(stderr, "vmctl-guest: %s\n", guest_failure());
    return 1;
}
