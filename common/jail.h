/* Runs a program in namespaces of its own, with no capability and no way to gain one.
 *
 * Its root is a read-only tmpfs that holds the host's /usr, read-only, a few harmless devices, and
 * whatever jail_bind() adds. It has no network and an empty environment, sees no other process,
 * and dies with the thread that started it. It keeps the user's IDs. It is PID 1 in its namespace,
 * so the only signals that reach it are SIGKILL and those that it handles. */
#pragma once

#include "common/error.h"

typedef struct Jail Jail;

typedef enum {
    JAIL_WRITABLE = 1 << 0,
    JAIL_OPTIONAL = 1 << 1, /* left out if the host has no such path */
} JailBindFlags;

Jail *jail_new(void);
void jail_free(Jail *jail);

/* Shows the host's file or folder at @jail_path. */
void jail_bind(Jail *jail, const char *host_path, const char *jail_path, JailBindFlags flags);

/* Passes a copy of @fd, which must stay open until jail_spawn(), and returns its number in the
 * jail: 3 for the first, and so on. */
int jail_pass_fd(Jail *jail, int fd);

/* Standard output and error go to @fd, which is borrowed, instead of /dev/null. */
void jail_set_output(Jail *jail, int fd);
void jail_setenv(Jail *jail, const char *name, const char *value);
void jail_keep_host_network(Jail *jail);

/* Mounts a /proc that shows only the jail. */
void jail_mount_proc(Jail *jail);

/* @argv[0] is a path on the host, which the jail need not hold. Returns once the program runs, or
 * with -1. The caller reaps the child. */
GPid jail_spawn(Jail *jail, const char *const *argv, GError **error);

/* For a freshly forked child: enters a new user namespace, as the same user but with every
 * capability, along with the CLONE_NEW* @namespaces. Async-signal-safe; sets errno on failure. */
gboolean jail_unshare(int namespaces);

/* Explains that @step failed with errno for want of usable user namespaces. Returns FALSE. */
gboolean jail_error(GError **error, const char *step);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Jail, jail_free)
