#include "share/tree-copy.h"

#include "common/text.h"
#include "share/beneath.h"
#include "share/git-run.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROOM_CHECK_BYTES ((guint64)1 << 20)
#define COMPARED_BYTES (32 << 10)

static int open_top(const char *folder, GError **error)
{
    int top = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (top < 0)
        error_errno(error, "cannot open %s", folder);
    return top;
}

static gboolean stat_beneath(int top, const char *path, struct stat *status)
{
    auto_fd parent = top >= 0 ? beneath_open_parent(top, path, 0) : -1;
    return parent >= 0 && fstatat(parent, beneath_name(path), status, AT_SYMLINK_NOFOLLOW) == 0;
}

static gboolean is_shown(const ShareRules *rules, const char *path)
{
    return !rules || !share_path_is_private(share_rules_classify(rules, path));
}

/* Adds what is beneath @start, if that is a folder. */
static gboolean walk(int top, const char *start, const ShareRules *rules, GHashTable *paths,
                     GError **error)
{
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(folders, g_strdup(start));
    while (folders->len > 0) {
        g_autofree char *folder = g_ptr_array_steal_index(folders, folders->len - 1);
        g_autoptr(DIR) listing = beneath_open_listing(top, folder);
        if (!listing && !beneath_means_gone(errno))
            return error_errno(error, "cannot list %s", folder);
        for (struct dirent *entry; listing && (entry = beneath_next_entry(listing));) {
            g_autofree char *path = g_build_filename(folder, entry->d_name, NULL);
            if (!is_shown(rules, path))
                continue;
            if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
                g_ptr_array_add(folders, g_strdup(path));
            g_hash_table_add(paths, g_steal_pointer(&path));
        }
    }
    return TRUE;
}

/* Git lists a submodule or a nested repository as one entry. */
static gboolean add_from_git(const GitRepo *repo, int top, gboolean tracked,
                             const ShareRules *rules, GHashTable *paths, GError **error)
{
    g_autoptr(GString) listed =
        git_run(repo,
                tracked ? GIT_ARGS("ls-files", "-z", "--cached")
                        : GIT_ARGS("ls-files", "-z", "--others", "--exclude-standard"),
                NULL, error);
    gsize offset = 0;
    for (const char *entry; listed && (entry = git_next_field(listed, &offset));) {
        g_autofree char *path = g_strndup(entry, strlen(entry) - g_str_has_suffix(entry, "/"));
        if (!tracked && !is_shown(rules, path))
            continue;
        if (!walk(top, path, rules, paths, error))
            return FALSE;
        g_hash_table_add(paths, g_steal_pointer(&path));
    }
    return listed != NULL;
}

static GHashTable *list(const char *folder, const GitRepo *repo, const ShareRules *rules,
                        gboolean walks, GError **error)
{
    g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    auto_fd top = open_top(folder, error);
    if (top < 0 || (repo && !add_from_git(repo, top, TRUE, rules, paths, error)))
        return NULL;
    gboolean is_listed = walks ? walk(top, "", rules, paths, error)
                               : add_from_git(repo, top, FALSE, rules, paths, error);
    return is_listed ? g_steal_pointer(&paths) : NULL;
}

GHashTable *tree_list(const char *folder, const ShareRules *rules, gboolean with_ignored,
                      GError **error)
{
    g_autoptr(GitRepo) repo = git_repo_open(folder, NULL);
    return list(folder, repo, rules, with_ignored || !repo, error);
}

GHashTable *tree_list_copy(const char *folder, GError **error)
{
    return list(folder, NULL, NULL, TRUE, error);
}

typedef struct {
    int from, to, earlier;
    char *temporary; /* the name under which each file is made */
} Tops;

static gboolean have_same_bytes(int one_top, int other_top, const char *path)
{
    char ours[COMPARED_BYTES], theirs[COMPARED_BYTES];
    auto_fd one = beneath_open(one_top, path, O_RDONLY | O_NONBLOCK, 0);
    auto_fd other = beneath_open(other_top, path, O_RDONLY | O_NONBLOCK, 0);
    for (;;) {
        ssize_t count = read(one, ours, sizeof ours);
        if (count < 0 || read(other, theirs, sizeof theirs) != count ||
            memcmp(ours, theirs, (gsize)count) != 0)
            return FALSE;
        if (count == 0)
            return TRUE;
    }
}

/* Size and time alone prove nothing: a guest can set the time, and archives often do. */
static gboolean has_same(const Tops *tops, int top, const char *path, const struct stat *wanted)
{
    struct stat found;
    return S_ISREG(wanted->st_mode) && stat_beneath(top, path, &found) &&
           found.st_mode == wanted->st_mode && found.st_size == wanted->st_size &&
           found.st_mtim.tv_sec == wanted->st_mtim.tv_sec &&
           found.st_mtim.tv_nsec == wanted->st_mtim.tv_nsec &&
           have_same_bytes(tops->from, top, path);
}

