/* What the guest has from its image and its kernel: variables, modules, and the choice of init. */
#include "core/parts.h"

#include "images/base/image.h"

static json_t *details;

static gboolean start(Supervisor *supervisor, GError **error)
{
    json_t *disks = json_object_get(supervisor_vm(supervisor)->record, "disks");
    return (details = image_details(json_member_string(disks, "system"), error)) != NULL;
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    wire_fields_add(fields, "init", "%s",
                    settings_text(supervisor_settings(supervisor), "vm.init"));
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    gsize index;
    json_t *each;
    json_array_foreach (json_object_get(details, "environment"), index, each) {
        const char *variable = json_string_value(each);
        /* The user is the host's, not the one whom the image had in mind. */
        if (g_str_has_prefix(variable, "PATH="))
            wire_fields_add(fields, "env", "PATH=%s/.local/bin:%s", g_get_home_dir(),
                            variable + strlen("PATH="));
        else if (!g_str_has_prefix(variable, "HOME=") && !g_str_has_prefix(variable, "USER="))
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
