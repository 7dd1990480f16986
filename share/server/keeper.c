#include "share/server/keeper.h"

#include "share/beneath.h"
#include "share/server/guard.h"
#include "share/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* The file of marks is two sparse tables, of contents and of names, with one slot for each inode
 * number modulo their size. Losing a mark to a collision or a crash only costs a needless copy or
 * refusal. */
#define MARK_SLOTS ((gsize)1 << 21)

#define BATCH_GAP (10 * G_TIME_SPAN_SECOND)
#define KEPT_AT_LEAST (7 * G_TIME_SPAN_DAY)

#define CLOCK_TICK (10 * G_TIME_SPAN_MILLISECOND)
#define SPARE_FILE_LIMIT ((guint64)1 << 20)
#define SPARE_AGE G_TIME_SPAN_MINUTE /* or from before the present command */

typedef enum { MARKS_OF_CONTENTS, MARKS_OF_NAMES } MarkTable;

struct Keeper {
    int marks;
    int undo_folder;
    int batch;
    off_t last_record; /* where it starts in the batch, or 0 if it cannot be taken back */
    gint64 last_use;
    gint64 command_start; /* real time */
    guint64 used;
    guint64 budget;
};

Keeper *keeper_new(int store)
{
    auto_fd marks = beneath_open(store, STORE_WRITTEN, O_RDWR | O_CREAT, 0600);
    auto_fd undo_folder = beneath_open_parent(store, STORE_UNDO "/.", 0700);
    if (marks < 0 || undo_folder < 0)
        return NULL;
    Keeper *keeper = g_new(Keeper, 1);
    *keeper =
        (Keeper){.marks = g_steal_fd(&marks), .undo_folder = g_steal_fd(&undo_folder), .batch = -1};
    return keeper;
}

void keeper_free(Keeper *keeper)
{
    fd_clear(&keeper->marks);
    fd_clear(&keeper->undo_folder);
    fd_clear(&keeper->batch);
    g_free(keeper);
}

void keeper_set_budget(Keeper *keeper, guint64 bytes)
{
    keeper->budget = bytes;
}

void keeper_begin_command(Keeper *keeper)
{
    fd_clear(&keeper->batch);
    keeper->command_start = g_get_real_time();
}

static off_t slot_of(MarkTable table, const struct statx *status)
{
    return (off_t)((table * MARK_SLOTS + status->stx_ino % MARK_SLOTS) * sizeof(guint64));
}

static gboolean has_mark(const Keeper *keeper, off_t slot, guint64 wanted)
{
    guint64 mark = 0;
    return pread(keeper->marks, &mark, sizeof mark, slot) == sizeof mark && mark != 0 &&
           mark == wanted;
}

static gboolean write_mark(Keeper *keeper, off_t slot, guint64 mark)
{
    return pwrite(keeper->marks, &mark, sizeof mark, slot) == sizeof mark;
}

static guint64 identity_mark(const struct statx *status)
{
    return status->stx_ino + (guint64)status_identity(status).birth;
}

/* A folder stays the guest's whatever happens in it, since its entries are judged one by one. */
static guint64 mark_of(const struct statx *status)
{
    return S_ISDIR(status->stx_mode) ? identity_mark(status) : status_stamp(status);
}

gboolean keeper_is_guests(const Keeper *keeper, const struct statx *status)
{
    return has_mark(keeper, slot_of(MARKS_OF_CONTENTS, status), mark_of(status));
}

void keeper_mark(Keeper *keeper, const struct statx *status)
{
    write_mark(keeper, slot_of(MARKS_OF_CONTENTS, status), mark_of(status));
}

void keeper_unmark(Keeper *keeper, const struct statx *status)
{
    write_mark(keeper, slot_of(MARKS_OF_CONTENTS, status), 0);
}

gboolean keeper_knows_all_names(const Keeper *keeper, const struct statx *status)
{
    return !S_ISREG(status->stx_mode) || status->stx_nlink <= 1 ||
           has_mark(keeper, slot_of(MARKS_OF_NAMES, status),
                    identity_mark(status) + status->stx_nlink);
}

void keeper_count_names(Keeper *keeper, const struct statx *before, int change)
{
    guint32 count = before->stx_nlink + (guint32)change;
    if (S_ISREG(before->stx_mode) && count > 0 && keeper_knows_all_names(keeper, before))
        write_mark(keeper, slot_of(MARKS_OF_NAMES, before), identity_mark(before) + count);
}

/* Counts what is kept, and while @wanted more bytes do not fit the budget, drops batches that are
 * old. A guest can therefore not push recent work out by destroying more. */
