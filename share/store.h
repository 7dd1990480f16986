/* What is stored for a share, in STATE_DIR/shares/NAME. The file server writes it; share/undo.c
 * and share/changes.c read it.
 *
 *   private/   the guest's own files at hidden, guest-only and .git paths, laid out as the share
 *   undo/TIME  a batch of what the guest destroyed, named by its start in microseconds
 *   changes    the paths that the guest changed
 *   written-1  which files hold only what the guest wrote; a cache
 *
 * The logs only grow, under flock(), and readers ignore a record that a crash cut short. */
#pragma once

#include <glib.h>

#define STORE_FOLDER "shares"
#define STORE_PRIVATE "private"
#define STORE_UNDO "undo"
#define STORE_CHANGES "changes"
#define STORE_WRITTEN "written-1"

/* The changes are this header and then paths, each with its NUL. An empty path means that the log
 * was full, so anything may have changed. */
#define STORE_CHANGES_HEADER "vmctl changes 1"

/* A batch is this header with its NUL, and then records. */
#define STORE_UNDO_HEADER "vmctl undo 1"

typedef enum {
    UNDO_RECORD_CONTENT =
        1,            /* a file, link or empty folder as it was; a link's body is its target */
    UNDO_RECORD_MOVE, /* the path was renamed, and the body is its new path */
} UndoRecordKind;

/* Followed by the path and the body, with no NULs. */
typedef struct {
    guint32 kind;
    guint32 mode;
    guint32 path_length;
    guint32 mtime_nanoseconds;
    gint64 mtime_seconds;
    gint64 body_length;
} UndoRecord;

/* The path of @file in the store of the share @name. The caller owns it. */
char *store_path(const char *state_dir, const char *name, const char *file);

/* Appends to @batch, which must be positioned at its end, the entry @name of @folder as @path.
 * Entries of other types than UNDO_RECORD_CONTENT's are skipped. These return 0 or an errno, and
 * leave the batch as it was if they fail. */
int store_append_content(int batch, int folder, const char *name, const char *path);
int store_append_move(int batch, const char *from, const char *to);

/* Makes the batch @name in @undo_folder and returns its descriptor, or -1 with errno. */
int store_create_batch(int undo_folder, const char *name);

/* A batch that has been restored is made read-only rather than deleted, as it may be the only
 * durable copy for a while. This says whether @name is one, and deletes it once that time is over.
 */
gboolean store_batch_is_spent(int undo_folder, const char *name);
