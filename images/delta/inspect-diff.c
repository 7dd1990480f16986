/* The system disk began as a copy of the base, block for block. So a file is unchanged if it is the
 * same inode with the same change time, and no content need be read. */
#include "common/files.h"
#include "images/delta/inspect-private.h"
#include "wire/protocol.h"

#define HOME_ON_DISK DATA_MOUNT "/home"

typedef struct {
    const Entry *entry;
    const char *change;
    gboolean in_home;
} Change;

typedef struct {
    guestfs_h *guest;
    const char *user, *home;
    GArray *changes;
    GHashTable *owners;
} Diff;

/* Every start writes these anew, so nothing that a guest puts in them lasts. */
static const char *const rewritten[] = {"/etc/hostname",    "/etc/machine-id",
                                        "/etc/resolv.conf", "/etc/sudoers.d/vmctl",
                                        "/etc/yarnrc",      NULL};

static gboolean is_same(const Entry *old, const Entry *new)
{
    if (old->mode != new->mode || old->uid != new->uid || old->gid != new->gid)
        return FALSE;
    return S_ISDIR(new->mode) ||
           (old->inode == new->inode && old->size == new->size && old->modified == new->modified &&
            old->changed == new->changed && old->changed_ns == new->changed_ns);
}

static char *read_without_lines(const Diff *diff, const char *mount_point, const char *path,
                                const char *pattern)
{
    g_autofree char *text = guest_file_read(diff->guest, mount_point, path);
    g_autoptr(GRegex) lines = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    return text ? g_regex_replace_literal(lines, text, -1, 0, "", 0, NULL) : NULL;
}

/* Whether all that differs is what vmctl does to give the guest its name and its user. */
static gboolean is_vmctls_own(const Diff *diff, const Entry *entry, gboolean in_home)
{
    const char *path = entry->path;
    if (!S_ISREG(entry->mode) || (entry->mode & (S_ISUID | S_ISGID | S_IWOTH)))
        return FALSE;
    if (in_home && g_str_equal(path, WIRE_PNPM_RC)) {
        g_autofree char *text = guest_file_read(diff->guest, HOME_ON_DISK, path);
        return g_strcmp0(text, WIRE_PNPM_RC_TEXT) == 0;
    }
    if (in_home) {
        if (!g_str_equal(path, "/.bashrc") && !g_str_equal(path, "/.profile"))
            return FALSE;
        g_autofree char *own = g_strconcat(HOME_ON_DISK, path, NULL);
        g_autofree char *skeleton = g_strconcat(BASE_MOUNT "/etc/skel", path, NULL);
        return guestfs_equal(diff->guest, own, skeleton) == 1;
    }

    g_autofree char *pattern = NULL;
    if (g_str_equal(path, "/etc/passwd"))
        pattern = g_strdup_printf("^\\Q%s\\E:\\*:[1-9].*:/bin/(ba)?sh\n", diff->user);
    else if (g_str_equal(path, "/etc/group"))
        pattern = g_strdup_printf("^\\Q%s\\E:x:[0-9]+:\n", diff->user);
    else if (g_str_equal(path, "/etc/hosts"))
        pattern = g_strdup("^(127.0.1.1 \\S+|127.0.0.1 localhost|::1 localhost)\n");
    else
        return g_strv_contains(rewritten, path);
    g_autofree char *before = read_without_lines(diff, BASE_MOUNT, path, pattern);
    g_autofree char *now = read_without_lines(diff, SYSTEM_MOUNT, path, pattern);
    return now && g_str_equal(before ? before : "", now);
}

static void note(const Diff *diff, const Entry *entry, const char *change, gboolean in_home)
{
    if (!g_str_equal(change, "deleted") && is_vmctls_own(diff, entry, in_home))
        return;
    if (!in_home)
        owners_learn(diff->owners, diff->guest, entry);
    g_array_append_val(diff->changes, ((Change){entry, change, in_home}));
}

