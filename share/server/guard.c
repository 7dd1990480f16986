#include "share/server/guard.h"

#include "share/beneath.h"
#include "share/server/keeper.h"
#include "share/server/staging.h"

#include <errno.h>
#include <fcntl.h>

#define REPORTS_PER_SECOND 50
#define RESERVE_BYTES ((guint64)1 << 30)
#define RESERVE_INODES ((guint64)10000)

int guard_refuse(Export *export, const char *path, const char *action, const char *reason,
                 int failure)
{
    Tree *tree = export->tree;
    gint64 second = g_get_monotonic_time() / G_USEC_PER_SEC;
    if (tree->refusals.second != second)
        tree->refusals.count = 0;
    tree->refusals.second = second;
    if (tree->refusals.count++ < REPORTS_PER_SECOND)
        tree->on_event(json_pack("{ss ss so ss ss}", "event", "refused", "share", export->name,
                                 "path", json_bytes(path), "action", action, "reason", reason),
                       tree->data);
    return failure;
}

static int refuse(const Place *place, const char *action, const char *reason)
{
    return guard_refuse(place->export, place->path, action, reason, EPERM);
}

void guard_note_missing(const Place *place)
{
    auto_fd hidden = place->class == SHARE_PATH_HIDDEN
                         ? beneath_open(place->export->host_fd, place->path, O_PATH | O_NOFOLLOW, 0)
                         : -1;
    if (hidden >= 0)
        guard_refuse(place->export, place->path, "read", "hidden", ENOENT);
}

static gboolean is_unprotected(const Place *place)
{
    return share_rules_match(place->export->rules, SHARE_RULE_UNPROTECT, place->path);
}

static gboolean is_in_git_folder(const Place *place)
{
    if (!place->parent)
        return FALSE;
    auto_fd folder = fcntl(place->folder, F_DUPFD_CLOEXEC, 0);
    for (const Node *above = place->parent; above; above = above->parent) {
        if (folder < 0 || beneath_is_git_folder(folder, NULL))
            return TRUE;
        if (above->parent) {
            auto_fd below = g_steal_fd(&folder);
            folder = openat(below, "..", O_PATH | O_CLOEXEC);
        }
    }
    return FALSE;
}

/* What holds for protected and plain paths alike. */
static int check_writable(const Place *place, const char *action)
{
    if (place->export->read_only)
        return EROFS;
    if (place_is_private(place)) {
        GHashTable *git_files = share_rules_git_files(place->export->rules);
        return g_hash_table_contains(git_files, place->path) ? refuse(place, action, "git") : 0;
    }
    return is_in_git_folder(place) && !is_unprotected(place) ? refuse(place, action, "git") : 0;
}

static gboolean leads_to_protected(const ShareRules *rules, const char *path)
{
    return (share_rules_lead_to(rules, SHARE_RULE_PROTECT, path) ||
            share_rules_lead_to(rules, SHARE_RULE_GUEST_ONLY, path)) &&
           !share_rules_match(rules, SHARE_RULE_UNPROTECT, path);
}

/* A link named .claude would make any folder's settings.json the protected one. */
static gboolean is_link_to_protected(const ShareRules *rules, const char *path, mode_t type)
{
    return S_ISLNK(type) && leads_to_protected(rules, path);
}

/* The rules for a link's target last only as long as the link does. */
static gboolean is_guarding_link(const ShareRules *rules, const char *path, mode_t type)
{
    return is_link_to_protected(rules, path, type) ||
           (S_ISLNK(type) && share_rules_lead_to(rules, SHARE_RULE_HIDE, path));
}

int guard_change(const Place *place, const char *action)
{
    int failure = check_writable(place, action);
    gboolean is_guarding =
        place->exists && !place_is_private(place) &&
        is_guarding_link(place->export->rules, place->path, place->status.stx_mode);
    if (!failure && (place->class == SHARE_PATH_PROTECTED || is_guarding))
        return refuse(place, action, "protected");
    return failure;
}

