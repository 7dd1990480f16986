#include "core/network-private.h"

#include "common/text.h"

#define MAX_KEPT 64
#define MAX_SHOWN 8
#define MAX_LINE_LENGTH 1000
/* A command that ends within this time tells the user itself. */
#define DESKTOP_DELAY_US (3 * (gint64)G_USEC_PER_SEC)
#define DESKTOP_PAUSE_US (30 * (gint64)G_USEC_PER_SEC)
#define FORGOTTEN_US                                                                               \
    (10 * G_TIME_SPAN_MINUTE) /* a denial that comes back after this is news again */

typedef struct {
    char *text;
    gint64 first, last; /* real time */
    gboolean was_told;
} Notice;

static GQueue notices = G_QUEUE_INIT; /* the oldest first */

Target network_event_target(const json_t *fields)
{
    const char *path = json_member_string(fields, "path");
    return (Target){.host = json_member_string(fields, "host") ?: "?",
                    .port = json_member_int(fields, "port"),
                    .method = path ? json_member_string(fields, "method") : NULL,
                    .path = path};
}

char *network_describe_target(const Target *target)
{
    g_autofree char *endpoint = host_with_port(target->host, target->port, 0);
    return target->method ? g_strconcat(target->method, " ", endpoint, target->path, NULL)
                          : g_steal_pointer(&endpoint);
}

static char *compose(const char *kind, const json_t *fields)
{
    Target target = network_event_target(fields);
    gboolean is_denial = g_str_equal(kind, "denial");
    const char *remedy = json_member_string(fields, "remedy");
    if (!is_denial)
        target.method = NULL;
    g_autofree char *what = network_describe_target(&target);
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%s %s: %s", is_denial ? "blocked" : "could not reach", what,
                    json_member_string(fields, "reason") ?: "?");
    if (remedy)
        g_string_append_printf(line, "; to allow it: %s", remedy);
    return text_sanitize(g_string_truncate(line, MIN(line->len, MAX_LINE_LENGTH))->str);
}

void network_notices_record(const char *kind, const json_t *fields)
{
    g_autofree char *text = compose(kind, fields);
    gint64 now = g_get_real_time();
    for (GList *each = notices.head; each; each = each->next) {
        Notice *notice = each->data;
        if (!g_str_equal(notice->text, text))
            continue;
        if (now - notice->last > FORGOTTEN_US)
            *notice = (Notice){notice->text, now, now, !g_str_equal(kind, "denial")};
        notice->last = now;
        g_queue_unlink(&notices, each);
        g_queue_push_tail_link(&notices, each);
        return;
    }
    Notice *notice = notices.length < MAX_KEPT ? g_new0(Notice, 1) : g_queue_pop_head(&notices);
    g_free(notice->text);
    *notice = (Notice){g_steal_pointer(&text), now, now, !g_str_equal(kind, "denial")};
    g_queue_push_tail(&notices, notice);
}

void network_notices_show(Supervisor *supervisor, Command *command)
{
    guint count = 0;
    for (GList *each = notices.head; each && !command->is_detached; each = each->next) {
        Notice *notice = each->data;
        if (notice->last < command->started)
            continue;
        notice->was_told = TRUE;
        if (++count <= MAX_SHOWN)
            command_notice(command, "%s", notice->text);
    }
    if (count > MAX_SHOWN)
        command_notice(command, "more was blocked; 'vmctl net log' lists it");
}

void network_notify_desktop(Supervisor *supervisor, const char *happening, const char *text)
{
    g_autofree char *title =
        g_strdup_printf("vmctl: %s %s", vm_name(supervisor_vm(supervisor)), happening);
    /* notify-send reads backslash escapes in the body, and the desktop reads markup. */
    g_autofree char *escaped = g_markup_escape_text(text, -1);
    g_autoptr(GString) body = g_string_new(escaped);
    g_string_replace(body, "\\", "\\\\", 0);
    const char *argv[] = {"notify-send", "--app-name=vmctl", "--", title, body->str, NULL};
    /* A host without a desktop has no such program, and that is no fault. */
    g_spawn_async(NULL, (char **)argv, NULL,
                  G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL,
                  NULL, NULL, NULL, NULL);
}

void network_notices_tick(Supervisor *supervisor)
{
    static gint64 quiet_until;
    if (g_get_monotonic_time() < quiet_until)
        return;
    const Notice *oldest = NULL;
    for (GList *each = notices.head; each && !oldest; each = each->next) {
        const Notice *notice = each->data;
        if (!notice->was_told && g_get_real_time() - notice->first > DESKTOP_DELAY_US)
            oldest = notice;
    }
    if (!oldest)
        return;
    guint untold = 0;
    for (GList *each = notices.head; each; each = each->next) {
        untold += !((Notice *)each->data)->was_told;
        ((Notice *)each->data)->was_told = TRUE;
    }
    g_autofree char *text =
        g_strconcat(oldest->text, untold > 1 ? "\n'vmctl net log' lists more." : "", NULL);
    network_notify_desktop(supervisor, "was denied a connection", text);
    quiet_until = g_get_monotonic_time() + DESKTOP_PAUSE_US;
}
