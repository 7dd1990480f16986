#include "tui/tabs.h"

#include "common/format.h"
#include "common/text.h"
#include "core/check.h"
#include "core/network-hosts.h"
#include "core/packages.h"
#include "core/review.h"
#include "core/snapshot.h"
#include "core/vm-exec.h"
#include "core/vm-status.h"
#include "core/worktree.h"
#include "tui/list.h"

#define LABEL_WIDTH 13
#define NAME_WIDTH 48
#define MAX_ROWS 300
#define MAX_LOG_BYTES 32768
#define HISTORY_BARS 40

static void add_fact(Page *page, const char *label, Style style, char *text)
{
    page_text(page, label, LABEL_WIDTH, style, text);
    g_free(text);
}

static void add_hint(Page *page, const char *text)
{
    page_text(page, NULL, 0, STYLE_FAINT, text);
}

/* Returns @entries' first rows, after a heading if there are any. */
static gsize begin_section(Page *page, const char *heading, json_t *entries)
{
    gsize count = json_array_size(entries);
    g_autofree char *text = count > MAX_ROWS
                                ? g_strdup_printf("%s (%d of %zu)", heading, MAX_ROWS, count)
                                : g_strdup(heading);
    if (count)
        page_heading(page, text);
    return MIN(count, MAX_ROWS);
}

static void add_member(Page *page, Style style, int width, json_t *object, const char *key)
{
    page_take(page, style, width, json_member_dup_bytes(object, key));
}

static void add_needs(Page *page, json_t *needs)
{
    gsize index;
    json_t *need;
    json_array_foreach (needs, index, need) {
        int tab = tab_find(json_member_string(need, "topic"));
        page_line(page);
        page_cell(page, STYLE_WARNING, 0, "!");
        add_member(page, STYLE_WARNING, 0, need, "text");
        page_take(page, STYLE_FAINT, 0, g_strdup_printf("(press %c)", tab < 0 ? 't' : '1' + tab));
    }
    if (json_array_size(needs))
        page_line(page);
}

static void compose_overview(Page *page, json_t *status, json_t *unused)
{
    add_needs(page, json_object_get(status, "needs"));
    const char *state = list_state(status);
    g_autofree char *age = format_member_age(status, "started");
    add_fact(page, "state", list_style_of(state),
             g_strconcat(state, json_member_int(status, "started") ? ", up " : NULL, age, NULL));
    add_fact(page, "reason", STYLE_PLAIN, json_member_dup_bytes(status, "reason"));
    add_fact(page, "repository", STYLE_PLAIN, format_member_path(status, "folder"));
    add_fact(page, "branch", STYLE_PLAIN, list_format_branch(status));
    g_autofree char *memory = format_member_size(status, "memory");
    if (json_member_string(status, "accelerator"))
        add_fact(page, "machine", STYLE_PLAIN,
                 g_strdup_printf("%d processors, %s, %s", (int)json_member_int(status, "cpus"),
                                 memory, json_member_string(status, "accelerator")));
    int bars = CLAMP(page->width - LABEL_WIDTH - 6, 0, HISTORY_BARS);
    bars = MIN(bars, (int)json_array_size(json_object_get(status, "cpu_history")));
    add_fact(page, "processor", STYLE_ACCENT, list_format_cpu(status, bars));
    add_fact(page, "memory", STYLE_ACCENT, list_format_memory(status, bars));
    add_fact(page, "disk", STYLE_PLAIN, format_member_size(status, "disk_used"));
    add_fact(page, "traffic", STYLE_PLAIN, list_format_traffic(status));
    if (json_member_bool(status, "outdated"))
        add_fact(page, "base", STYLE_WARNING, g_strdup("outdated; 'vmctl upgrade' renews it"));
    const char *label;
    json_t *summary;
    json_object_foreach (json_object_get(status, "summaries"), label, summary)
        add_fact(page, label, STYLE_PLAIN, json_dup_bytes(summary));
}

static json_t *fetch_files(const Vm *vm, TabMemory *memory, GError **error)
{
    json_t *review = vm_review(vm, FALSE, error);
    if (review)
        json_object_set_new(review, "worktrees", worktree_list(&(VmTarget){vm->id, "/"}, NULL));
    return review;
}

