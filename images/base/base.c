#include "images/base/base.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "common/text.h"
#include "images/base/archive.h"
#include "images/base/tools.h"
#include "images/delta/ext4.h"
#include "images/delta/layer.h"

#include <unistd.h>

#define PACKAGES                                                                                   \
    "git,nodejs,npm,python3,python3-pip,python3-venv,python3-dev,python-is-python3,gcc,g++,"       \
    "libc6-dev,make,curl,sudo,ca-certificates,procps,less,iproute2,openssh-server,systemd,dbus,"   \
    "kmod,xz-utils,unzip,netbase,tzdata,nano,rsync"
#define EXPECTED_LINES 3900
#define NEEDED_BYTES (G_GUINT64_CONSTANT(5) << 29)

static const HostProgram needed[] = {
    {"mmdebstrap", "mmdebstrap"}, {"unshare", "util-linux"}, {"qemu-img", "qemu-utils"}, {0}};

static gboolean add_namespaces(GStrvBuilder *argv, GError **error)
{
    g_autofree char *unshare = program_find_host("unshare", "util-linux", NULL);
    g_strv_builder_add_many(argv, unshare, "--mount", "--pid", "--kill-child", "--mount-proc",
                            NULL);
    if (geteuid() == 0)
        return TRUE;

    /* The user is root there, and so can reach the workshop; the packages' users are subordinate.
     */
    g_strv_builder_add_many(argv, "--map-root-user", "--map-auto", NULL);
    const char *probe[] = {unshare, "--map-root-user", "--map-auto", "--mount", "true", NULL};
    g_autoptr(GError) failure = NULL;
    return host_programs_require((HostProgram[]){{"newuidmap", "uidmap"}, {0}}, error) &&
           (process_run(probe, NULL, NULL, &failure) ||
            error_set(error, VMCTL_ERROR_REFUSED,
                      "%s; the user needs user namespaces and a range in /etc/subuid and "
                      "/etc/subgid, and 'vmctl doctor' says how to get them",
                      failure->message));
}

static gboolean check_space(const Workshop *workshop, GError **error)
{
    g_autofree char *size = text_format_size(NEEDED_BYTES);
    return path_free_space(workshop->path) >= NEEDED_BYTES ||
           error_set(error, VMCTL_ERROR_FAILED,
                     "it takes %s of free space in %s; free some, perhaps with 'vmctl prune'", size,
                     workshop->path);
}

static char *build_layer(Progress *progress, GError **error)
{
    g_autofree char *script = program_find("images/base/vmctl-build-base", error);
    g_autoptr(Workshop) workshop = script ? workshop_new(error) : NULL;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (!workshop || !host_programs_require(needed, error) || !check_space(workshop, error) ||
        !add_namespaces(builder, error))
        return NULL;
    g_strv_builder_add_many(builder, script, DEBIAN_SUITE, PACKAGES, NULL);
    if (!ext4_add_format_command(builder, workshop, SYSTEM_DISK_BYTES, error) ||
        !debian_archive_prepare(workshop, error) || !base_tools_fetch(workshop, progress, error))
        return NULL;

    g_auto(GStrv) argv = g_strv_builder_end(builder);
    g_auto(GStrv) environment = debian_archive_environment();
    WorkshopMeter meter = {progress, "Building the base image", EXPECTED_LINES};
    if (!workshop_run(workshop, (const char *const *)argv, environment, &meter, error))
        return NULL;
    progress_report(progress, "Sealing the base image", -1);
    json_auto_t *details =
        json_pack("{s:s, s:s}", "image", BASE_IMAGE, "source", "Debian " DEBIAN_SUITE);
    return layer_seal_raw(workshop, NULL, details, error);
}

static Image *build(gboolean only_if_missing, Progress *progress, GError **error)
{
    g_autofree char *folder = paths_data("images", NULL);
    auto_fd hold = layers_hold(error);
    auto_fd turn = hold < 0 ? -1 : folder_lock_patiently(folder, progress, error);
    if (turn < 0)
        return NULL;
    Image *made_meanwhile = only_if_missing ? image_open(BASE_IMAGE, NULL) : NULL;
    g_autofree char *layer = made_meanwhile ? NULL : build_layer(progress, error);
    progress_end(progress);
    if (made_meanwhile)
        return made_meanwhile;
    if (!layer)
        g_prefix_error(error, "cannot build the base image: ");
    return layer ? image_save(BASE_IMAGE, layer, error) : NULL;
}

Image *base_build(Progress *progress, GError **error)
{
    return build(FALSE, progress, error);
}

Image *image_ensure(const char *name, Progress *progress, GError **error)
{
    if (!g_str_equal(name, BASE_IMAGE))
        return image_open(name, error);
    Image *image = image_open(name, NULL);
    return image ? image : build(TRUE, progress, error);
}