static gboolean link_earlier(const Tops *tops, const char *path, int parent)
{
    auto_fd earlier = beneath_open_parent(tops->earlier, path, 0);
    return linkat(earlier, beneath_name(path), parent, beneath_name(path), 0) == 0;
}

static gboolean make_link(const Tops *tops, const char *path, int parent)
{
    char target[PATH_MAX] = {0};
    auto_fd source = beneath_open_parent(tops->from, path, 0);
    return readlinkat(source, beneath_name(path), target, sizeof target - 1) > 0 &&
           symlinkat(target, parent, tops->temporary) == 0;
}

static gboolean make_file(const Tops *tops, const char *path, const struct stat *status, int parent)
{
    auto_fd source = beneath_open(tops->from, path, O_RDONLY | O_NONBLOCK, 0);
    auto_fd copy =
        source >= 0 ? openat(parent, tops->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                    : -1;
    return copy >= 0 && beneath_copy(source, 0, copy, status->st_size) >= 0 &&
           fchmod(copy, status->st_mode & 0777) == 0 &&
           futimens(copy, (struct timespec[]){status->st_atim, status->st_mtim}) == 0;
}

static gboolean copy_entry(const Tops *tops, const char *path, const struct stat *status)
{
    const char *name = beneath_name(path);
    auto_fd parent = beneath_open_parent(tops->to, path, 0777);
    if (parent < 0)
        return FALSE;
    if (S_ISDIR(status->st_mode))
        return mkdirat(parent, name, (status->st_mode & 0777) | 0700) == 0 || errno == EEXIST;
    if (has_same(tops, tops->earlier, path, status) && link_earlier(tops, path, parent))
        return TRUE;
    gboolean is_made = S_ISLNK(status->st_mode) ? make_link(tops, path, parent)
                                                : make_file(tops, path, status, parent);
    if (is_made && renameat(parent, tops->temporary, parent, name) == 0)
        return TRUE;
    int number = errno;
    unlinkat(parent, tops->temporary, 0);
    errno = number;
    return errno == ENOENT;
}

/* Folders come before what they hold. The caller frees the array only. */
static const char **in_order(GHashTable *paths, guint *count)
{
    gpointer *sorted = g_hash_table_get_keys_as_array(paths, count);
    qsort((void *)sorted, *count, sizeof *sorted, text_compare);
    return (const char **)sorted;
}

gboolean tree_copy(const TreeCopy *copy, GHashTable *paths, GError **error)
{
    auto_fd from = open_top(copy->from, error);
    auto_fd to = from >= 0 ? open_top(copy->to, error) : -1;
    auto_fd earlier = copy->earlier ? open_top(copy->earlier, NULL) : -1;
    g_autofree char *random = text_random_hex(8);
    g_autofree char *temporary = g_strconcat(".vmctl-", random, NULL);
    Tops tops = {from, to, earlier, temporary};
    guint count;
    g_autofree const char **sorted = in_order(paths, &count);
    guint64 unchecked = 0;
    for (guint i = 0; to >= 0 && i < count; i++) {
        struct stat status;
        gboolean is_there = stat_beneath(from, sorted[i], &status);
        if (!is_there && !beneath_means_gone(errno))
            return error_errno(error, "cannot read %s in %s", sorted[i], copy->from);
        if (!is_there || has_same(&tops, to, sorted[i], &status) ||
            !(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISDIR(status.st_mode)))
            continue;
        unchecked += (guint64)status.st_size;
        if (copy->check_room && unchecked >= ROOM_CHECK_BYTES) {
            if (!copy->check_room(unchecked, copy->data, error))
                return FALSE;
            unchecked = 0;
        }
        if (!copy_entry(&tops, sorted[i], &status))
            return error_errno(error, "cannot copy %s to %s", sorted[i], copy->to);
    }
    return to >= 0;
}

static void remove_emptied_folders(int top, const char *path, GHashTable *kept)
{
    g_autofree char *folder = g_strdup(path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        auto_fd parent = beneath_open_parent(top, folder, 0);
        if (g_hash_table_contains(kept, folder) ||
            unlinkat(parent, beneath_name(folder), AT_REMOVEDIR) < 0)
            return;
    }
}

gboolean tree_remove(const char *folder, GHashTable *paths, GHashTable *kept, GError **error)
{
    auto_fd top = open_top(folder, error);
    guint count;
    g_autofree const char **sorted = in_order(paths, &count);
    while (top >= 0 && count-- > 0) {
        const char *path = sorted[count];
        auto_fd parent = g_hash_table_contains(kept, path) ? -1 : beneath_open_parent(top, path, 0);
        if (parent < 0)
            continue;
        if (unlinkat(parent, beneath_name(path), 0) < 0 && errno != ENOENT && errno != EISDIR)
            return error_errno(error, "cannot remove %s from %s", path, folder);
        unlinkat(parent, beneath_name(path), AT_REMOVEDIR);
        remove_emptied_folders(top, path, kept);
    }
    return top >= 0;
}
