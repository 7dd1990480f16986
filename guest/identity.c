#include "guest/identity.h"

#include "guest/support.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOME_ON_DISK WIRE_GUEST_DATA "/home"
#define SUDOERS "/etc/sudoers.d/vmctl"

GuestUser guest_user;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Makes sure that a line of @path starts with @wanted. If none does, @line is put first, where it
 * wins over any account of the image's with the same number, and lines that start with @stale go.
 */
static bool ensure_line(const char *path, const char *wanted, const char *stale, const char *line)
{
    scoped_memory char *old = guest_read_file(path);
    WireBuffer updated = {0};
    wire_buffer_append(&updated, line, strlen(line));
    bool is_present = false;
    for (const char *at = old; at && *at && !is_present;) {
        size_t length = strcspn(at, "\n");
        length += at[length] == '\n';
        is_present = starts_with(at, wanted);
        if (!starts_with(at, stale))
            wire_buffer_append(&updated, at, length);
        at += length;
    }
    wire_buffer_append(&updated, "", 1);
    bool is_done = is_present || guest_update_file(path, updated.bytes, 0644);
    wire_buffer_clear(&updated);
    return is_done;
}

static bool name_machine(const char *name, const char *machine_id)
{
    scoped_memory char *name_line = guest_format("%s\n", name);
    scoped_memory char *id_line = guest_format("%s\n", machine_id);
    scoped_memory char *hosts_line = guest_format("127.0.1.1 %s\n", name);
    return guest_update_file("/etc/hostname", name_line, 0644) &&
           guest_update_file("/etc/machine-id", id_line, 0444) &&
           ensure_line("/etc/hosts", hosts_line, "127.0.1.1", hosts_line) &&
           ensure_line("/etc/hosts", "127.0.0.1", "127.0.0.1",
                       "127.0.0.1 localhost\n::1 localhost\n") &&
           guest_update_file("/etc/resolv.conf", "nameserver " WIRE_GATEWAY_ADDRESS "\n", 0644);
}

static bool add_account(const char *name, const char *home, bool may_sudo)
{
    const char *shell = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
    scoped_memory char *own = guest_format("%s:", name);
    /* The password is "*" and not "x", so that no line in /etc/shadow is needed. */
    scoped_memory char *account =
        guest_format("%s:*:%u:%u::%s:", name, guest_user.uid, guest_user.gid, home);
    scoped_memory char *account_line = guest_format("%s%s\n", account, shell);
    scoped_memory char *group = guest_format("%s:x:%u:\n", name, guest_user.gid);
    scoped_memory char *rule = guest_format("#%u ALL=(ALL:ALL) NOPASSWD:SETENV: ALL\n"
                                            "Defaults:#%u !env_reset\n",
                                            guest_user.uid, guest_user.uid);
    return ensure_line("/etc/passwd", account, own, account_line) &&
           ensure_line("/etc/group", own, own, group) &&
           (may_sudo ? guest_update_file(SUDOERS, rule, 0440)
                     : unlink(SUDOERS) == 0 || errno == ENOENT || guest_fail("cannot end sudo"));
}

static void copy_skeleton(void)
{
    static const char *const names[] = {".bashrc", ".profile"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        scoped_memory char *source = guest_format("/etc/skel/%s", names[i]);
        scoped_memory char *target = guest_format(HOME_ON_DISK "/%s", names[i]);
        scoped_memory char *content = guest_read_file(source);
        if (content && guest_update_file(target, content, 0644) &&
            chown(target, guest_user.uid, guest_user.gid) < 0)
            unlink(target);
    }
}

static bool mount_home(const char *home)
{
    if (access(HOME_ON_DISK, F_OK) < 0) {
        /* ~/.local is npm's prefix, and npx fails unless it has this folder. */
        if (!guest_make_folders(HOME_ON_DISK "/.local/lib", guest_user.uid, guest_user.gid))
            return false;
        copy_skeleton();
    }
    return guest_mount(HOME_ON_DISK, home, NULL, MS_BIND, NULL);
}

/* A guest that filled or wrecked its disk must still start, so that it can be mended. */
static void complain_unless(bool is_written)
{
    if (!is_written)
        fprintf(stderr, "vmctl-guest: %s\n", guest_failure());
}

bool identity_name_machine(WireFields fields)
{
    const char *name = wire_fields_get(fields, "hostname");
    complain_unless(name_machine(name, wire_fields_get(fields, "machine-id")));
    return sethostname(name, strlen(name)) == 0 || guest_fail("cannot set the host name");
}

bool identity_apply(WireFields fields)
{
    const char *home = wire_fields_get(fields, "home");
    guest_user.uid = (uid_t)wire_fields_number(fields, "uid");
    guest_user.gid = (gid_t)wire_fields_number(fields, "gid");
    complain_unless(
        add_account(wire_fields_get(fields, "user"), home, wire_fields_number(fields, "sudo")));
    return identity_name_machine(fields) && mount_home(home);
}
