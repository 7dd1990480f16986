#include "guest/sshd.h"

#include "guest/support.h"
#include "wire/protocol.h"
#include "wire/ssh.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define SSHD "/usr/sbin/sshd"
#define EMPTY_FOLDER "/run/sshd" /* which sshd wants for its unprivileged half */
#define HOST_KEY_PATH "/run/vmctl/ssh/host_key"
#define USER_KEY_PATH "/run/vmctl/ssh/authorized_keys"

/* The first three are root's, and sshd sets the user's. */
static bool is_for_sessions(const char *variable)
{
    static const char *const others[] = {"HOME=", "USER=", "LOGNAME=", WIRE_SSH_PREFIX};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (strncmp(variable, others[i], strlen(others[i])) == 0)
            return false;
    }
    return true;
}

/* sshd starts a session with none of its own environment, but a session needs what every other
 * command has: placeholders, trusted certificates, PATH. */
static char *environment_option(void)
{
    WireBuffer option = {0};
    wire_buffer_append(&option, "-oSetEnv", strlen("-oSetEnv"));
    for (char **variable = environ; *variable; variable++) {
        if (!is_for_sessions(*variable))
            continue;
        wire_buffer_append(&option, " \"", 2);
        for (const char *at = *variable; *at; at++) {
            if (*at == '"' || *at == '\\')
                wire_buffer_append(&option, "\\", 1);
            wire_buffer_append(&option, at, 1);
        }
        wire_buffer_append(&option, "\"", 1);
    }
    wire_buffer_append(&option, "", 1);
    return wire_buffer_front(&option);
}

int applet_sshd(int argc, char **argv)
{
    const char *host_key = getenv(WIRE_SSH_HOST_KEY);
    const char *user_key = getenv(WIRE_SSH_USER_KEY);
    if (!host_key || !user_key || access(SSHD, X_OK) < 0) {
        fputs("vmctl: the guest has no " SSHD "; install openssh-server in it\n", stderr);
        return WIRE_STATUS_NOT_FOUND;
    }
    /* An editor opens several connections at once. The lock goes with the exec. */
    scoped_fd lock =
        guest_make_folders(EMPTY_FOLDER, 0, 0) ? open(EMPTY_FOLDER, O_RDONLY | O_CLOEXEC) : -1;
    if (lock >= 0 && flock(lock, LOCK_EX) == 0 &&
        guest_update_file(HOST_KEY_PATH, host_key, 0600) &&
        guest_update_file(USER_KEY_PATH, user_key, 0644)) {
        scoped_memory char *environment = environment_option();
        execl(SSHD, SSHD, "-i", "-f/dev/null", "-h" HOST_KEY_PATH,
              "-oAuthorizedKeysFile=" USER_KEY_PATH, "-oAuthenticationMethods=publickey",
              "-oSubsystem=sftp internal-sftp", "-oPrintMotd=no", "-oPrintLastLog=no",
              "-oAcceptEnv=COLORTERM", "-oMaxSessions=64", environment, NULL);
        guest_fail("cannot run " SSHD);
    }
    fprintf(stderr, "vmctl: %s\n", guest_failure());
    return WIRE_STATUS_FAILED;
}
