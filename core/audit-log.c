#include "core/audit-log.h"

#include "common/files.h"

#include <fcntl.h>
#include <unistd.h>

#define FORMAT 1
#define END_FILE "audit-end.json"
#define READ_LIMIT ((gsize)64 << 20)
#define HASH_DIGITS 64

/* Each event's line starts and ends alike, so that it can be placed without being parsed. */
#define NUMBER_PREFIX "{\"seq\":"
#define CHAIN_FORMAT ",\"chain\":\"%s\""
#define HASH_PREFIX ",\"hash\":\""
#define HASH_SUFFIX "\"}\n"
#define SEAL_LENGTH (strlen(HASH_PREFIX HASH_SUFFIX) + HASH_DIGITS)

static const char *const chain_names[AUDIT_CHAINS] = {"lasting", "passing"};

/* A place in the log: how many events precede it, and the last hash of each chain. */
typedef struct {
    gint64 events;
    char hashes[AUDIT_CHAINS][HASH_DIGITS + 1];
} Place;

typedef struct {
    const char *text;
    gsize length; /* with its newline */
    gint64 number;
    AuditChain chain;
    const char *hash; /* NULL if the line is no event's */
} Line;

struct AuditLog {
    char *path, *end_path;
    int fd;
    gsize size, chain_sizes[AUDIT_CHAINS], chain_limit;
    Place end;
    gint64 marked_events, lost;
};

static json_t *place_to_json(const Place *place, const char *count_name)
{
    return json_pack("{si sI ss ss}", "format", FORMAT, count_name, (json_int_t)place->events,
                     chain_names[0], place->hashes[0], chain_names[1], place->hashes[1]);
}

static Place place_from_json(const json_t *object, const char *count_name)
{
    Place place = {.events = json_member_int(object, count_name)};
    for (int chain = 0; chain < AUDIT_CHAINS; chain++)
        g_strlcpy(place.hashes[chain], json_member_string(object, chain_names[chain]) ?: "",
                  sizeof place.hashes[chain]);
    return place;
}

static void place_pass(Place *place, const Line *line)
{
    place->events++;
    if (line->hash)
        memcpy(place->hashes[line->chain], line->hash, HASH_DIGITS);
}

/* Moves *@at past the next whole line. */
static gboolean take_line(const char **at, const char *end, Line *line)
{
    const char *newline = memchr(*at, '\n', (gsize)(end - *at));
    if (!newline)
        return FALSE;
    *line = (Line){*at, (gsize)(newline + 1 - *at), .chain = AUDIT_PASSING};
    *at = newline + 1;

    const char *lasting = "\"lasting\"";
    if (line->length < SEAL_LENGTH + strlen(lasting) ||
        strncmp(line->text, NUMBER_PREFIX, strlen(NUMBER_PREFIX)) != 0)
        return TRUE;
    const char *seal = *at - SEAL_LENGTH;
    if (memcmp(seal, HASH_PREFIX, strlen(HASH_PREFIX)) != 0 ||
        memcmp(*at - strlen(HASH_SUFFIX), HASH_SUFFIX, strlen(HASH_SUFFIX)) != 0)
        return TRUE;
    line->number = g_ascii_strtoll(line->text + strlen(NUMBER_PREFIX), NULL, 10);
    line->hash = seal + strlen(HASH_PREFIX);
    if (memcmp(seal - strlen(lasting), lasting, strlen(lasting)) == 0)
        line->chain = AUDIT_LASTING;
    return TRUE;
}

/* Reads the first line. Returns its format, which is 0 if it is damaged. */
static gint64 take_start(const char **at, const char *end, Place *start)
{
    Line line;
    json_auto_t *first =
        take_line(at, end, &line) ? json_loadb(line.text, line.length, 0, NULL) : NULL;
    *start = place_from_json(first, "dropped");
    return json_member_int(first, "format");
}

static GString *format_start(const Place *start)
{
    json_auto_t *first = place_to_json(start, "dropped");
    g_autofree char *text = json_dumps(first, JSON_COMPACT);
    return g_string_append_c(g_string_new(text), '\n');
}

static gboolean check_format(gint64 format, const char *path, GError **error)
{
    return format <= FORMAT ||
           error_set(error, VMCTL_ERROR_INVALID, "%s is from a newer vmctl; upgrade vmctl", path);
}

