#include "share/git-watch.h"

#include "wire/git-sync.h"

#include <errno.h>
#include <fts.h>
#include <sys/inotify.h>
#include <unistd.h>

#define FOLDER_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_CLOSE_WRITE)
#define SUBMODULE_LIMIT 1000

typedef enum {
    ANY_NAME = 1, /* a folder of refs, or a single file */
    GIT_FOLDER,
    WORKTREE, /* only its .git matters */
} Kind;

struct GitWatch {
    int fd;
    GMutex lock;
    GHashTable *kinds; /* by watch descriptor */
    gboolean is_exhausted;
};

GitWatch *git_watch_new(GError **error)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0) {
        error_set(error, VMCTL_ERROR_FAILED,
                  "cannot watch the repository; raise the sysctl fs.inotify.max_user_instances");
        return NULL;
    }
    GitWatch *watch = g_new0(GitWatch, 1);
    watch->fd = fd;
    watch->kinds = g_hash_table_new(NULL, NULL);
    return watch;
}

int git_watch_descriptor(const GitWatch *watch)
{
    return watch->fd;
}

static void add(GitWatch *watch, const char *folder, const char *name, Kind kind)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
    /* A worktree's own files are written far too often to hear of each. */
    guint32 events =
        kind == WORKTREE ? IN_CREATE | IN_MOVED_TO | IN_ONLYDIR : FOLDER_EVENTS | IN_DELETE_SELF;
    int descriptor = inotify_add_watch(watch->fd, path, events | IN_MASK_ADD);
    watch->is_exhausted |= descriptor < 0 && errno == ENOSPC;
    if (descriptor >= 0 && !g_hash_table_contains(watch->kinds, GINT_TO_POINTER(descriptor)))
        g_hash_table_insert(watch->kinds, GINT_TO_POINTER(descriptor), GINT_TO_POINTER(kind));
}

static void add_refs(GitWatch *watch, const char *common_dir)
{
    g_autofree char *refs = g_build_filename(common_dir, "refs", NULL);
    FTS *walk = fts_open((char *[]){refs, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!walk)
        return;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        const char *const crossing[] = {"heads", "tags", "remotes", NULL};
        if (entry->fts_level == 1 && !g_strv_contains(crossing, entry->fts_name))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_D)
            add(watch, entry->fts_path, NULL, entry->fts_level == 0 ? GIT_FOLDER : ANY_NAME);
    }
    fts_close(walk);
}

static void add_tree(GitWatch *watch, GitTree *tree)
{
    add(watch, tree->repo->git_dir, NULL, GIT_FOLDER);
    add(watch, tree->repo->git_dir, "reftable", ANY_NAME);
    if (!tree->share)
        return;
    add(watch, tree->repo->git_dir, "info", ANY_NAME);
    g_auto(GStrv) submodules = git_repo_submodule_paths(tree->repo);
    for (guint i = 0; submodules[i] && i < SUBMODULE_LIMIT; i++)
        add(watch, tree->repo->worktree, submodules[i], WORKTREE);

    g_autoptr(GArray) settings = git_tree_settings(tree, NULL);
    for (guint i = 0; settings && i < settings->len; i++) {
        const GitSetting *setting = &g_array_index(settings, GitSetting, i);
        if (i == 0 || !g_str_equal(setting->file, setting[-1].file))
            add(watch, setting->file, NULL, ANY_NAME);
    }
}

gboolean git_watch_cover(GitWatch *watch, const GitLayout *layout, GError **error)
{
    watch->is_exhausted = FALSE;
    for (guint i = 0; i < layout->mirrors->len; i++) {
        const GitMirror *mirror = layout->mirrors->pdata[i];
        const char *common_dir = mirror->first->repo->common_dir;
        const char *const folders[] = {"worktrees", "reftable", "info", "hooks"};
        add(watch, common_dir, NULL, GIT_FOLDER);
        for (gsize k = 0; k < G_N_ELEMENTS(folders); k++)
            add(watch, common_dir, folders[k], ANY_NAME);
        add_refs(watch, common_dir);
        for (guint k = 0; k < mirror->trees->len; k++)
            add_tree(watch, mirror->trees->pdata[k]);
    }
    for (guint i = 0; i < layout->shares->len; i++)
        add(watch, ((const GitShare *)layout->shares->pdata[i])->host_path, NULL, WORKTREE);
    return !watch->is_exhausted ||
           error_set(error, VMCTL_ERROR_FAILED,
                     "cannot watch the repository; raise the sysctl fs.inotify.max_user_watches");
}

static gboolean matters(Kind kind, const char *name)
{
    static const char *const in_git_folder[] = {
        "HEAD",      "index",   "packed-refs", "config", "config.worktree",   "shallow", "info",
        "worktrees", "remotes", "tags",        "hooks",  GIT_SYNC_BUSY_MARKS, NULL};
    switch (kind) {
    case GIT_FOLDER:
        return g_strv_contains(in_git_folder, name);
    case WORKTREE:
        return g_str_equal(name, ".git");
    case ANY_NAME:
        break;
    }
    return !g_str_has_suffix(name, ".lock");
}

gboolean git_watch_changed(GitWatch *watch)
{
    char buffer[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
    gboolean changed = FALSE;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
    for (ssize_t count; (count = read(watch->fd, buffer, sizeof buffer)) > 0;) {
        for (char *at = buffer; at < buffer + count;) {
            const struct inotify_event *event = (const void *)at;
            gpointer descriptor = GINT_TO_POINTER(event->wd);
            changed |= matters(GPOINTER_TO_INT(g_hash_table_lookup(watch->kinds, descriptor)),
                               event->len ? event->name : "");
            if (event->mask & IN_IGNORED)
                g_hash_table_remove(watch->kinds, descriptor);
            at += sizeof *event + event->len;
        }
    }
    return changed;
}
