/* The supervisor's handle on vmctl-virtiofsd, the jailed process that serves every share of a VM.
 * share/server/main.c describes the server. */
#pragma once

#include "share/rules.h"

typedef struct FileServer FileServer;

/* All members are borrowed. */
typedef struct {
    const char *name;      /* one path component, the same at every start */
    const char *host_path; /* canonical: a path that holds a symbolic link is refused */
    const char *guest_path;
    gboolean read_only;
    const ShareRules *rules; /* may be NULL; the host's .git is never shown */
    guint64 undo_budget;     /* bytes; a guest cannot destroy more of the host's work than this */
} Share;

/* Called from the main loop. @event is borrowed, and its "event" member is one of:
 *   refused       share, path (json_bytes), action, reason: "protected", "git", "hidden",
 *                 "hard-link", "undo-budget", "disk" or "special"
 *   needs-replay  the host changed something, and file_server_attach_replay() is due
 *   synced        id: every file_server_sync() up to this one is complete
 *   failed        message: a share could not be set up
 *   exit          the server has gone; this event is the last */
typedef void (*FileServerEventFunc)(json_t *event, void *data);

/* Keeps its files in @state_dir/shares. With a NULL @state_dir it can serve no share. */
FileServer *file_server_start(const char *state_dir, FileServerEventFunc on_event, void *data,
                              GError **error);

/* Kills the server. */
void file_server_free(FileServer *server);
GPid file_server_pid(const FileServer *server);

/* A socket for QEMU's chardev, which the caller owns. It replaces the earlier connection and
 * continues it: each ring resumes at its used index, and nodes and handles stay valid. */
int file_server_connect(FileServer *server, GError **error);

/* The share appears under its name at the top of the file system. */
gboolean file_server_add_share(FileServer *server, const Share *share, GError **error);

/* Replaces the rules and the budget of the share of that name. */
gboolean file_server_update_share(FileServer *server, const Share *share, GError **error);
gboolean file_server_remove_share(FileServer *server, const char *name, GError **error);

/* Borrows @fd, a socket joined to the guest's share-replay applet. */
gboolean file_server_attach_replay(FileServer *server, int fd, GError **error);

/* Asks for a "synced" event once the guest sees all that the host has changed so far, and starts
 * a new undo batch. Returns the event's id, or 0 if the server has gone. */
gint64 file_server_sync(FileServer *server);

/* Writes to @path what the memory of the guest, which must be stopped, refers to. This call alone
 * waits for the server. */
gboolean file_server_save(FileServer *server, const char *path, GError **error);

/* Must come before any share is added. Shares then carry on under their names, even from other
 * folders, and everything in them counts as changed by the host. */
gboolean file_server_load(FileServer *server, const char *path, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FileServer, file_server_free)
