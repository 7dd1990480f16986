#include "core/audit.h"

#include "common/text.h"
#include "core/audit-log.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define COMMAND_LABEL_LENGTH 40

struct AuditReader {
    char *folder;
    AuditView view;
    FILE *file;
    gint64 newest;
    GHashTable *labels; /* of commands, by the number of their event */
};

/* A wording has {MEMBER}s, and leaves out each [part] that names one that is missing or false.
 * {!MEMBER} is the other way round. */
static const struct {
    const char *kind;
    gboolean is_network;
    const char *wording;
} kinds[] = {
    {"start", FALSE, "the VM started"},
    {"stop", FALSE, "the VM stopped"},
    {"command", FALSE, "{command}[ (as root{root})][ in {cwd}]"},
    {"exit", FALSE, "[status {status} ]after {milliseconds} ms"},
    {"policy", FALSE, "{setting}[ was {old}][ is {new}][ gains {added}][ loses {removed}]"},
    {"connection", TRUE, "{host}:{port}[ at {address}][ by the rule {rule}]"},
    {"request", TRUE, "{method} {host}:{port}{path}[ answered {status}]"},
    {"denial", TRUE, "[{method} ]{host}:{port}[{path}]: {reason}[; try: {remedy}]"},
    {"failure", TRUE, "{host}:{port}: {reason}"},
    {"secret-use", TRUE, "{name} sent to {host}:{port}"},
    {"ask", TRUE, "[{method} ]{host}:{port}[{path}][ by the rule {rule}]"},
    {"answer", TRUE, "[{method} ]{host}:{port}[{path}]: [{allowed}yes][{!allowed}no]"},
    {"restart", TRUE, "the gateway: {reason}"},
    {"package", TRUE, "{name}[ {version}][: {reason}]"},
    {"snapshot", FALSE, "{action}[ {name}]"},
    {"refused-read", FALSE, "{path}: {reason}"},
    {"refused-write", FALSE, "{action} {path}: {reason}"},
    {"signature", FALSE, "{purpose} with {key}[ refused: {reason}]"},
};

static int find_kind(json_t *event)
{
    for (int i = 0; i < (int)G_N_ELEMENTS(kinds); i++) {
        if (g_strcmp0(kinds[i].kind, json_member_string(event, "kind")) == 0)
            return i;
    }
    return -1;
}

static char *format_value(const char *name, json_t *value)
{
    if (!json_is_array(value))
        return json_dup_bytes(value) ?: json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    g_auto(GStrv) words = json_dup_bytes_array(value);
    return g_str_equal(name, "command") ? text_format_command((const char *const *)words)
                                        : g_strjoinv("; ", words);
}

static char *fill_wording(const char *wording, json_t *event)
{
    GString *text = g_string_new(NULL);
    gsize part_start = 0;
    gboolean is_complete = TRUE;
    for (const char *at = wording; *at; at++) {
        if (*at == '[') {
            part_start = text->len;
            is_complete = TRUE;
        } else if (*at == ']') {
            g_string_truncate(text, is_complete ? text->len : part_start);
        } else if (*at == '{') {
            g_autofree char *name = g_strndup(at + 1, strcspn(at + 1, "}"));
            json_t *value = json_object_get(event, name + (*name == '!'));
            gboolean is_there = value && !json_is_null(value) && !json_is_false(value);
            g_autofree char *shown =
                is_there && !json_is_true(value) ? format_value(name, value) : NULL;
            g_string_append(text, shown ? shown : "");
            is_complete = is_complete && is_there != (*name == '!');
            at += strlen(name) + 1;
        } else {
            g_string_append_c(text, *at);
        }
    }
    return g_string_free(text, FALSE);
}

static char *list_members(json_t *event)
{
    static const char *const common[] = {"seq",  "time", "kind",    "during", "chain",
                                         "hash", "lost", "dropped", NULL};
    GString *text = g_string_new(NULL);
    const char *name;
    json_t *value;
    json_object_foreach (event, name, value) {
        g_autofree char *shown = g_strv_contains(common, name) ? NULL : format_value(name, value);
        if (shown)
            g_string_append_printf(text, "%s%s=%s", text->len ? " " : "", name, shown);
    }
    return g_string_free(text, FALSE);
}

