#include "common/files.h"
#include "core/audit-log.h"
#include "core/audit.h"

#define SMALL_LIMIT 4096

typedef struct {
    char *folder, *path;
    AuditLog *log;
} Fixture;

static void append(Fixture *fixture, AuditChain chain, int count)
{
    json_auto_t *details = json_pack("{ss ss}", "host", "a\n\"b", "chain", "lasting");
    for (int i = 0; i < count; i++)
        g_assert_cmpint(
            audit_log_append(fixture->log, chain, chain ? "denial" : "command", details), >, 0);
}

static void reopen(Fixture *fixture)
{
    g_clear_pointer(&fixture->log, audit_log_free);
    fixture->log = audit_log_open(fixture->folder, SMALL_LIMIT, NULL);
    g_assert_nonnull(fixture->log);
}

static void set_up(Fixture *fixture, gconstpointer unused)
{
    fixture->folder = g_dir_make_tmp("audit-XXXXXX", NULL);
    fixture->path = g_build_filename(fixture->folder, AUDIT_LOG_FILE, NULL);
    reopen(fixture);
    for (int i = 0; i < 3; i++) {
        append(fixture, AUDIT_LASTING, 1);
        append(fixture, AUDIT_PASSING, 1);
    }
    audit_log_mark_end(fixture->log);
}

static void tear_down(Fixture *fixture, gconstpointer unused)
{
    audit_log_free(fixture->log);
    folder_remove_tree(fixture->folder, NULL);
    g_free(fixture->folder);
    g_free(fixture->path);
}

/* How many events were ever written, or -1 if the log does not verify. */
static gint64 verified_total(Fixture *fixture)
{
    json_auto_t *report = audit_log_verify(fixture->folder, NULL);
    return report ? json_member_int(report, "events") + json_member_int(report, "dropped") : -1;
}

static void rewrite(Fixture *fixture, const char *text, gsize length)
{
    g_assert_true(file_replace_volatile(fixture->path, text, length, NULL));
}

static void test_flood(Fixture *fixture, gconstpointer unused)
{
    g_autoptr(AuditReader) follower =
        audit_reader_new(&(Vm){.state_dir = fixture->folder}, AUDIT_ALL);
    gsize followed = 0;
    for (int i = 0; i < 100; i++) {
        append(fixture, AUDIT_PASSING, 5);
        json_auto_t *events = audit_reader_take(follower, 0, NULL);
        followed += json_array_size(events);
    }
    g_assert_cmpuint(followed, ==, 506);
    g_assert_cmpint(verified_total(fixture), ==, 506);

    g_autofree char *text = file_read(fixture->path, (gsize)2 * SMALL_LIMIT, NULL, NULL);
    g_auto(GStrv) pieces = g_strsplit(text, "\"command\"", -1);
    g_assert_cmpuint(g_strv_length(pieces), ==, 4);
    append(fixture, AUDIT_LASTING, 100);
    g_assert_cmpint(verified_total(fixture), ==, 606);
}

static void test_any_changed_byte(Fixture *fixture, gconstpointer unused)
{
    gsize length;
    g_autofree char *text = file_read(fixture->path, SMALL_LIMIT, &length, NULL);
    for (gsize i = strcspn(text, "\n"); i < length; i++) {
        text[i] ^= 1;
        rewrite(fixture, text, length);
        g_assert_cmpint(verified_total(fixture), ==, -1);
        text[i] ^= 1;
    }
    rewrite(fixture, text, length);
    g_assert_cmpint(verified_total(fixture), ==, 6);
}

static void test_any_removed_line(Fixture *fixture, gconstpointer unused)
{
    g_autofree char *text = file_read(fixture->path, SMALL_LIMIT, NULL, NULL);
    for (const char *line = text; *line; line = strchr(line, '\n') + 1) {
        g_autofree char *rest =
            g_strdup_printf("%.*s%s", (int)(line - text), text, strchr(line, '\n') + 1);
        rewrite(fixture, rest, strlen(rest));
        g_assert_cmpint(verified_total(fixture), ==, -1);
    }
    /* Writing on does not cover up the lost end. */
    reopen(fixture);
    append(fixture, AUDIT_LASTING, 1);
    audit_log_mark_end(fixture->log);
    g_assert_cmpint(verified_total(fixture), ==, -1);
}

static void test_crash(Fixture *fixture, gconstpointer unused)
{
    append(fixture, AUDIT_PASSING, 2);
    g_autofree char *text = file_read(fixture->path, SMALL_LIMIT, NULL, NULL);
    g_autofree char *torn = g_strconcat(text, "{\"seq\":9,\"ti", NULL);
    rewrite(fixture, torn, strlen(torn));
    reopen(fixture);
    append(fixture, AUDIT_PASSING, 1);
    append(fixture, AUDIT_LASTING, 1);
    g_assert_cmpint(verified_total(fixture), ==, 10);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/audit/flood", Fixture, NULL, set_up, test_flood, tear_down);
    g_test_add("/audit/changed-byte", Fixture, NULL, set_up, test_any_changed_byte, tear_down);
    g_test_add("/audit/removed-line", Fixture, NULL, set_up, test_any_removed_line, tear_down);
    g_test_add("/audit/crash", Fixture, NULL, set_up, test_crash, tear_down);
    return g_test_run();
}
