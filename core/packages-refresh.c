#include "core/packages-refresh.h"

#include "common/process.h"
#include "common/text.h"
#include "gateway/packages-feed.h"

#define FRESH_SECONDS ((gint64)6 * 3600)
#define RETRY_SECONDS 1800
#define CHECK_INTERVAL_US (60 * (gint64)G_USEC_PER_SEC)

static gint64 seconds_since(const json_t *state, const char *member)
{
    return g_get_real_time() / G_USEC_PER_SEC - json_member_int(state, member);
}

static void on_updater_ended(GPid pid, int status, gpointer unused)
{
    g_spawn_close_pid(pid);
}

/* It keeps its own lock, and leaves the reason for a failure where status finds it. */
static void start_updater(const char *feed)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *program = program_find(FEED_PROGRAM, &error);
    g_auto(GStrv) environment = feed_environment(feed);
    GPid pid;
    if (program && g_spawn_async(NULL, (char *[]){program, "--background", NULL}, environment,
                                 G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL,
                                 process_die_with_parent, NULL, &pid, &error))
        g_child_watch_add(pid, on_updater_ended, NULL);
    else
        g_message("cannot update the malware feed: %s", error->message);
}

void feeds_refresh(const Settings *settings, gboolean is_installing)
{
    static gint64 next_checks[2];
    if (g_get_monotonic_time() < next_checks[is_installing])
        return;
    next_checks[is_installing] = g_get_monotonic_time() + CHECK_INTERVAL_US;
    g_auto(GStrv) feeds = feed_list(settings_text(settings, "packages.feed"));
    for (char **feed = feeds; *feed; feed++) {
        json_auto_t *state = feed_describe(*feed);
        if ((is_installing || json_object_get(state, "updated")) &&
            ABS(seconds_since(state, "updated")) > FRESH_SECONDS &&
            ABS(seconds_since(state, "failed")) > RETRY_SECONDS)
            start_updater(*feed);
    }
}

json_t *feeds_describe(const Settings *settings)
{
    json_t *states = json_array();
    g_auto(GStrv) feeds = feed_list(settings_text(settings, "packages.feed"));
    for (char **feed = feeds; *feed; feed++)
        json_array_append_new(states, feed_describe(*feed));
    return states;
}

gboolean feeds_are_incomplete(const json_t *feeds)
{
    for (gsize i = 0; i < json_array_size(feeds); i++) {
        if (!json_object_get(json_array_get(feeds, i), "updated"))
            return TRUE;
    }
    return FALSE;
}

char *feeds_summarize(const json_t *feeds)
{
    if (!json_array_size(feeds))
        return g_strdup("off");
    gint64 oldest = 0;
    gboolean has_failed = FALSE;
    for (gsize i = 0; i < json_array_size(feeds); i++) {
        oldest = MAX(oldest, seconds_since(json_array_get(feeds, i), "updated"));
        has_failed |= json_object_get(json_array_get(feeds, i), "failure") != NULL;
    }
    g_autofree char *age = text_format_duration(oldest);
    gboolean is_incomplete = feeds_are_incomplete(feeds);
    return g_strconcat(
        is_incomplete ? "not fetched yet" : age, is_incomplete ? "" : " old",
        has_failed ? " (the last try failed; 'vmctl packages update' shows why)" : "", NULL);
}
