#include "core/audit.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define FOLLOW_INTERVAL_MS 100

static void print_event(const Invocation *invocation, const AuditReader *reader, json_t *event)
{
    if (invocation->wants_json) {
        json_dumpf(event, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
        return;
    }
    g_autofree char *time = audit_format_time(event);
    g_autofree char *what = audit_describe(event);
    g_autofree char *commands = audit_reader_commands(reader, event);
    print_line("%s  %-13s %s%s%s%s", time, json_member_string(event, "kind") ?: "-", what,
               *commands ? "  [" : "", commands, *commands ? "]" : "");
}

/* Returns FALSE if nobody reads the output any more. */
static gboolean wait_for_more(void)
{
    return fflush(stdout) == 0 &&
           poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_INTERVAL_MS) <= 0;
}

static gboolean show_events(Invocation *invocation, AuditView view, GError **error)
{
    guint64 limit = 0;
    const char *last = invocation_option(invocation, "last");
    if (last && !g_ascii_string_to_unsigned(last, 10, 1, G_MAXINT, &limit, NULL))
        return error_set(error, VMCTL_ERROR_INVALID, "give --last a number of events, not '%s'",
                         last);
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    if (!vm)
        return FALSE;
    g_autoptr(AuditReader) reader = audit_reader_new(vm, view);
    gboolean follows = invocation_has(invocation, "follow");
    if (invocation->wants_json && !follows)
        return invocation_report(invocation, audit_reader_take(reader, limit, error), print_json);
    do {
        json_auto_t *events = audit_reader_take(reader, limit, error);
        if (!events)
            return FALSE;
        for (gsize i = 0; i < json_array_size(events); i++)
            print_event(invocation, reader, json_array_get(events, i));
        limit = 0;
    } while (follows && wait_for_more());
    return TRUE;
}

static void print_verification(json_t *report)
{
    print_line("The log is intact: %" G_GINT64_FORMAT " events, after %" G_GINT64_FORMAT
               " that were dropped to make room.",
               json_member_int(report, "events"), json_member_int(report, "dropped"));
    for (const char **chain = (const char *[]){"lasting", "passing", NULL}; *chain; chain++) {
        if (*json_member_string(report, *chain))
            print_line("Newest %s event: %s", *chain, json_member_string(report, *chain));
    }
}

static gboolean run_audit(Invocation *invocation, GError **error)
{
    if (!invocation_has(invocation, "verify"))
        return show_events(invocation, AUDIT_ALL, error);
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, audit_verify(vm, error), print_verification);
}

static gboolean run_net_log(Invocation *invocation, GError **error)
{
    return show_events(invocation, AUDIT_NETWORK, error);
}

static const VerbOption audit_options[] = {
    {"verify", NULL, "Check that no event was changed or removed"},
    {"follow", NULL, "Go on showing events as they happen"},
    {"last", "N", "Start with the newest N events"},
    {0},
};

const Verb verbs_audit[] = {
    {"audit", "", "Show what was run, reached, refused and changed", run_audit, 0, 0, VERB_JSON,
     audit_options},
    {"net log", "", "Show connections, denials and uses of secrets", run_net_log, 0, 0, VERB_JSON,
     audit_options + 1},
    {0},
};