char *audit_describe(json_t *event)
{
    int kind = find_kind(event);
    g_autofree char *what =
        kind >= 0 ? fill_wording(kinds[kind].wording, event) : list_members(event);
    g_autofree char *gaps = fill_wording(
        "[ (after {dropped} that came too fast to be kept)][ (after {lost} lost to a full disk)]",
        event);
    return g_strconcat(what, gaps, NULL);
}

char *audit_format_time(json_t *event)
{
    g_autoptr(GDateTime) utc =
        g_date_time_new_from_iso8601(json_member_string(event, "time") ?: "", NULL);
    g_autoptr(GDateTime) local = utc ? g_date_time_to_local(utc) : NULL;
    return local ? g_date_time_format(local, "%F %T") : g_strdup("-");
}

AuditReader *audit_reader_new(const Vm *vm, AuditView view)
{
    AuditReader *reader = g_new0(AuditReader, 1);
    reader->folder = g_strdup(vm->state_dir);
    reader->view = view;
    reader->labels = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return reader;
}

void audit_reader_free(AuditReader *reader)
{
    g_clear_pointer(&reader->file, fclose);
    g_hash_table_unref(reader->labels);
    g_free(reader->folder);
    g_free(reader);
}

static void remember_command(AuditReader *reader, json_t *event)
{
    g_autofree char *line = fill_wording("{command}", event);
    gboolean is_long = g_utf8_strlen(line, -1) > COMMAND_LABEL_LENGTH;
    g_autofree char *head = is_long ? g_utf8_substring(line, 0, COMMAND_LABEL_LENGTH) : NULL;
    g_hash_table_insert(reader->labels, GSIZE_TO_POINTER(json_member_int(event, "seq")),
                        is_long ? g_strconcat(head, "...", NULL) : g_steal_pointer(&line));
}

char *audit_reader_commands(const AuditReader *reader, json_t *event)
{
    GString *text = g_string_new(NULL);
    gsize index;
    json_t *number;
    json_array_foreach (json_object_get(event, "during"), index, number) {
        const char *label =
            g_hash_table_lookup(reader->labels, GSIZE_TO_POINTER(json_integer_value(number)));
        g_string_append_printf(text, "%s%s", index ? ", " : "", label ? label : "an old command");
    }
    return g_string_free(text, FALSE);
}

static gboolean is_in_view(const AuditReader *reader, json_t *event)
{
    int kind = find_kind(event);
    return reader->view == AUDIT_ALL || (kind >= 0 && kinds[kind].is_network) ||
           g_str_has_prefix(json_member_string(event, "setting") ?: "", "network.");
}

static void read_events(AuditReader *reader, json_t *events)
{
    g_autofree char *line = NULL;
    size_t capacity = 0;
    clearerr(reader->file);
    for (ssize_t length; (length = getline(&line, &capacity, reader->file)) > 0;) {
        if (line[length - 1] != '\n') {
            fseek(reader->file, -length, SEEK_CUR);
            return;
        }
        json_auto_t *event = json_loadb(line, (size_t)length, 0, NULL);
        if (json_member_int(event, "seq") <= reader->newest)
            continue;
        reader->newest = json_member_int(event, "seq");
        if (g_strcmp0(json_member_string(event, "kind"), "command") == 0)
            remember_command(reader, event);
        if (is_in_view(reader, event))
            json_array_append(events, event);
    }
}

json_t *audit_reader_take(AuditReader *reader, gsize limit, GError **error)
{
    json_auto_t *events = json_array();
    struct stat status;
    if (reader->file) {
        /* The file is replaced whenever old events are dropped. */
        gboolean is_replaced = fstat(fileno(reader->file), &status) == 0 && status.st_nlink == 0;
        read_events(reader, events);
        if (is_replaced)
            g_clear_pointer(&reader->file, fclose);
    }
    g_autofree char *path = g_build_filename(reader->folder, AUDIT_LOG_FILE, NULL);
    if (!reader->file && (reader->file = fopen(path, "re")))
        read_events(reader, events);
    if (!reader->file && !json_array_size(events) &&
        (errno != ENOENT || access(reader->folder, F_OK) < 0)) {
        error_errno(error, "cannot read %s", path);
        return NULL;
    }

    json_t *newest = json_array();
    gsize count = json_array_size(events);
    for (gsize i = limit && count > limit ? count - limit : 0; i < count; i++)
        json_array_append(newest, json_array_get(events, i));
    return newest;
}

json_t *audit_verify(const Vm *vm, GError **error)
{
    return audit_log_verify(vm->state_dir, error);
}
