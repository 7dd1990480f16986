/* The user's name, and what signing and GitHub need, for every repository of the guest's, not only
 * the shared ones. They stand in for git's system file, which they include, so that the guest's own
 * settings win and no file of the image is touched. A VM that has none of them pays nothing. */
#include "core/parts.h"

#include "core/github.h"
#include "core/keys.h"
#include "core/part-secrets.h"

#define CONFIG_PATH "/run/vmctl/gitconfig"
#define CONFIG_FIELD CONFIG_PATH "\n[include]\n\tpath = /etc/gitconfig\n%s"

static char *written;

static char *wanted(Supervisor *supervisor)
{
    GString *config = g_string_new(NULL);
    part_git_add_identity(config);
    keys_add_git_config(supervisor_settings(supervisor), config);
    github_add_git_config(part_secrets_stored(), config);
    return g_string_free(config, FALSE);
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    written = wanted(supervisor);
    /* Saved memory may hold the file as it was before a change. */
    if (*written || supervisor_woken_from(supervisor))
        wire_fields_add(fields, "file", CONFIG_FIELD, written);
}

/* The guest handles frames in order, so the file is there before any later command starts. */
static gboolean reload(Supervisor *supervisor, GError **error)
{
    g_autofree char *earlier = written;
    written = wanted(supervisor);
    if (g_str_equal(written, earlier))
        return TRUE;
    WireBuffer fields = {0};
    wire_fields_add(&fields, "file", CONFIG_FIELD, written);
    guest_port_request(supervisor_guest_port(supervisor), "write-files", &fields, NULL, NULL);
    wire_buffer_clear(&fields);
    return TRUE;
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    if (*written)
        wire_fields_add(fields, "env", "GIT_CONFIG_SYSTEM=" CONFIG_PATH);
}

const SupervisorPart part_git_config = {
    .guest_setup = guest_setup, .environment = environment, .reload = reload};
