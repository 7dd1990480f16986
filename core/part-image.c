/* What the guest has from its image and its kernel: variables, modules, and the choice of init. */
#include "core/parts.h"

#include "core/shares.h"
#include "images/base/image.h"

#include <stdlib.h>

static json_t *details;

static gboolean start(Supervisor *supervisor, GError **error)
{
    json_t *disks = json_object_get(supervisor_vm(supervisor)->record, "disks");
    details = image_details(json_member_string(disks, "system"), error);
    g_autofree char *modules =
        details ? realpath(supervisor_boot_set(supervisor)->modules, NULL) : NULL;
    if (details && !modules)
        return error_errno(error, "cannot use %s", supervisor_boot_set(supervisor)->modules);
    Share share = {.name = WIRE_MODULES_SHARE, .host_path = modules, .read_only = TRUE};
    return details && shares_add(supervisor, &share, error);
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    wire_fields_add(fields, "init", "%s",
                    settings_text(supervisor_settings(supervisor), "vm.init"));
}

/* The user, the registries and the trust store are vmctl's, whatever the image had in mind. */
static gboolean is_set(const WireBuffer *fields, const char *variable)
{
    WireFields earlier = wire_fields_of(fields);
    for (const char *set; (set = wire_fields_next(&earlier, "env"));) {
        if (strncmp(set, variable, strcspn(variable, "=") + 1) == 0)
            return TRUE;
    }
    return FALSE;
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    gsize index;
    json_t *each;
    json_array_foreach (json_object_get(details, "environment"), index, each) {
        const char *variable = json_string_value(each);
        if (g_str_has_prefix(variable, "PATH="))
            wire_fields_add(fields, "env", "PATH=%s/.local/bin:%s", g_get_home_dir(),
                            variable + strlen("PATH="));
        else if (!is_set(fields, variable) || g_str_has_prefix(variable, "LANG="))
            wire_fields_add(fields, "env", "%s", variable);
    }
}

static void describe(Supervisor *supervisor, json_t *status)
{
    json_object_set(status, "image", json_object_get(details, "image"));
}

static void stop(Supervisor *supervisor)
{
    g_clear_pointer(&details, json_decref);
}

const SupervisorPart part_image = {.start = start,
                                   .guest_setup = guest_setup,
                                   .environment = environment,
                                   .describe = describe,
                                   .stop = stop};
