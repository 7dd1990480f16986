/* vmctl-inspect keeps libguestfs, and its many libraries, out of vmctl. inspect.c runs it in a
 * jail.
 *
 *   vmctl-inspect diff USER HOME BASE SYSTEM [DATA]   writes report.json in the workshop
 *   vmctl-inspect pack DISK PATH SHOWN                writes an archive to descriptor 3 */
#include "common/text.h"
#include "images/delta/inspect-private.h"
#include "images/workshop.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#define ARCHIVE_FD 3
#define SCRATCH_FILE_LIMIT (1 << 30)
#define APPLIANCE_MIB 1024

G_DEFINE_AUTOPTR_CLEANUP_FUNC(guestfs_h, guestfs_close)

/* The appliance writes, as it does to replay a crashed VM's journal, only to this overlay. The
 * disk is opened without QEMU's lock, which a running VM holds. */
static gboolean attach(guestfs_h *guest, const char *disk, GError **error)
{
    g_autofree char *name = g_path_get_basename(disk);
    g_autofree char *overlay = g_strconcat(name, ".overlay", NULL);
    g_autofree char *backing = g_strdup_printf(
        "json:{\"driver\":\"qcow2\",\"file\":{\"driver\":\"file\",\"filename\":\"%s\","
        "\"locking\":\"off\"}}",
        disk);
    return (guestfs_disk_create(guest, overlay, "qcow2", -1, GUESTFS_DISK_CREATE_BACKINGFILE,
                                backing, GUESTFS_DISK_CREATE_BACKINGFORMAT, "qcow2", -1) == 0 &&
            guestfs_add_drive_opts(guest, overlay, GUESTFS_ADD_DRIVE_OPTS_FORMAT, "qcow2",
                                   GUESTFS_ADD_DRIVE_OPTS_CACHEMODE, "unsafe", -1) == 0) ||
           guestfs_failure(guest, "cannot open the disk", error);
}

static gboolean launch(guestfs_h *guest, char **disks, const char *const *mount_points,
                       GError **error)
{
    for (char **disk = disks; *disk; disk++) {
        if (!attach(guest, *disk, error))
            return FALSE;
    }
    if (guestfs_launch(guest) < 0)
        return guestfs_failure(guest, "cannot start libguestfs", error);
    for (int i = 0; disks[i] && mount_points[i]; i++) {
        g_autofree char *device = g_strdup_printf("/dev/sd%c", 'a' + i);
        /* The type is named, so that no other file system's driver reads the guest's bytes. */
        if ((mount_points[i][1] && guestfs_mkmountpoint(guest, mount_points[i]) < 0) ||
            guestfs_mount_vfs(guest, "ro,no_prefetch_block_bitmaps", "ext4", device,
                              mount_points[i]) < 0)
            return guestfs_failure(guest, "the disk's file system is damaged", error);
    }
    return TRUE;
}

static gboolean diff(guestfs_h *guest, const char *user, const char *home, char **disks,
                     GError **error)
{
    if (!launch(guest, disks, (const char *[]){BASE_MOUNT, SYSTEM_MOUNT, DATA_MOUNT, NULL}, error))
        return FALSE;
    json_auto_t *report = diff_disks(guest, user, disks[2] ? home : NULL, error);
    return report && (json_dump_file(report, "report.json", JSON_COMPACT) == 0 ||
                      error_errno(error, "cannot write the report"));
}

static gboolean serve(int argc, char **argv, GError **error)
{
    g_autoptr(guestfs_h) guest = guestfs_create();
    struct rlimit scratch = {SCRATCH_FILE_LIMIT, SCRATCH_FILE_LIMIT};
    if (!guest || chdir(WORKSHOP_IN_JAIL) < 0 || setrlimit(RLIMIT_FSIZE, &scratch) < 0)
        return error_errno(error, "cannot set up libguestfs");
    guestfs_set_error_handler(guest, NULL, NULL);
    guestfs_set_autosync(guest, 0);
    guestfs_set_recovery_proc(guest, 0);
    guestfs_set_memsize(guest, APPLIANCE_MIB);

    if ((argc == 6 || argc == 7) && g_str_equal(argv[1], "diff"))
        return diff(guest, argv[2], argv[3], argv + 4, error);
    if (argc == 5 && g_str_equal(argv[1], "pack") && fcntl(ARCHIVE_FD, F_SETFD, FD_CLOEXEC) == 0)
        return launch(guest, (char *[]){argv[2], NULL}, (const char *[]){"/", NULL}, error) &&
               pack_path(guest, argv[3], argv[4], ARCHIVE_FD, error);
    return error_set(error, VMCTL_ERROR_INVALID, "this program is run by 'vmctl delta'");
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    (void)signal(SIGXFSZ, SIG_IGN);
    if (serve(argc, argv, &error))
        return 0;
    g_autofree char *message = text_sanitize(error->message);
    g_printerr("%s\n", message);
    return 1;
}