static char *hash_line(const char *previous, const char *text, gsize length)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(sum, (const guchar *)previous, -1);
    g_checksum_update(sum, (const guchar *)text, (gssize)length);
    return g_strdup(g_checksum_get_string(sum));
}

static gboolean open_file(AuditLog *log, GError **error)
{
    fd_clear(&log->fd);
    log->fd = open(log->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return log->fd >= 0 || error_errno(error, "cannot open %s", log->path);
}

static gboolean write_whole(AuditLog *log, const GString *text)
{
    if (fd_write_all(log->fd, text->str, text->len)) {
        log->size += text->len;
        return TRUE;
    }
    if (ftruncate(log->fd, (off_t)log->size) < 0)
        fd_clear(&log->fd);
    return FALSE;
}

/* Finds the end by reading all lines: after a crash, or if the file is not as it was left. */
static gboolean recover(AuditLog *log, GError **error)
{
    gsize length;
    g_autofree char *text = file_read(log->path, READ_LIMIT, &length, error);
    const char *at = text;
    Place found;
    if (!text || !check_format(take_start(&at, text + length, &found), log->path, error))
        return FALSE;
    memset(log->chain_sizes, 0, sizeof log->chain_sizes);
    for (Line line; take_line(&at, text + length, &line);) {
        place_pass(&found, &line);
        log->chain_sizes[line.chain] += line.length;
    }
    /* Going on from the marked end keeps a gap in sight. */
    if (found.events > log->end.events)
        log->end = found;
    log->size = (gsize)(at - text);
    g_autoptr(GString) first = log->size ? g_string_new(NULL) : format_start(&found);
    return (ftruncate(log->fd, (off_t)log->size) == 0 && write_whole(log, first)) ||
           error_errno(error, "cannot write %s", log->path);
}

AuditLog *audit_log_open(const char *folder, gsize chain_limit, GError **error)
{
    g_autoptr(AuditLog) log = g_new0(AuditLog, 1);
    *log = (AuditLog){.path = g_build_filename(folder, AUDIT_LOG_FILE, NULL),
                      .end_path = g_build_filename(folder, END_FILE, NULL),
                      .fd = -1,
                      .chain_limit = chain_limit};
    json_auto_t *mark = json_file_load(log->end_path, FORMAT, NULL);
    log->end = place_from_json(mark, "events");
    log->marked_events = log->end.events;
    log->size = (gsize)json_member_int(mark, "size");
    for (gsize chain = 0; chain < AUDIT_CHAINS; chain++)
        log->chain_sizes[chain] =
            (gsize)json_integer_value(json_array_get(json_object_get(mark, "sizes"), chain));
    if (!open_file(log, error))
        return NULL;
    gboolean is_as_left = log->size && lseek(log->fd, 0, SEEK_END) == (off_t)log->size;
    return is_as_left || recover(log, error) ? g_steal_pointer(&log) : NULL;
}

void audit_log_free(AuditLog *log)
{
    fd_clear(&log->fd);
    g_free(log->path);
    g_free(log->end_path);
    g_free(log);
}

void audit_log_mark_end(AuditLog *log)
{
    if (log->marked_events == log->end.events)
        return;
    json_auto_t *mark = place_to_json(&log->end, "events");
    json_object_update_new(mark, json_pack("{sI s[II]}", "size", (json_int_t)log->size, "sizes",
                                           (json_int_t)log->chain_sizes[0],
                                           (json_int_t)log->chain_sizes[1]));
    g_autofree char *text = json_dumps(mark, JSON_COMPACT);
    if (file_replace_volatile(log->end_path, text, strlen(text), NULL))
        log->marked_events = log->end.events;
}

static gboolean drop_older_half(AuditLog *log, AuditChain chain)
{
    gsize length;
    g_autofree char *text = file_read(log->path, READ_LIMIT, &length, NULL);
    if (!text)
        return FALSE;
    const char *at = text;
    Place start;
    take_start(&at, text + length, &start);
    g_autoptr(GString) kept = g_string_sized_new(length);
    gsize left = log->chain_sizes[chain];
    for (Line line; take_line(&at, text + length, &line);) {
        if (line.chain == chain && left > log->chain_limit / 2) {
            place_pass(&start, &line);
            left -= MIN(left, line.length);
        } else {
            g_string_append_len(kept, line.text, (gssize)line.length);
        }
    }
    g_autoptr(GString) first = format_start(&start);
    g_string_prepend(kept, first->str);
    /* The supervisor's loop cannot wait for a disk that the guest keeps busy. */
    if (!file_replace_volatile(log->path, kept->str, kept->len, NULL))
        return FALSE;
    log->size = kept->len;
    log->chain_sizes[chain] = MIN(left, log->chain_limit / 2);
    return open_file(log, NULL);
}

static GString *format_event(const AuditLog *log, AuditChain chain, const char *kind,
                             json_t *details)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%FT%T.%fZ");
    json_auto_t *event =
        json_pack("{sI ss ss}", "seq", (json_int_t)log->end.events + 1, "time", time, "kind", kind);
    if (log->lost)
        json_object_set_new(event, "lost", json_integer(log->lost));
    json_object_update_missing(event, details);
    json_object_del(event, "chain");
    json_object_del(event, "hash");

    g_autofree char *members = json_dumps(event, JSON_COMPACT | JSON_ENSURE_ASCII);
    GString *text = g_string_new_len(members, (gssize)strlen(members) - 1);
    g_string_append_printf(text, CHAIN_FORMAT, chain_names[chain]);
    g_autofree char *hash = hash_line(log->end.hashes[chain], text->str, text->len);
    g_string_append_printf(text, HASH_PREFIX "%s" HASH_SUFFIX, hash);
    return text;
}

