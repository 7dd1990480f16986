#include "share/server/export.h"

#include "share/beneath.h"
#include "share/server/journal.h"
#include "share/server/keeper.h"
#include "share/server/replay.h"
#include "share/server/watcher.h"
#include "share/store.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static void clear_export(gpointer data)
{
    Export *export = data;
    g_free(export->name);
    share_rules_free(export->rules);
}

void export_release(Export *export)
{
    g_rc_box_release_full(export, clear_export);
}

static gboolean open_store(Export *export, int store_fd)
{
    g_autofree char *in_private = g_build_filename(export->name, STORE_PRIVATE, ".", NULL);
    export->private_fd = beneath_open_parent(store_fd, in_private, 0700);
    if (export->private_fd < 0 || export->read_only)
        return export->private_fd >= 0;
    auto_fd own_store = beneath_open(store_fd, export->name, O_PATH | O_DIRECTORY, 0);
    return (export->keeper = keeper_new(own_store)) && (export->journal = journal_new(own_store));
}

Export *export_add(Tree *tree, const char *name, int host_fd, int store_fd, gboolean read_only,
                   GError **error)
{
    Export *earlier = g_hash_table_lookup(tree->exports, name);
    if (earlier)
        export_remove(earlier);

    Export *export = g_rc_box_new(Export);
    *export = (Export){.tree = tree,
                       .name = g_strdup(name),
                       .host_fd = host_fd,
                       .private_fd = -1,
                       .read_only = read_only,
                       .rules = share_rules_new()};
    g_hash_table_insert(tree->exports, export->name, export);

    struct statx status;
    Node *top = NULL;
    if (open_store(export, store_fd) && status_read(host_fd, "", &status) == 0)
        top = node_new(export, status_identity(&status));
    if (!top) {
        error_errno(error, "cannot set up the share '%s'", name);
        export_remove(export);
        return NULL;
    }
    export->top = node_hold(top);
    if (!tree->first_device)
        tree->first_device = top->identity.device;
    return export;
}

static gboolean write_git_file(Export *export, const char *path, const char *text)
{
    auto_fd folder = beneath_open_parent(export->private_fd, path, 0700);
    auto_fd file = beneath_open(folder, ".git", O_RDONLY | O_NONBLOCK, 0);
    char present[PATH_MAX] = {0};
    if (read(file, present, sizeof present - 1) >= 0 && g_str_equal(present, text))
        return TRUE;
    fd_clear(&file);
    unlinkat(folder, ".git", 0);
    file = beneath_open(folder, ".git", O_WRONLY | O_CREAT | O_EXCL, 0444);
    return file >= 0 && fd_write_all(file, text, strlen(text));
}

gboolean export_configure(Export *export, ShareRules *rules, guint64 undo_budget, GError **error)
{
    g_autoptr(ShareRules) earlier = export->rules;
    export->rules = rules;
    if (export->keeper)
        keeper_set_budget(export->keeper, undo_budget);
    if (share_rules_show_same(earlier, rules))
        return TRUE;
    if (export->was_used) {
        export->view++;
        replay_everything(export->tree->replay);
    }

    GHashTableIter files;
    gpointer path;
    gpointer text;
    g_hash_table_iter_init(&files, share_rules_git_files(earlier));
    while (g_hash_table_iter_next(&files, &path, NULL)) {
        auto_fd folder = beneath_open_parent(export->private_fd, path, 0);
        if (!g_hash_table_contains(share_rules_git_files(rules), path))
            unlinkat(folder, ".git", 0);
    }
    g_hash_table_iter_init(&files, share_rules_git_files(rules));
    while (g_hash_table_iter_next(&files, &path, &text)) {
        if (!write_git_file(export, path, text))
            return error_errno(error, "cannot write the guest's .git file in '%s'", export->name);
    }
    return TRUE;
}

static void drop_mount_points_in(Export *export, const char *folder)
{
    g_autoptr(DIR) listing = beneath_open_listing(export->private_fd, folder);
    for (struct dirent *entry; listing && (entry = beneath_next_entry(listing));) {
        g_autofree char *path = g_build_filename(folder, entry->d_name, NULL);
        SharePathClass class = share_rules_classify(export->rules, path);
        if (!share_path_is_private(class))
            drop_mount_points_in(export, path);
        if (class == SHARE_PATH_GUEST_ONLY || !share_path_is_private(class))
            unlinkat(dirfd(listing), entry->d_name, AT_REMOVEDIR);
    }
}

void export_drop_mount_points(Export *export)
{
    drop_mount_points_in(export, "");
}

void export_remove(Export *export)
{
    Tree *tree = export->tree;
    g_autoptr(GList) handles = g_hash_table_get_values(tree->handles);
    for (GList *next = handles; next; next = next->next) {
        Handle *handle = next->data;
        if (handle->node->export == export)
            handle_free(handle);
    }
    g_autoptr(GList) nodes = g_hash_table_get_values(tree->nodes);
    for (GList *next = nodes; next; next = next->next) {
        Node *node = next->data;
        if (node->export == export)
            watcher_remove(tree->watcher, node);
    }

    g_hash_table_remove(tree->exports, export->name);
    node_release(g_steal_pointer(&export->top));
    fd_clear(&export->host_fd);
    fd_clear(&export->private_fd);
    g_clear_pointer(&export->keeper, keeper_free);
    g_clear_pointer(&export->journal, journal_free);
    export_release(export);
}
