#include "guest/java-trust.h"

#include "guest/support.h"

#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEYTOOL "/usr/bin/keytool"
#define PATIENCE_SECONDS "45"
#define IMPORTED "/etc/ssl/certs/java/vmctl-imported"

/* keytool refuses an alias that it has. The options that follow -J make its start short. */
static bool import(const char *path)
{
    scoped_memory char *alias = guest_format("vmctl-%lld", (long long)time(NULL));
    const char *argv[] = {"/usr/bin/timeout",
                          "--signal=KILL",
                          PATIENCE_SECONDS,
                          KEYTOOL,
                          "-importcert",
                          "-noprompt",
                          "-cacerts",
                          "-storepass",
                          "changeit",
                          "-alias",
                          alias,
                          "-file",
                          path,
                          "-J-XX:TieredStopAtLevel=1",
                          "-J-XX:+UseSerialGC",
                          NULL};
    pid_t pid;
    int status;
    return posix_spawn(&pid, argv[0], NULL, NULL, (char **)argv, (char *[]){NULL}) == 0 &&
           waitpid(pid, &status, 0) == pid && status == 0;
}

void java_trust_update(WireFields fields)
{
    const char *path = wire_fields_get(fields, "java-authority");
    if (!path || access(KEYTOOL, X_OK) < 0)
        return;
    scoped_memory char *authority = guest_read_file(path);
    scoped_memory char *imported = guest_read_file(IMPORTED);
    if (!authority || (imported && strcmp(imported, authority) == 0))
        return;
    if (!import(path))
        fputs("vmctl-guest: cannot make Java trust the gateway; run 'sudo update-ca-certificates "
              "-f'\n",
              stderr);
    guest_update_file(IMPORTED, authority, 0644);
}