/* Another name may be a protected one, or lie outside the share. */
int guard_change_in_place(const Place *place)
{
    int failure = guard_change(place, "change");
    if (!failure && !place_is_private(place) &&
        !keeper_knows_all_names(place->export->keeper, &place->status) && !is_unprotected(place))
        return refuse(place, "change", "hard-link");
    return failure;
}

/* Whether the guest needs this protected folder to reach a file that it may write. */
static gboolean is_needed_folder(const Place *place, mode_t type)
{
    const ShareRules *rules = place->export->rules;
    return S_ISDIR(type) && (share_rules_lead_to(rules, SHARE_RULE_APPROVED, place->path) ||
                             share_rules_lead_to(rules, SHARE_RULE_UNPROTECT, place->path) ||
                             share_rules_lead_to(rules, SHARE_RULE_GUEST_ONLY, place->path));
}

int guard_create(const Place *place, mode_t type, const char *action)
{
    Export *export = place->export;
    int failure =
        is_needed_folder(place, type) ? check_writable(place, action) : guard_change(place, action);
    if (failure)
        return failure;

    if (place->class == SHARE_PATH_GIT && !S_ISREG(type) && !is_unprotected(place))
        return refuse(place, action, "git");
    if (place_is_private(place))
        return 0;
    if (is_link_to_protected(export->rules, place->path, type))
        return refuse(place, action, "protected");
    if (beneath_is_git_folder(place->folder, place->name) && !is_unprotected(place))
        return refuse(place, action, "git");
    return 0;
}

int guard_remove(const Place *place)
{
    if (place->class == SHARE_PATH_PROTECTED &&
        (is_needed_folder(place, place->status.stx_mode) || staging_holds_approved(place)))
        return check_writable(place, "delete");
    return guard_change(place, "delete");
}

typedef struct {
    Export *export;
    GString *from;
    GString *to;
    const char *action;
} Move;

static const char *const reasons[] = {
    [SHARE_PATH_PROTECTED] = "protected",
    [SHARE_PATH_HIDDEN] = "hidden",
    [SHARE_PATH_GUEST_ONLY] = "protected",
    [SHARE_PATH_GIT] = "git",
};

static int check_moved_folder(Move *move, int parent, const char *name);

static int check_moved_entry(Move *move, int folder, const struct dirent *entry)
{
    const ShareRules *rules = move->export->rules;
    if (move->to->len >= PATH_MAX)
        return ENAMETOOLONG;
    SharePathClass before = share_rules_classify(rules, move->from->str);
    SharePathClass after = share_rules_classify(rules, move->to->str);
    if (before == SHARE_PATH_GUEST_ONLY && after == before)
        return 0;
    if (before != SHARE_PATH_PLAIN)
        return guard_refuse(move->export, move->from->str, move->action, reasons[before], EPERM);

    struct statx status = {.stx_mode = DTTOIF(entry->d_type)};
    if (entry->d_type == DT_UNKNOWN && status_read(folder, entry->d_name, &status) != 0)
        return errno;
    if (is_guarding_link(rules, move->from->str, status.stx_mode))
        return guard_refuse(move->export, move->from->str, move->action, "protected", EPERM);
    if (is_link_to_protected(rules, move->to->str, status.stx_mode))
        after = SHARE_PATH_PROTECTED;
    if (after != SHARE_PATH_PLAIN)
        return guard_refuse(move->export, move->to->str, "create", reasons[after], EPERM);
    return S_ISDIR(status.stx_mode) ? check_moved_folder(move, folder, entry->d_name) : 0;
}

