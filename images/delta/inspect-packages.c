/* What dpkg's and apt's records on the disks say. */
#include "images/delta/inspect-private.h"

#define LISTS "/var/lib/dpkg/info/"
#define LIST_SUFFIX ".list"

/* The packages whose paragraph in the file at @path has a line that matches @mark. */
static GHashTable *packages_marked(guestfs_h *guest, const char *mount_point, const char *path,
                                   const char *mark)
{
    GHashTable *packages = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *text = guest_file_read(guest, mount_point, path);
    const char *package = NULL;
    char *rest = text;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (g_str_has_prefix(line, "Package: "))
            package = line + strlen("Package: ");
        else if (package && g_pattern_match_simple(mark, line))
            g_hash_table_add(packages, g_utf8_make_valid(package, -1));
    }
    return packages;
}

static gboolean is_in(gpointer key, gpointer unused, gpointer table)
{
    return g_hash_table_contains(table, key);
}

static GHashTable *packages_asked_for(guestfs_h *guest, const char *mount_point)
{
    GHashTable *installed =
        packages_marked(guest, mount_point, "/var/lib/dpkg/status", "Status: * ok installed");
    g_autoptr(GHashTable) automatic =
        packages_marked(guest, mount_point, "/var/lib/apt/extended_states", "Auto-Installed: 1");
    g_hash_table_foreach_remove(installed, is_in, automatic);
    return installed;
}

json_t *packages_added(guestfs_h *guest)
{
    g_autoptr(GHashTable) now = packages_asked_for(guest, SYSTEM_MOUNT);
    g_autoptr(GHashTable) before = packages_asked_for(guest, BASE_MOUNT);
    g_hash_table_foreach_remove(now, is_in, before);
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(now), (GCompareFunc)strcmp);
    json_t *names = json_array();
    for (GList *each = sorted; each; each = each->next)
        json_array_append_new(names, json_string(each->data));
    return names;
}

static void owner_free(gpointer owner)
{
    g_ref_string_release(((Owner *)owner)->package);
    g_free(owner);
}

GHashTable *owners_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, owner_free);
}

void owners_learn(GHashTable *owners, guestfs_h *guest, const Entry *entry)
{
    if (!g_str_has_prefix(entry->path, LISTS) || !g_str_has_suffix(entry->path, LIST_SUFFIX))
        return;
    g_autofree char *name = g_utf8_make_valid(entry->path + strlen(LISTS), -1);
    name[MIN(strcspn(name, ":"), strlen(name) - strlen(LIST_SUFFIX))] = '\0';
    g_autofree char *text = guest_file_read(guest, SYSTEM_MOUNT, entry->path);
    char *rest = text;
    for (const char *path; (path = strsep(&rest, "\n"));) {
        /* Some packages still name /usr's folders by the links at the root. */
        gboolean by_link = g_str_has_prefix(path, "/bin/") || g_str_has_prefix(path, "/sbin/") ||
                           g_str_has_prefix(path, "/lib/");
        Owner *owner = g_new(Owner, 1);
        *owner = (Owner){g_ref_string_new_intern(name), entry->modified};
        g_hash_table_replace(owners, g_strconcat(by_link ? "/usr" : "", path, NULL), owner);
    }
}
