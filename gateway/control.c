#include "gateway/control.h"

#include "common/files.h"
#include "common/link.h"
#include "gateway/scoped-lock.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A guest can cause events at will, and the supervisor has other work. */
#define EVENTS_PER_SECOND 500
#define EVENT_BURST 5000

typedef struct {
    gint64 busy_until; /* when the events so far will have been paid for */
    gint64 dropped;
} Rate;

typedef struct {
    int answered; /* an eventfd */
    json_t *result;
} Call;

static ControlHandler handle;

/* Sending has its own link and lock: it may wait, and the main thread must go on receiving. */
static GMutex send_lock;
static Link *outgoing;
static GHashTable *rates; /* by kind */

static GMutex calls_lock;
static GHashTable *calls; /* by ID */
static gint64 last_id;

static void on_message(Link *link, json_t *message, void *unused)
{
    if (!message)
        _Exit(0);
    gint64 id = json_member_int(message, "id");
    if (!id) {
        handle(message);
        return;
    }
    SCOPED_LOCK(&calls_lock);
    Call *call = g_hash_table_lookup(calls, &id);
    if (call && !call->result) {
        call->result = json_incref(json_object_get(message, "result"));
        eventfd_write(call->answered, 1);
    }
}

void control_start(int fd, ControlHandler handler)
{
    handle = handler;
    outgoing = link_new(dup(fd));
    rates = g_hash_table_new(g_str_hash, g_str_equal);
    calls = g_hash_table_new(g_int64_hash, g_int64_equal);
    /* So that a late reply to an earlier gateway fits no call of this one. */
    last_id = g_get_monotonic_time();
    link_watch(link_new(fd), on_message, NULL);
}

static void send_locked(const char *kind, json_t *fields)
{
    if (fields)
        link_send(outgoing, json_pack("{ss so}", "kind", kind, "fields", fields), NULL);
}

static void send_unlimited(const char *kind, json_t *fields)
{
    SCOPED_LOCK(&send_lock);
    send_locked(kind, fields);
}

void control_emit(const char *kind, json_t *fields)
{
    SCOPED_LOCK(&send_lock);
    Rate *rate = g_hash_table_lookup(rates, kind);
    if (!rate)
        g_hash_table_insert(rates, (gpointer)kind, rate = g_new0(Rate, 1));

    const gint64 cost = G_USEC_PER_SEC / EVENTS_PER_SECOND;
    gint64 now = g_get_monotonic_time();
    if (rate->busy_until > now + cost * EVENT_BURST) {
        rate->dropped++;
        json_decref(fields);
        return;
    }
    rate->busy_until = MAX(rate->busy_until, now) + cost;
    if (rate->dropped)
        json_object_set_new(fields, "dropped", json_integer(rate->dropped));
    rate->dropped = 0;
    send_locked(kind, fields);
}

json_t *control_call(const char *method, json_t *params, int hangup_fd, int timeout_ms)
{
    auto_fd answered = eventfd(0, EFD_CLOEXEC);
    if (answered < 0) {
        json_decref(params);
        return NULL;
    }
    Call call = {answered, NULL};
    g_mutex_lock(&calls_lock);
    gint64 id = ++last_id;
    g_hash_table_insert(calls, &id, &call);
    g_mutex_unlock(&calls_lock);

    json_object_set_new(params, "id", json_integer(id));
    send_unlimited(method, params);
    struct pollfd waits[] = {{answered, POLLIN, 0}, {hangup_fd, POLLRDHUP, 0}};
    TEMP_FAILURE_RETRY(poll(waits, G_N_ELEMENTS(waits), timeout_ms));

    g_mutex_lock(&calls_lock);
    g_hash_table_remove(calls, &id);
    g_mutex_unlock(&calls_lock);
    if (!call.result)
        send_unlimited("withdrawn", json_pack("{sI}", "call", (json_int_t)id));
    return call.result;
}