static void add_file(Page *page, json_t *status, json_t *file)
{
    g_autofree char *folder = format_member_path(status, "folder");
    g_autofree char *prefix = g_strconcat(folder, "/", NULL);
    g_autofree char *path = format_member_path(file, "path");
    const char *risk = json_member_string(file, "risk");
    page_line(page);
    add_member(page, STYLE_FAINT, 9, file, "change");
    page_cell(page, risk ? STYLE_WARNING : STYLE_PLAIN, 0,
              path + (g_str_has_prefix(path, prefix) ? strlen(prefix) : 0));
    page_take(page, STYLE_FAINT, 0, risk ? g_strdup_printf("(%s)", risk) : NULL);
}

static void compose_files(Page *page, json_t *status, json_t *review)
{
    json_t *list = json_object_get(review, "pending");
    for (gsize i = 0, count = begin_section(page, "Waiting for review", list); i < count; i++) {
        json_t *entry = json_array_get(list, i);
        page_line(page);
        add_member(page, STYLE_WARNING, 0, entry, "name");
        page_text(page, NULL, 2, STYLE_FAINT, json_member_string(entry, "reason"));
    }
    if (json_array_size(list))
        add_hint(page, "'vmctl review' shows how to accept or reject these.");
    list = json_object_get(review, "worktrees");
    for (gsize i = 0, count = begin_section(page, "Worktrees", list); i < count; i++) {
        json_t *worktree = json_array_get(list, i);
        page_line(page);
        add_member(page, STYLE_ACCENT, 18, worktree, "branch");
        page_take(page, STYLE_PLAIN, 0, format_member_path(worktree, "path"));
        page_cell(page, STYLE_FAINT, 0, json_member_bool(worktree, "shared") ? "" : "(not shared)");
    }
    list = json_object_get(review, "files");
    for (gsize i = 0, count = begin_section(page, "Changed by the VM", list); i < count; i++)
        add_file(page, status, json_array_get(list, i));
    if (!json_array_size(list))
        page_heading(page, "The VM has changed no files since the last review");
    if (json_member_bool(review, "incomplete"))
        add_hint(page, "It changed too many files to list them all.");
    list = json_object_get(review, "commits");
    for (gsize i = 0, count = begin_section(page, "Commits from the VM", list); i < count; i++) {
        json_t *commit = json_array_get(list, i);
        page_line(page);
        page_take(page, STYLE_FAINT, 9, g_strndup(json_member_string(commit, "id"), 8));
        add_member(page, STYLE_PLAIN, 0, commit, "subject");
    }
    page_text(page, NULL, 0, STYLE_BAD, json_member_string(review, "failure"));
}

static json_t *take_events(const Vm *vm, TabMemory *memory, AuditView view, GError **error)
{
    if (!memory->reader) {
        memory->reader = audit_reader_new(vm, view);
        memory->kept = view == AUDIT_NETWORK ? json_object() : json_array();
    }
    return audit_reader_take(memory->reader, view == AUDIT_NETWORK ? 0 : MAX_ROWS, error);
}

static json_t *fetch_network(const Vm *vm, TabMemory *memory, GError **error)
{
    json_auto_t *events = take_events(vm, memory, AUDIT_NETWORK, error);
    network_hosts_add(memory->kept, vm, events);
    return events ? json_deep_copy(memory->kept) : NULL;
}

static void add_hosts(Page *page, json_t *hosts, gboolean allowed, const char *heading)
{
    const char *key;
    json_t *host;
    json_object_foreach (hosts, key, host) {
        const char *state = json_member_string(host, "state");
        if (g_str_equal(state, "allowed") != allowed)
            continue;
        if (heading)
            page_heading(page, g_steal_pointer(&heading));
        page_item(page, "host", key, host);
        page_cell(page, list_style_of(state), 8, state);
        page_cell(page, STYLE_PLAIN, CLAMP(page->width - 34, 16, NAME_WIDTH), key);
        page_take(page, STYLE_FAINT, 0,
                  g_strdup_printf("%d passed, %d blocked", (int)json_member_int(host, "allowed"),
                                  (int)json_member_int(host, "blocked")));
        page_text(page, NULL, 9, STYLE_FAINT, json_member_string(host, "reason"));
        page_text(page, NULL, 9, STYLE_FAINT, json_member_string(host, "remedy"));
    }
}

