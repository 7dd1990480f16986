#include "images/base/kernel.h"

#include "common/files.h"
#include "common/json.h"
#include "common/paths.h"
#include "common/process.h"
#include "images/base/archive.h"
#include "images/delta/layer.h"

#include <unistd.h>

#define KERNEL_FORMAT 1
#define ID_DIGITS 16
#define RELEASE_LIMIT 256

static const HostProgram needed[] = {{"apt-get", "apt"}, {"dpkg-deb", "dpkg"}, {"depmod", "kmod"},
                                     {"zstd", "zstd"},   {"xz", "xz-utils"},   {0}};

char *kernel_current(void)
{
    g_autofree char *path = paths_data("kernel.json", NULL);
    json_auto_t *record = json_file_load(path, KERNEL_FORMAT, NULL);
    return g_strdup(json_member_string(record, "id"));
}

char *kernel_release(const char *id)
{
    g_autofree char *path = paths_data("kernels", id, "release", NULL);
    return file_read(path, RELEASE_LIMIT, NULL, NULL);
}

static char *fetch(Progress *progress, GError **error)
{
    g_autofree char *script = program_find("images/base/vmctl-fetch-kernel", error);
    g_autoptr(Workshop) workshop = script ? workshop_new(error) : NULL;
    g_auto(GStrv) environment = debian_archive_environment();
    /* What the guest's init needs before it has a disk. */
    const char *argv[] = {script,           "virtio_mmio",    "virtio_pci", "virtio_blk",
                          "virtio_net",     "virtio_console", "virtiofs",   "ext4",
                          "virtio_balloon", "overlay",        NULL};
    WorkshopMeter meter = {progress, "Fetching the kernel", 0};
    if (!workshop || !host_programs_require(needed, error) ||
        !debian_archive_prepare(workshop, error) ||
        !workshop_run(workshop, argv, environment, &meter, error))
        return NULL;

    g_autofree char *id = file_sha256(workshop_path(workshop, "package.deb"), error);
    if (!id)
        return NULL;
    id[ID_DIGITS] = '\0';
    if (syncfs(workshop->lock) < 0) {
        error_errno(error, "cannot write %s to disk", workshop->path);
        return NULL;
    }
    g_autofree char *folder = paths_data("kernels", id, NULL);
    g_autofree char *path = paths_data("kernel.json", NULL);
    json_auto_t *record = json_pack("{s:s}", "id", id);
    if (!workshop_publish(workshop, "kernel", folder, error) ||
        !json_file_save(path, record, KERNEL_FORMAT, error))
        return NULL;
    return g_steal_pointer(&id);
}

static char *fetch_in_turn(gboolean only_if_missing, Progress *progress, GError **error)
{
    g_autofree char *folder = paths_data("kernels", NULL);
    auto_fd hold = layers_hold(error);
    auto_fd turn = hold < 0 ? -1 : folder_lock_patiently(folder, progress, error);
    if (turn < 0)
        return NULL;
    char *id = only_if_missing ? kernel_current() : NULL;
    if (!id)
        id = fetch(progress, error);
    if (!id)
        g_prefix_error(error, "cannot fetch the guest's kernel: ");
    progress_end(progress);
    return id;
}

char *kernel_update(Progress *progress, GError **error)
{
    return fetch_in_turn(FALSE, progress, error);
}

char *kernel_ensure(Progress *progress, GError **error)
{
    char *id = kernel_current();
    return id ? id : fetch_in_turn(TRUE, progress, error);
}
