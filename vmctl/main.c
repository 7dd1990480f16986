#include "config.h"

#include "tui/dashboard.h"
#include "vmctl/help.h"
#include "vmctl/terminal-user.h"
#include "wire/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* A closed standard stream would otherwise become the next file that we open. */
static void fill_standard_streams(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

static gboolean run(Invocation *invocation, GError **error)
{
    if (invocation_has(invocation, "version")) {
        puts(PACKAGE_STRING);
        return TRUE;
    }
    if (!invocation->verb) {
        if (!invocation_has(invocation, "help") && dashboard_can_open())
            return dashboard_run(invocation->target.name, error);
        help_print_all();
        return TRUE;
    }
    if (invocation_has(invocation, "help")) {
        help_print_verb(invocation->verb);
        return TRUE;
    }

    g_autofree char *folder = getcwd(NULL, 0);
    if (!folder && (invocation->verb->flags & VERB_COMMAND) && !invocation->target.name)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "the current folder is gone; change to one that exists");
    invocation->target.folder = folder ? folder : "/";
    invocation->user = terminal_user(invocation_has(invocation, "yes"));
    return invocation->verb->run(invocation, error);
}

int main(int argc, char **argv)
{
    fill_standard_streams();
    signal(SIGPIPE, SIG_IGN);
    static Invocation invocation;
    g_autoptr(GError) error = NULL;
    if (invocation_parse(&invocation, argc, argv, &error) && run(&invocation, &error) &&
        (fflush(stdout) == 0 || errno == EPIPE || error_errno(&error, "cannot write the output")))
        return invocation.status;
    terminal_user_tell(error->message);
    return invocation.verb && (invocation.verb->flags & VERB_OWN_STATUS) ? WIRE_STATUS_FAILED : 1;
}
