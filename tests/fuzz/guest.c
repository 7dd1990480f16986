/* What a guest sends over its port. */
#include "tests/fuzz/targets.h"

#include "common/terminal-filter.h"
#include "common/text.h"
#include "share/git-state.h"
#include "wire/archive-private.h"
#include "wire/client.h"

#include <fcntl.h>
#include <sys/socket.h>

static gboolean run_wire(const char *bytes, gsize length)
{
    auto_fd ours = -1;
    auto_fd theirs = -1;
    g_assert_true(socket_pair(&ours, &theirs, NULL) && fd_write_all(theirs, bytes, length));
    shutdown(theirs, SHUT_WR);
    fuzz_put_file("input", "some input", -1);
    auto_fd input = open("input", O_RDONLY);
    auto_fd null = open("/dev/null", O_WRONLY);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){"true", NULL};
    command.input = input;
    command.output = null;
    g_autoptr(GError) error = NULL;
    int status = wire_run(ours, &command, &error);
    g_assert_true(error ? status == -1 && !strchr(error->message, '\033')
                        : status >= 0 && status < 256);
    return !error;
}

static void seed_wire(GPtrArray *seeds)
{
    static const WireHeader headers[] = {
        {0, WIRE_HELLO, 0, WIRE_VERSION, 0}, {0, WIRE_CREDIT, WIRE_INPUT, 100, 0},
        {0, WIRE_DATA, WIRE_OUTPUT, 0, 4},   {0, WIRE_DATA, WIRE_ERROR, 0, 4},
        {0, WIRE_NOTICE, 0, 0, 4},           {0, WIRE_END, WIRE_OUTPUT, 0, 0},
        {0, WIRE_CONSUMED, 0, 0, 0},         {0, WIRE_EXIT, 0, 3, 0},
    };
    WireBuffer frames = {0};
    for (gsize i = 0; i < G_N_ELEMENTS(headers); i++)
        wire_put(&frames, headers[i], "text");
    g_ptr_array_add(
        seeds, g_string_new_len(wire_buffer_front(&frames), (gssize)wire_buffer_length(&frames)));
    wire_buffer_clear(&frames);
}

static gboolean run_archive(const char *bytes, gsize length)
{
    fuzz_put_file("top/beside", "kept", -1);
    auto_fd stream = fuzz_socket(bytes, length);
    ArchiveJob job = {.distrust = true, .reserve_bytes = 1};
    g_autofree char *top = g_canonicalize_filename("top", NULL);
    gboolean is_whole = archive_unpack(&job, stream, top, "copy");
    g_assert_false(g_file_test("top/copy/.git", G_FILE_TEST_IS_DIR));
    g_assert_true(folder_remove_tree("top/copy", NULL));
    fuzz_assert_listing("top", "beside");
    fuzz_assert_file("top/beside", "kept");
    return is_whole;
}

static void add_entry(GString *stream, guint8 type, const char *name, const char *content)
{
    ArchiveHeader header = {type, strlen(name), 0755, 0, 1};
    g_string_append_len(stream, (const char *)&header, sizeof header);
    g_string_append(stream, name);
    if (content) {
        g_string_append_len(stream, (const char *)&(guint32){strlen(content)}, 4);
        g_string_append(stream, content);
    }
    if (type == ARCHIVE_FILE)
        g_string_append_len(stream, "\0\0\0\0", 4);
}

static void seed_archive(GPtrArray *seeds)
{
    GString *stream = g_string_new(ARCHIVE_MAGIC);
    add_entry(stream, ARCHIVE_FOLDER, "", NULL);
    add_entry(stream, ARCHIVE_LINK, "a", "../beside");
    add_entry(stream, ARCHIVE_LINK, "b", "c");
    add_entry(stream, ARCHIVE_FILE, "c", "text");
    add_entry(stream, ARCHIVE_FOLDER, ".git", NULL);
    add_entry(stream, ARCHIVE_FILE, "config", "text");
    add_entry(stream, ARCHIVE_END, "", NULL);
    add_entry(stream, ARCHIVE_END, "", NULL);
    g_ptr_array_add(seeds, stream);
}

static GByteArray *filter_in_steps(const char *bytes, gsize length, gsize step)
{
    g_autoptr(TerminalFilter) filter = terminal_filter_new();
    GByteArray *shown = g_byte_array_new();
    for (gsize at = 0; at < length; at += step)
        terminal_filter_feed(filter, (const guint8 *)bytes + at, MIN(step, length - at), shown);
    terminal_filter_finish(filter, shown);
    return g_byte_array_append(shown, (const guint8 *)".", 1);
}

static gboolean run_terminal(const char *bytes, gsize length)
{
    g_autoptr(GByteArray) whole = filter_in_steps(bytes, length, length);
    g_autoptr(GByteArray) bytewise = filter_in_steps(bytes, length, 1);
    g_assert_cmpmem(whole->data, whole->len, bytewise->data, bytewise->len);
    /* The clipboard, and the strings that carry files and commands to some terminals. */
    for (const char **banned =
             (const char *[]){"\033]52;", "\033]1337;", "\033_", "\xc2\x9d", NULL};
         *banned; banned++)
        g_assert_null(memmem(whole->data, whole->len, *banned, strlen(*banned)));

    g_autofree char *lines = text_sanitize_lines(bytes, length);
    g_assert_true(g_utf8_validate(lines, -1, NULL) && !strchr(lines, '\033'));
    return whole->len > 1;
}

static void seed_terminal(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "a\033[1;38:2::1:2:3m\u00e9\033[?1049;1000h\033[6n\033[>1u\033(0\033[2 q\r\n");
    FUZZ_SEED(seeds, "a\033]52;c;YQ==\a\033]0;title\033\\\033]8;;https://a.test\a\033P$qm\033\\"
                     "\033]11;?\a\033]4;1;rgb:0/0/0\a\033_G\033\\\xc2\x9d");
}

static gboolean run_git_report(const char *bytes, gsize length)
{
    g_autofree char *text = g_strndup(bytes, length);
    g_autoptr(GitReport) report = git_report_parse(text);
    g_auto(GStrv) keys = git_table_keys(report->refs, NULL);
    for (char **key = keys; *key; key++) {
        g_assert_true(**key != '-' && !strstr(*key, "..") && !strpbrk(*key, " \n\033"));
        const char *object = git_table_resolve(report->refs, git_table_get(report->refs, *key));
        g_assert_true(!object || git_is_object_id(object));
    }
    return *keys != NULL;
}

static void seed_git_report(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "folder generation a\nfolder stashes 0\nref ./HEAD refs/heads/a\n"
                     "ref refs/heads/a 4b825dc642cb6eb9a060e54bf8d69288fbee4904\n"
                     "ref refs/tags/b refs/tags/b\nref worktrees/a/HEAD refs/heads/a\nbusy . -\n");
}

const FuzzTarget fuzz_guest_targets[] = {
    {"wire", run_wire, seed_wire},
    {"archive", run_archive, seed_archive},
    {"terminal", run_terminal, seed_terminal},
    {"git-report", run_git_report, seed_git_report},
    {0},
};
