/* Who the guest and its user are, and the environment that follows from that. */
#include "core/parts.h"

#include "common/text.h"

#include <unistd.h>

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The name goes into /etc/passwd, whose separators it must not hold. */
static char *user_name(void)
{
    return g_strdelimit(g_strdup(g_get_user_name()), ":\n", '_');
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    Vm *vm = supervisor_vm(supervisor);
    const char *machine_id = json_member_string(vm->record, "machine_id");
    g_autofree char *seed = text_random_hex(32);
    g_autofree char *name = user_name();
    wire_fields_add(fields, "seed", "%s", seed);
    wire_fields_add(fields, "hostname", "%s", vm_name(vm));
    wire_fields_add(fields, "machine-id", "%s", machine_id ? machine_id : "");
    wire_fields_add(fields, "user", "%s", name);
    wire_fields_add(fields, "uid", "%u", getuid());
    wire_fields_add(fields, "gid", "%u", getgid());
    wire_fields_add(fields, "home", "%s", g_get_home_dir());
    wire_fields_add(fields, "sudo", "%d",
                    settings_bool(supervisor_settings(supervisor), "vm.sudo"));
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    g_autofree char *name = user_name();
    wire_fields_add(fields, "env", "PATH=%s/.local/bin:" SYSTEM_PATH, g_get_home_dir());
    wire_fields_add(fields, "env", "HOME=%s", g_get_home_dir());
    wire_fields_add(fields, "env", "USER=%s", name);
    wire_fields_add(fields, "env", "LOGNAME=%s", name);
    wire_fields_add(fields, "env", "LANG=C.UTF-8");
    wire_fields_add(fields, "env", "VMCTL_VM=%s", vm_name(supervisor_vm(supervisor)));
}

const SupervisorPart part_identity = {.guest_setup = guest_setup, .environment = environment};