static void make_room(Keeper *keeper, guint64 wanted)
{
    for (guint64 limit = keeper->budget;;) {
        g_autoptr(DIR) listing = beneath_open_listing(keeper->undo_folder, "");
        g_autofree char *oldest = NULL;
        gint64 oldest_time = g_get_real_time() - KEPT_AT_LEAST;
        if (!listing)
            return;
        keeper->used = 0;
        for (struct dirent *entry; (entry = beneath_next_entry(listing));) {
            struct statx status;
            if (store_batch_is_spent(keeper->undo_folder, entry->d_name) ||
                status_read(keeper->undo_folder, entry->d_name, &status) != 0)
                continue;
            keeper->used += status.stx_size;
            if (status.stx_mtime.tv_sec * G_USEC_PER_SEC < oldest_time) {
                oldest_time = status.stx_mtime.tv_sec * G_USEC_PER_SEC;
                g_free(oldest);
                oldest = g_strdup(entry->d_name);
            }
        }
        if (keeper->used + wanted <= limit || !oldest || wanted > limit ||
            unlinkat(keeper->undo_folder, oldest, 0) < 0)
            return;
    }
}

/* `vmctl undo` locks a batch while it restores it, and then marks it as spent. */
static gboolean lock_batch(Keeper *keeper)
{
    struct statx status;
    return keeper->batch >= 0 && flock(keeper->batch, LOCK_EX | LOCK_NB) == 0 &&
           status_read(keeper->batch, "", &status) == 0 && status.stx_nlink > 0 &&
           (status.stx_mode & S_IWUSR);
}

static gboolean has_room(Keeper *keeper, guint64 length, guint64 limit)
{
    if (g_get_monotonic_time() - keeper->last_use > BATCH_GAP)
        fd_clear(&keeper->batch);
    if (keeper->batch < 0 || keeper->used + length > limit)
        make_room(keeper, length);
    return keeper->used + length <= limit;
}

static int begin_record(const Place *place, const char *action, guint64 body_length)
{
    Keeper *keeper = place->export->keeper;
    guint64 length = sizeof(UndoRecord) + strlen(place->path) + body_length;
    if (!has_room(keeper, length, keeper->budget))
        return guard_refuse(place->export, place->path, action, "undo-budget", EDQUOT);
    int failure = guard_space(place->export, place->path, keeper->undo_folder, length);
    if (failure)
        return failure;

    if (!lock_batch(keeper)) {
        g_autofree char *name = g_strdup_printf("%" G_GINT64_FORMAT, g_get_real_time());
        fd_clear(&keeper->batch);
        keeper->batch = store_create_batch(keeper->undo_folder, name);
        if (!lock_batch(keeper))
            return EIO;
    }
    keeper->used += length;
    keeper->last_record = lseek(keeper->batch, 0, SEEK_CUR);
    return 0;
}

static int end_record(Keeper *keeper, int failure)
{
    flock(keeper->batch, LOCK_UN);
    keeper->last_use = g_get_monotonic_time();
    return failure;
}

static gboolean needs_keeping(const Place *place)
{
    Keeper *keeper = place->export->keeper;
    keeper->last_record = 0;
    return place->exists && !place_is_private(place) && !keeper_is_guests(keeper, &place->status);
}

static int keep_content(const Place *place)
{
    Keeper *keeper = place->export->keeper;
    guint64 size = S_ISDIR(place->status.stx_mode) ? 0 : place->status.stx_size;
    int failure = begin_record(place, "destroy", size);
    if (failure)
        return failure;
    return end_record(keeper,
                      store_append_content(keeper->batch, place->folder, place->name, place->path));
}

int keeper_keep(const Place *place)
{
    return needs_keeping(place) ? keep_content(place) : 0;
}

int keeper_keep_deleted(const Place *place)
{
    Keeper *keeper = place->export->keeper;
    if (needs_keeping(place))
        return keep_content(place);
    const struct statx *status = &place->status;
    gint64 written = status->stx_ctime.tv_sec * G_USEC_PER_SEC + status->stx_ctime.tv_nsec / 1000;
    /* File times lag the clock by up to a tick. */
    gint64 old = MAX(keeper->command_start - CLOCK_TICK, g_get_real_time() - SPARE_AGE);
    if (!place_is_private(place) && !S_ISDIR(status->stx_mode) && written < old &&
        status->stx_size <= SPARE_FILE_LIMIT &&
        has_room(keeper, status->stx_size, keeper->budget / 4))
        keep_content(place);
    return 0;
}

int keeper_keep_move(const Place *from, const Place *to)
{
    Keeper *keeper = from->export->keeper;
    if (!needs_keeping(from))
        return 0;
    int failure = begin_record(from, "move", strlen(to->path));
    if (failure)
        return failure;
    return end_record(keeper, store_append_move(keeper->batch, from->path, to->path));
}

void keeper_retract(Keeper *keeper)
{
    if (keeper->last_record == 0)
        return;
    if (!lock_batch(keeper) || ftruncate(keeper->batch, keeper->last_record) < 0 ||
        lseek(keeper->batch, keeper->last_record, SEEK_SET) < 0)
        fd_clear(&keeper->batch);
    keeper->last_record = 0;
    end_record(keeper, 0);
}