/* A folder that cannot be read might hold anything, so that refuses the move too. */
static int check_moved_folder(Move *move, int parent, const char *name)
{
    g_autoptr(DIR) listing = beneath_open_listing(parent, name);
    if (!listing)
        return errno;
    gsize from_length = move->from->len;
    gsize to_length = move->to->len;
    for (struct dirent *entry; (entry = beneath_next_entry(listing));) {
        g_string_append_printf(g_string_truncate(move->from, from_length), "/%s", entry->d_name);
        g_string_append_printf(g_string_truncate(move->to, to_length), "/%s", entry->d_name);
        int failure = check_moved_entry(move, dirfd(listing), entry);
        if (failure)
            return failure;
    }
    return errno;
}

static int check_beneath(const Place *from, const Place *to, const char *action)
{
    g_autoptr(GString) from_path = g_string_new(from->path);
    g_autoptr(GString) to_path = g_string_new(to->path);
    return check_moved_folder(&(Move){from->export, from_path, to_path, action}, from->folder,
                              from->name);
}

/* What the longest path beneath @name adds to it. */
static gsize longest_beneath(int parent, const char *name)
{
    gsize longest = 0;
    g_autoptr(DIR) listing = beneath_open_listing(parent, name);
    for (struct dirent *entry; listing && (entry = beneath_next_entry(listing));) {
        gsize length = 1 + strlen(entry->d_name) + longest_beneath(dirfd(listing), entry->d_name);
        longest = MAX(longest, length);
    }
    return longest;
}

/* A snapshot could not read a private file beyond PATH_MAX, and no restore starts without one. */
static int check_private_length(const Place *from, const Place *to)
{
    gsize longest = strlen(to->path) > strlen(from->path)
                        ? longest_beneath(from->export->private_fd, from->path)
                        : 0;
    return strlen(to->path) + longest < PATH_MAX ? 0 : ENAMETOOLONG;
}

int guard_move(const Place *from, const Place *to)
{
    mode_t type = from->status.stx_mode;
    int failure = guard_change(from, "move");
    if (!failure)
        failure = guard_create(to, type, to->exists ? "replace" : "create");
    if (!failure && to->class == SHARE_PATH_PROTECTED)
        failure = refuse(to, "create", "protected");
    /* `vmctl undo` would move it back with whatever the guest has put in it since. */
    if (!failure && !place_is_private(from) && leads_to_protected(from->export->rules, from->path))
        failure = EXDEV;
    if (!failure && S_ISDIR(type))
        failure = check_private_length(from, to);
    if (failure || !S_ISDIR(type) || place_is_private(from))
        return failure;

    return check_beneath(from, to, "move");
}

/* What is guarded by way of a link or a nested repository is found by reading the share's folders
 * (share/tree-survey.h), so the guest may not close one that holds anything guarded. */
int guard_mode(const Place *place, mode_t mode)
{
    const mode_t needed = S_IRUSR | S_IXUSR;
    mode_t before = place->status.stx_mode;
    int failure = guard_change_in_place(place);
    if (failure || !S_ISDIR(before) || place_is_private(place) || !*place->path ||
        (before & needed) != needed || (mode & needed) == needed)
        return failure;
    return check_beneath(place, place, "lock away");
}

void guard_subtract_reserve(struct statfs *space)
{
    guint64 blocks = MIN(RESERVE_BYTES / (guint64)MAX(space->f_frsize, 1), space->f_blocks / 10);
    space->f_bavail -= MIN(space->f_bavail, blocks);
    space->f_bfree = space->f_bavail;
    space->f_ffree -= MIN(space->f_ffree, MIN(RESERVE_INODES, space->f_files / 10));
}

int guard_space(Export *export, const char *path, int fd, guint64 bytes)
{
    struct statfs space;
    if (fstatfs(fd, &space) < 0)
        return errno;
    guard_subtract_reserve(&space);
    /* A total of 0 means that the file system keeps no such count. */
    if ((space.f_blocks > 0 && space.f_bavail * (guint64)space.f_frsize <= bytes) ||
        (space.f_files > 0 && space.f_ffree == 0))
        return guard_refuse(export, path, "write", "disk", ENOSPC);
    return 0;
}
