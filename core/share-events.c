#include "core/share-events.h"

#include "common/files.h"
#include "core/parts.h"
#include "core/share-policy.h"

/* The guest may never answer. */
#define SYNC_LIMIT_MS 15000

/* Nor may it make the supervisor start the applet in a tight loop. */
#define REPLAY_PAUSE_MS 1000

#define NOTICES_PER_COMMAND 10

typedef struct {
    gint64 id;
    guint timer;
    void (*on_synced)(void *data);
    void *data;
} Waiter;

static FileServer *server;
static GQueue waiters;
static GHashTable *noticed; /* the refusals that were shown since the last command started */

static struct {
    gboolean is_possible;
    gboolean is_needed;
    guint pause;
} replay;

void share_events_start(FileServer *started)
{
    server = started;
    noticed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static void waiter_free(gpointer data)
{
    Waiter *waiter = data;
    g_clear_handle_id(&waiter->timer, g_source_remove);
    g_free(waiter);
}

void share_events_stop(void)
{
    g_queue_clear_full(&waiters, waiter_free);
    g_clear_handle_id(&replay.pause, g_source_remove);
    g_clear_pointer(&noticed, g_hash_table_unref);
    server = NULL;
}

static void wake_up_to(gint64 id)
{
    for (Waiter *waiter; (waiter = g_queue_peek_head(&waiters)) && waiter->id <= id;) {
        g_queue_pop_head(&waiters);
        waiter->on_synced(waiter->data);
        waiter_free(waiter);
    }
}

static gboolean on_sync_overdue(gpointer data)
{
    g_message("the guest has not caught up with the host's changes; going on");
    wake_up_to(((Waiter *)data)->id);
    return G_SOURCE_REMOVE;
}

void shares_sync(Supervisor *supervisor, void (*on_synced)(void *data), void *data)
{
    if (!server)
        return;
    Waiter *waiter = g_new(Waiter, 1);
    *waiter = (Waiter){file_server_sync(server), 0, on_synced, data};
    waiter->timer = g_timeout_add(SYNC_LIMIT_MS, on_sync_overdue, waiter);
    g_queue_push_tail(&waiters, waiter);
}

static void release_command(void *command)
{
    command_release(command);
}

void shares_release_when_synced(Supervisor *supervisor, Command *command)
{
    shares_sync(supervisor, release_command, command);
}

void share_events_command_started(Supervisor *supervisor, Command *command)
{
    if (!server)
        return;
    g_hash_table_remove_all(noticed);
    command_hold(command);
    shares_release_when_synced(supervisor, command);
}

static void start_replay_if_due(Supervisor *supervisor);

static gboolean on_pause_over(gpointer supervisor)
{
    replay.pause = 0;
    start_replay_if_due(supervisor);
    return G_SOURCE_REMOVE;
}

/* The applet starts with the host's first change, so it costs a start nothing. */
static void start_replay_if_due(Supervisor *supervisor)
{
    if (!replay.is_possible || !replay.is_needed || replay.pause)
        return;
    replay.pause = g_timeout_add(REPLAY_PAUSE_MS, on_pause_over, supervisor);
    g_autoptr(GError) error = NULL;
    auto_fd stream = supervisor_guest_stream(
        supervisor, (const char *[]){WIRE_GUEST_PROGRAM, "share-replay", NULL}, TRUE, &error);
    replay.is_needed = stream < 0 || !file_server_attach_replay(server, stream, &error);
    if (error)
        g_message("cannot show the host's changes to the guest: %s", error->message);
}

void share_events_guest_ready(Supervisor *supervisor)
{
    replay.is_possible = TRUE;
    start_replay_if_due(supervisor);
}

static json_t *share_path(Supervisor *supervisor, const char *name)
{
    g_autoptr(GPtrArray) shares = shares_list(supervisor);
    for (guint i = 0; i < shares->len; i++) {
        const Share *share = shares->pdata[i];
        if (g_strcmp0(share->name, name) == 0)
            return json_bytes(share->host_path);
    }
    return json_null();
}

/* Nothing says which command it was, so the newest one that has a listener is told. */
static void notice_once(Supervisor *supervisor, const char *text)
{
    if (part_check_is_under_way() || g_hash_table_size(noticed) >= NOTICES_PER_COMMAND ||
        !g_hash_table_add(noticed, g_strdup(text)))
        return;
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = commands->len; i-- > 0;) {
        Command *command = commands->pdata[i];
        if (!command->is_detached) {
            command_notice(command, "%s", text);
            return;
        }
    }
}

static void report_refusal(Supervisor *supervisor, json_t *event)
{
    g_autofree char *text = share_policy_explain(event, supervisor_settings(supervisor));
    if (!text)
        return;
    /* Many harmless programs look for a .env, so that is only logged. */
    gboolean is_read = g_str_equal(json_member_string(event, "action"), "read");
    if (!is_read)
        notice_once(supervisor, text);
    supervisor_audit(supervisor, is_read ? "refused-read" : "refused-write",
                     json_pack("{so sO sO sO ss}", "share",
                               share_path(supervisor, json_member_string(event, "share")), "path",
                               json_object_get(event, "path"), "action",
                               json_object_get(event, "action"), "reason",
                               json_object_get(event, "reason"), "message", text));
}

void share_events_handle(json_t *event, void *supervisor)
{
    const char *kind = json_member_string(event, "event");
    if (g_strcmp0(kind, "synced") == 0) {
        wake_up_to(json_member_int(event, "id"));
    } else if (g_strcmp0(kind, "refused") == 0) {
        report_refusal(supervisor, event);
    } else if (g_strcmp0(kind, "needs-replay") == 0) {
        replay.is_needed = TRUE;
        start_replay_if_due(supervisor);
    } else {
        const char *message = json_member_string(event, "message");
        supervisor_fail(supervisor, message ? message : "its file server died");
    }
}