static void compose_network(Page *page, json_t *status, json_t *hosts)
{
    json_t *list = json_object_get(json_object_get(status, "network"), "questions");
    for (gsize i = 0, count = begin_section(page, "Waiting for you", list); i < count; i++) {
        json_t *question = json_array_get(list, i);
        g_autofree char *key = g_strdup_printf("%d", (int)json_member_int(question, "id"));
        page_item(page, "question", key, question);
        page_cell(page, STYLE_WARNING, 8, "asks");
        add_member(page, STYLE_PLAIN, 0, question, "target");
    }
    add_hosts(page, hosts, FALSE, "Not reached");
    add_hosts(page, hosts, TRUE, "Allowed");
    if (!page->lines->len)
        add_hint(page, "The VM has tried no connection yet.");
}

static json_t *fetch_packages(const Vm *vm, TabMemory *memory, GError **error)
{
    json_t *fetched = packages_list(vm, NULL, error);
    return fetched ? json_pack("{so so*}", "fetched", fetched, "held", packages_held(vm, NULL))
                   : NULL;
}

static char *format_release(json_t *package)
{
    return g_strjoin("@", json_member_string(package, "name") ?: "?",
                     json_member_string(package, "version"), NULL);
}

static void compose_packages(Page *page, json_t *status, json_t *data)
{
    json_t *list = json_object_get(data, "held");
    for (gsize i = 0, count = begin_section(page, "Held back", list); i < count; i++) {
        json_t *package = json_array_get(list, json_array_size(list) - 1 - i);
        g_autofree char *release = format_release(package);
        page_item(page, "package", release, package);
        add_member(page, STYLE_FAINT, 6, package, "ecosystem");
        page_cell(page, STYLE_WARNING, 0, release);
        page_text(page, NULL, 7, STYLE_FAINT, json_member_string(package, "reason"));
    }
    list = json_object_get(data, "fetched");
    for (gsize i = 0, count = begin_section(page, "Fetched, newest first", list); i < count; i++) {
        json_t *package = json_array_get(list, json_array_size(list) - 1 - i);
        page_line(page);
        add_member(page, STYLE_FAINT, 6, package, "ecosystem");
        page_take(page, STYLE_PLAIN, CLAMP(page->width - 36, 16, NAME_WIDTH),
                  format_release(package));
        page_take(page, STYLE_FAINT, 5, format_member_age(package, "fetched"));
        add_member(page, STYLE_BAD, 0, package, "malware");
    }
    if (!page->lines->len)
        add_hint(page, "The VM has fetched no package yet.");
}

static json_t *fetch_snapshots(const Vm *vm, TabMemory *memory, GError **error)
{
    return snapshot_list(vm);
}

static void compose_snapshots(Page *page, json_t *status, json_t *snapshots)
{
    for (gsize i = json_array_size(snapshots); i-- > 0;) {
        json_t *snapshot = json_array_get(snapshots, i);
        page_item(page, "snapshot", json_member_string(snapshot, "name"), snapshot);
        add_member(page, STYLE_PLAIN, 24, snapshot, "name");
        page_take(page, STYLE_FAINT, 5, format_member_age(snapshot, "created"));
        page_take(page, STYLE_FAINT, 6, format_member_size(snapshot, "size"));
        page_cell(page, STYLE_FAINT, 0,
                  json_member_bool(snapshot, "has_memory") ? "with memory" : "disks only");
    }
    if (!page->lines->len)
        add_hint(page, "There is no snapshot. Press v to save one.");
}

static json_t *fetch_commands(const Vm *vm, TabMemory *memory, GError **error)
{
    return vm_commands(vm, error);
}

static void compose_commands(Page *page, json_t *status, json_t *commands)
{
    gsize index;
    json_t *command;
    json_array_foreach (commands, index, command) {
        g_autofree char *id = g_strdup_printf("%d", (int)json_member_int(command, "id"));
        g_auto(GStrv) argv = json_dup_bytes_array(json_object_get(command, "command"));
        page_item(page, "command", id, command);
        page_cell(page, STYLE_FAINT, 5, id);
        page_take(page, STYLE_FAINT, 5, format_member_age(command, "started"));
        page_cell(page, STYLE_FAINT, 5, json_member_bool(command, "root") ? "root" : "user");
        page_take(page, STYLE_PLAIN, 0, text_format_command((const char *const *)argv));
    }
    if (!page->lines->len)
        add_hint(page, "No command is running. Press s for a shell.");
}

static json_t *fetch_check(const Vm *vm, TabMemory *memory, GError **error)
{
    return check_last(vm) ?: json_null();
}