static void compare(const Diff *diff, const GArray *before, const GArray *now)
{
    const Entry *old = (const Entry *)before->data;
    const Entry *new = (const Entry *)now->data;
    for (guint i = 0, j = 0; i < before->len || j < now->len;) {
        int order = i == before->len ? 1
                    : j == now->len  ? -1
                                     : path_compare(old[i].path, new[j].path);
        if (order < 0)
            note(diff, &old[i], "deleted", FALSE);
        else if (order > 0)
            note(diff, &new[j], "added", FALSE);
        else if (!is_same(&old[i], &new[j]))
            note(diff, &new[j], "changed", FALSE);
        i += order <= 0;
        j += order >= 0;
    }
}

/* dpkg gives files the times that they have in the package, so a later one is somebody's edit. */
static const char *package_of(const Diff *diff, const Change *change)
{
    const Entry *entry = change->entry;
    const Owner *owner = change->in_home ? NULL : g_hash_table_lookup(diff->owners, entry->path);
    return owner && (S_ISDIR(entry->mode) || entry->modified <= owner->installed) ? owner->package
                                                                                  : NULL;
}

static const char *risk_of_change(const Change *change, const char *package)
{
    const Entry *entry = change->entry;
    if (g_str_equal(change->change, "deleted"))
        return NULL;
    g_autofree char *path = g_strconcat(change->in_home ? "~" : "", entry->path, NULL);
    const char *risk = risk_of(path, entry->mode);
    if (!risk && !package && !S_ISDIR(entry->mode) && g_str_equal(change->change, "changed") &&
        g_str_has_prefix(path, "/usr/") && !g_str_has_suffix(path, ".cache"))
        return "system file replaced";
    return risk;
}

static const char *type_name(mode_t mode)
{
    return S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : S_ISREG(mode) ? "file" : "special";
}

static json_t *describe(const Diff *diff)
{
    json_t *risky = json_array();
    json_auto_t *others = json_array();
    const Change *folder = NULL; /* wholly added or deleted */
    json_t *folder_row = NULL;
    for (guint i = 0; i < diff->changes->len; i++) {
        const Change *change = &g_array_index(diff->changes, Change, i);
        const Entry *entry = change->entry;
        const char *package = package_of(diff, change);
        const char *risk = risk_of_change(change, package);
        if (folder && (folder->in_home != change->in_home ||
                       !path_is_within(entry->path, folder->entry->path)))
            folder = NULL;
        if (folder && !S_ISDIR(entry->mode))
            json_object_set_new(folder_row, "files",
                                json_integer(json_member_int(folder_row, "files") + 1));
        if (folder && !risk)
            continue;

        g_autofree char *path = g_strconcat(change->in_home ? diff->home : "", entry->path, NULL);
        json_t *row = json_pack("{s:o, s:s, s:s, s:s*, s:s*}", "path", json_bytes(path), "change",
                                change->change, "type", type_name(entry->mode), "risk", risk,
                                "package", package);
        json_array_append_new(risk ? risky : others, row);
        /* A package's folder may also hold what somebody else put there. */
        if (S_ISDIR(entry->mode) && !package && !g_str_equal(change->change, "changed")) {
            folder = change;
            folder_row = row;
        }
    }
    json_array_extend(risky, others);
    return risky;
}

json_t *diff_disks(guestfs_h *guest, const char *user, const char *home, GError **error)
{
    g_autoptr(GArray) changes = g_array_new(FALSE, FALSE, sizeof(Change));
    g_autoptr(GHashTable) owners = owners_new();
    Diff diff = {guest, user, home, changes, owners};

    g_autoptr(GArray) before = listing_read(guest, BASE_MOUNT, error);
    g_autoptr(GArray) now = before ? listing_read(guest, SYSTEM_MOUNT, error) : NULL;
    if (!now)
        return NULL;
    compare(&diff, before, now);

    g_autoptr(GArray) at_home = NULL;
    if (home && guestfs_is_dir(guest, HOME_ON_DISK) == 1) {
        at_home = listing_read(guest, HOME_ON_DISK, error);
        if (!at_home)
            return NULL;
        for (guint i = 0; i < at_home->len; i++)
            note(&diff, &g_array_index(at_home, Entry, i), "added", TRUE);
    }
    return json_pack("{s:o, s:o}", "changes", describe(&diff), "packages", packages_added(guest));
}