gint64 audit_log_append(AuditLog *log, AuditChain chain, const char *kind, json_t *details)
{
    g_autoptr(GString) text = format_event(log, chain, kind, details);
    gboolean has_room = log->chain_sizes[chain] + text->len <= log->chain_limit;
    if (!(has_room || drop_older_half(log, chain)) || !write_whole(log, text)) {
        log->lost++;
        return 0;
    }
    const char *at = text->str;
    Line line;
    take_line(&at, text->str + text->len, &line);
    place_pass(&log->end, &line);
    log->chain_sizes[chain] += text->len;
    log->lost = 0;
    return log->end.events;
}

static gboolean follows(const Place *place, const Line *line)
{
    if (!line->hash)
        return FALSE;
    g_autofree char *hash =
        hash_line(place->hashes[line->chain], line->text, line->length - SEAL_LENGTH);
    return memcmp(hash, line->hash, HASH_DIGITS) == 0;
}

static json_t *fail_verification(GError **error, const char *path, gint64 line, const char *fault)
{
    error_set(error, VMCTL_ERROR_INVALID,
              "%s is not as it was written: line %" G_GINT64_FORMAT
              " %s; do not rely on it from there on",
              path, line, fault);
    return NULL;
}

json_t *audit_log_verify(const char *folder, GError **error)
{
    /* The mark is read first, so that a running VM's log is never behind it. */
    g_autofree char *end_path = g_build_filename(folder, END_FILE, NULL);
    json_auto_t *mark = json_file_load(end_path, FORMAT, NULL);
    Place marked = place_from_json(mark, "events");

    g_autofree char *path = g_build_filename(folder, AUDIT_LOG_FILE, NULL);
    gsize length;
    g_autofree char *text = file_read(path, READ_LIMIT, &length, error);
    const char *at = text;
    Place place;
    gint64 format = text ? take_start(&at, text + length, &place) : 0;
    if (!text || !check_format(format, path, error))
        return NULL;
    if (!format)
        return fail_verification(error, path, 1, "is damaged");

    gint64 dropped = place.events;
    gint64 newest = 0;
    gint64 count = 0;
    for (Line line; take_line(&at, text + length, &line); count++) {
        if (!follows(&place, &line) || line.number <= newest)
            return fail_verification(error, path, count + 2,
                                     "was changed, or a line before it was removed");
        place_pass(&place, &line);
        newest = line.number;
    }
    if (place.events != newest || newest < marked.events)
        return fail_verification(error, path, count + 1, "is the last, but events are missing");
    if (newest == marked.events && memcmp(place.hashes, marked.hashes, sizeof place.hashes) != 0)
        return fail_verification(error, path, count + 1, "ends another log than was written");
    return json_pack("{sI sI ss ss}", "events", (json_int_t)count, "dropped", (json_int_t)dropped,
                     chain_names[0], place.hashes[0], chain_names[1], place.hashes[1]);
}