static void compose_check(Page *page, json_t *status, json_t *report)
{
    const char *result = json_member_string(report, "result");
    if (!result) {
        add_hint(page, "The boundary has not been checked. Press c to test it from inside the VM.");
        return;
    }
    g_autofree char *age = format_member_age(report, "time");
    add_fact(page, "result", list_style_of(result), g_strdup_printf("%s, %s ago", result, age));
    if (json_member_bool(report, "stale"))
        add_fact(page, NULL, STYLE_WARNING, g_strdup("The settings have changed since; press c."));
    const char *group = NULL;
    gsize index;
    json_t *probe;
    json_array_foreach (json_object_get(report, "probes"), index, probe) {
        const char *outcome = json_member_string(probe, "outcome");
        if (g_strcmp0(group, json_member_string(probe, "group")) != 0)
            page_heading(page, group = json_member_string(probe, "group"));
        page_line(page);
        page_cell(page, list_style_of(outcome), LABEL_WIDTH - 1, outcome);
        add_member(page, STYLE_PLAIN, 0, probe, "name");
        if (g_strcmp0(outcome, "pass") == 0)
            continue;
        page_text(page, NULL, LABEL_WIDTH, STYLE_FAINT, json_member_string(probe, "detail"));
        page_text(page, NULL, LABEL_WIDTH, STYLE_PLAIN, json_member_string(probe, "remedy"));
    }
}

static json_t *fetch_log(const Vm *vm, TabMemory *memory, GError **error)
{
    g_autofree char *text = vm_logs(vm, NULL, error);
    if (!text)
        return NULL;
    gsize length = strlen(text);
    g_autofree char *tail = g_utf8_make_valid(text + length - MIN(length, MAX_LOG_BYTES), -1);
    return json_string(g_strchomp(tail));
}

static void compose_log(Page *page, json_t *status, json_t *text)
{
    page_text(page, NULL, 0, STYLE_PLAIN, json_string_value(text));
}

static json_t *fetch_audit(const Vm *vm, TabMemory *memory, GError **error)
{
    json_auto_t *events = take_events(vm, memory, AUDIT_ALL, error);
    gsize index;
    json_t *event;
    json_array_foreach (events, index, event) {
        g_autofree char *when = audit_format_time(event);
        g_autofree char *text = audit_describe(event);
        if (json_array_size(memory->kept) == MAX_ROWS)
            json_array_remove(memory->kept, 0);
        json_array_append_new(
            memory->kept, json_pack("{ss ss? so}", "time", strchr(when, ' ') ?: when, "kind",
                                    json_member_string(event, "kind"), "text", json_bytes(text)));
    }
    return events ? json_deep_copy(memory->kept) : NULL;
}

static void compose_audit(Page *page, json_t *status, json_t *events)
{
    gsize index;
    json_t *event;
    json_array_foreach (events, index, event) {
        const char *kind = json_member_string(event, "kind") ?: "";
        gboolean is_refusal = g_str_equal(kind, "denial") || g_str_has_prefix(kind, "refused");
        page_line(page);
        page_cell(page, STYLE_FAINT, 8, json_member_string(event, "time") + 1);
        page_cell(page, is_refusal ? STYLE_BAD : STYLE_ACCENT, 13, kind);
        add_member(page, STYLE_PLAIN, 0, event, "text");
    }
    if (!page->lines->len)
        add_hint(page, "Nothing has happened yet.");
}

const Tab tabs[TAB_COUNT] = {
    {"Overview", NULL, compose_overview, 0, FALSE},
    {"Files", fetch_files, compose_files, 10, FALSE},
    {"Network", fetch_network, compose_network, 1, FALSE},
    {"Packages", fetch_packages, compose_packages, 4, FALSE},
    {"Snapshots", fetch_snapshots, compose_snapshots, 4, FALSE},
    {"Commands", fetch_commands, compose_commands, 1, FALSE},
    {"Check", fetch_check, compose_check, 4, FALSE},
    {"Log", fetch_log, compose_log, 2, TRUE},
    {"Audit", fetch_audit, compose_audit, 1, TRUE},
};

int tab_find(const char *name)
{
    for (int i = 0; name && i < TAB_COUNT; i++) {
        if (g_ascii_strcasecmp(tabs[i].name, name) == 0)
            return i;
    }
    return -1;
}
