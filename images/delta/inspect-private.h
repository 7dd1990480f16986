/* What the files of vmctl-inspect share. */
#pragma once

#include "common/json.h"

#include <guestfs.h>
#include <sys/stat.h>

/* Where a comparison mounts its disks in the appliance. */
#define BASE_MOUNT "/base"
#define SYSTEM_MOUNT "/system"
#define DATA_MOUNT "/data"

typedef struct guestfs_statns Status;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Status, guestfs_free_statns)

/* Sets @error to "@what: " and libguestfs's last complaint. Returns FALSE. */
gboolean guestfs_failure(guestfs_h *guest, const char *what, GError **error);

/* A regular file of at most 64 MiB, or NULL. The caller frees it. */
char *guest_file_read(guestfs_h *guest, const char *mount_point, const char *path);

typedef struct {
    char *path; /* from the listed folder, starting with a slash */
    mode_t mode;
    gint64 inode, size, uid, gid;
    gint64 modified, modified_ns, changed, changed_ns;
} Entry;

/* The Entry of everything beneath @folder, each folder directly before what it holds. */
GArray *listing_read(guestfs_h *guest, const char *folder, GError **error);
void entry_describe(Entry *entry, const Status *status);

/* The order of a listing. */
int path_compare(const char *one, const char *other);

/* How a file at @path could make an attack outlast a restart, or NULL. @path starts with "~" if it
 * is in the user's home folder. */
const char *risk_of(const char *path, mode_t mode);

/* The Debian packages that were asked for on the system disk and not on the base. */
json_t *packages_added(guestfs_h *guest);

typedef struct {
    char *package;
    gint64 installed;
} Owner;

/* A table from paths to Owners. */
GHashTable *owners_new(void);

/* If @entry of the system disk is a package's list of files, adds those to @owners. */
void owners_learn(GHashTable *owners, guestfs_h *guest, const Entry *entry);

/* As inspect_diff() describes it. @home is NULL if the data disk is not mounted. */
json_t *diff_disks(guestfs_h *guest, const char *user, const char *home, GError **error);

/* @shown is how the user knows @path. */
gboolean pack_path(guestfs_h *guest, const char *path, const char *shown, int out_fd,
                   GError **error);
