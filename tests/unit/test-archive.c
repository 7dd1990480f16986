#include "common/files.h"
#include "wire/archive-private.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each test runs in a folder of its own, which holds an empty folder "out". */
typedef struct {
    char *top;
    ArchiveJob job;
    GString *left_out;
    int stream;
} Fixture;

static void note_left_out(const char *path, const char *reason, void *data)
{
    g_string_append_printf(data, "%s ", strrchr(path, '/') + 1);
}

static void set_up(Fixture *fixture, gconstpointer unused)
{
    fixture->top = g_dir_make_tmp("vmctl-archive-XXXXXX", NULL);
    g_assert_no_errno(chdir(fixture->top));
    g_assert_no_errno(mkdir("out", 0755));
    fixture->left_out = g_string_new("");
    fixture->job = (ArchiveJob){.left_out = note_left_out, .data = fixture->left_out};
    fixture->stream = memfd_create("stream", MFD_CLOEXEC);
}

static void tear_down(Fixture *fixture, gconstpointer unused)
{
    g_assert_no_errno(chdir("/"));
    g_assert_true(folder_remove_tree(fixture->top, NULL));
    g_free(fixture->top);
    g_string_free(fixture->left_out, TRUE);
    close(fixture->stream);
}

static void make_file(const char *path, const char *content)
{
    g_autofree char *folder = g_path_get_dirname(path);

    g_assert_no_errno(g_mkdir_with_parents(folder, 0755));
    g_assert_true(g_file_set_contents_full(path, content, -1, 0, 0644, NULL));
}

static void assert_file(const char *path, const char *expected)
{
    g_autofree char *content = file_read(path, G_MAXINT, NULL, NULL);

    g_assert_cmpstr(content, ==, expected);
}

static void assert_listing(const char *path, const char *expected)
{
    g_auto(GStrv) names = folder_list(path);
    g_autofree char *joined = g_strjoinv(" ", names);

    g_assert_cmpstr(joined, ==, expected);
}

static struct stat status_of(const char *path)
{
    struct stat status;

    g_assert_no_errno(lstat(path, &status));
    return status;
}

/* Unpacks the fixture's stream and empties it. */
static bool unpack(Fixture *fixture, const char *destination, const char *name)
{
    char resolved[PATH_MAX];
    bool unpacked;

    lseek(fixture->stream, 0, SEEK_SET);
    unpacked = archive_resolve(&fixture->job, destination, resolved) &&
               archive_unpack(&fixture->job, fixture->stream, resolved, name);
    g_assert_no_errno(ftruncate(fixture->stream, 0));
    lseek(fixture->stream, 0, SEEK_SET);
    return unpacked;
}

static bool copy(Fixture *fixture, const char *source, const char *destination)
{
    char resolved[PATH_MAX];
    char name[NAME_MAX + 1];

    archive_source_name(source, name);
    return archive_resolve(&fixture->job, source, resolved) &&
           archive_pack(&fixture->job, resolved, fixture->stream) &&
           unpack(fixture, destination, name);
}

static void assert_failed(const Fixture *fixture, bool result, const char *words)
{
    g_assert_false(result);
    if (strstr(fixture->job.message, words) == NULL)
        g_error("'%s' is not in '%s'", words, fixture->job.message);
}

static void forge_bytes(Fixture *fixture, const void *bytes, gsize length)
{
    g_assert_true(fd_write_all(fixture->stream, bytes, length));
}

static void forge_chunk(Fixture *fixture, const char *text)
{
    uint32_t length = strlen(text);

    forge_bytes(fixture, &length, sizeof length);
    forge_bytes(fixture, text, length);
}

/* Starts the stream too, if it is empty. */
static void forge(Fixture *fixture, uint8_t type, const char *name, const char *content)
{
    ArchiveHeader header = {.type = type, .name_length = strlen(name), .mode = 07777};

    if (lseek(fixture->stream, 0, SEEK_CUR) == 0)
        forge_bytes(fixture, ARCHIVE_MAGIC, ARCHIVE_MAGIC_SIZE);
    forge_bytes(fixture, &header, sizeof header);
    forge_bytes(fixture, name, header.name_length);
    if (content != NULL)
        forge_chunk(fixture, content);
    if (content != NULL && type == ARCHIVE_FILE)
        forge_chunk(fixture, "");
}

static void test_round_trip(Fixture *fixture, gconstpointer unused)
{
    const struct timespec times[] = {{.tv_sec = 5}, {.tv_sec = 1000000, .tv_nsec = 42}};
    g_autofree char *large = g_strnfill(3 * ARCHIVE_BUFFER_SIZE + 7, 'x');
    g_autofree char *target = NULL;

    make_file("tree/a\n\xff,b/large", large);
    make_file("tree/empty", "");
    make_file("tree/.git/HEAD", "ref: refs/heads/main");
    g_assert_no_errno(symlink("/elsewhere", "tree/link"));
    g_assert_no_errno(mkfifo("tree/pipe", 0600));
    g_assert_no_errno(chmod("tree/empty", 04751));
    g_assert_no_errno(chmod("tree", 0750));
    g_assert_no_errno(utimensat(AT_FDCWD, "tree/empty", times, 0));
    g_assert_no_errno(utimensat(AT_FDCWD, "tree", times, 0));

    g_assert_true(copy(fixture, "tree", "out"));
    assert_listing("out/tree", ".git a\n\xff,b empty link");
    assert_file("out/tree/a\n\xff,b/large", large);
    assert_file("out/tree/empty", "");
    target = g_file_read_link("out/tree/link", NULL);
    g_assert_cmpstr(target, ==, "/elsewhere");
    g_assert_cmpstr(fixture->left_out->str, ==, "pipe ");
    g_assert_cmpint(status_of("out/tree/empty").st_mode, ==, S_IFREG | 0751);
    g_assert_cmpint(status_of("out/tree/empty").st_mtim.tv_nsec, ==, 42);
    g_assert_cmpint(status_of("out/tree").st_mode, ==, S_IFDIR | 0750);
    g_assert_cmpint(status_of("out/tree").st_mtime, ==, 1000000);
}

static void test_destinations(Fixture *fixture, gconstpointer unused)
{
    make_file("tree/file", "one");
    g_assert_no_errno(chmod("tree", 0700));
    g_assert_no_errno(symlink("out", "alias"));

    g_assert_true(copy(fixture, "tree", "out/renamed"));
    g_assert_true(copy(fixture, "tree/", "out/slash/"));
    g_assert_true(copy(fixture, "tree/.", "alias"));
    g_assert_true(copy(fixture, "tree/file", "alias/../out/other"));
    assert_listing("out", "file other renamed slash");
    assert_file("out/slash/file", "one");
    g_assert_cmpint(status_of("out").st_mode & ACCESSPERMS, ==, 0755);

    make_file("tree/file", "two");
    g_assert_true(copy(fixture, "tree/file", "out/other"));
    assert_file("out/other", "two");
    g_assert_true(copy(fixture, "/proc/version", "out"));
    g_assert_cmpint(status_of("out/version").st_size, >, 0);

    assert_failed(fixture, copy(fixture, "missing", "out"), "No such file");
    assert_failed(fixture, copy(fixture, "tree/file", "out/missing/"), "no folder");
    assert_failed(fixture, copy(fixture, "tree/file", "out/missing/file"), "No such file");
    assert_failed(fixture, copy(fixture, "tree", "out/file"), "with a folder");
    g_assert_no_errno(mkfifo("pipe", 0600));
    assert_failed(fixture, copy(fixture, "tree/file", "pipe"), "pipe or socket");
}

static bool never(const char *path, void *data)
{
    return false;
}

static void test_links_are_not_followed(Fixture *fixture, gconstpointer unused)
{
    g_autofree char *through_link = g_build_filename(fixture->top, "out/folder/precious", NULL);

    make_file("outside/precious", "kept");
    make_file("tree/file", "new");
    make_file("tree/hard", "new");
    g_assert_no_errno(symlink("../outside/precious", "out/file"));
    g_assert_no_errno(link("outside/precious", "out/hard"));
    g_assert_no_errno(symlink("../outside", "out/folder"));
    g_assert_true(copy(fixture, "tree/.", "out"));
    assert_file("out/file", "new");

    make_file("tree/folder/precious", "new");
    assert_failed(fixture, copy(fixture, "tree/.", "out"), "with a folder");
    assert_failed(fixture, archive_pack(&fixture->job, through_link, fixture->stream), "reach");
    fixture->job.may_follow = never;
    assert_failed(fixture, copy(fixture, "tree/folder/precious", "out/folder"), "symbolic link");
    assert_file("outside/precious", "kept");
}

static void test_forged_names(Fixture *fixture, gconstpointer unused)
{
    static const char *const bad[] = {"..", ".", "", "../escaped", "a/b"};

    for (gsize i = 0; i < G_N_ELEMENTS(bad); i++) {
        forge(fixture, ARCHIVE_FOLDER, "", NULL);
        forge(fixture, ARCHIVE_FILE, bad[i], "x");
        forge(fixture, ARCHIVE_END, "", NULL);
        assert_failed(fixture, unpack(fixture, "out", "."), "malformed");
    }
    forge(fixture, ARCHIVE_FILE, "chosen", "x");
    assert_failed(fixture, unpack(fixture, "out", "asked"), "malformed");
    forge(fixture, 'c', "", NULL);
    assert_failed(fixture, unpack(fixture, "out", "asked"), "malformed");
    assert_listing(".", "out");
    assert_listing("out", "");

    fixture->job.distrust = true;
    forge(fixture, ARCHIVE_FILE, "", "x");
    g_assert_true(unpack(fixture, "out", "asked"));
    g_assert_cmpint(status_of("out/asked").st_mode, ==, S_IFREG | 0775);
}

static void test_distrust(Fixture *fixture, gconstpointer unused)
{
    make_file("tree/.Git/config", "x");
    make_file("tree/bare/HEAD", "ref: refs/heads/main");
    make_file("tree/detached/HEAD", "0123456789012345678901234567890123456789");
    make_file("tree/http/HEAD", "A request method");
    make_file("tree/users.git/config", "theirs");
    make_file("out/users.git/HEAD", "ref: refs/heads/main");
    make_file("out/users.git/objects/x", "");
    g_assert_no_errno(symlink("/etc", "tree/http/absolute"));
    g_assert_no_errno(symlink("../..", "tree/http/above"));
    g_assert_no_errno(symlink("top/..", "tree/http/indirect"));
    g_assert_no_errno(symlink("..", "tree/http/top"));

    fixture->job.distrust = true;
    g_assert_true(copy(fixture, "tree/.", "out"));
    assert_listing("out", "bare detached http users.git");
    assert_listing("out/bare", "");
    assert_listing("out/detached", "");
    assert_listing("out/http", "HEAD top");
    assert_listing("out/users.git", "HEAD objects");
    g_assert_nonnull(strstr(fixture->left_out->str, ".Git "));
    assert_failed(fixture, copy(fixture, "tree/http", "out/.git"), "will not write");
}

static void test_limits(Fixture *fixture, gconstpointer unused)
{
    make_file("out/file", "old");
    forge(fixture, ARCHIVE_FILE, "", NULL);
    forge_chunk(fixture, "half");
    assert_failed(fixture, unpack(fixture, "out", "file"), "cut short");
    g_assert_true(fixture->job.stream_broke);
    assert_listing("out", "file");
    assert_file("out/file", "old");

    for (int depth = 0; depth <= ARCHIVE_MAX_DEPTH; depth++)
        forge(fixture, ARCHIVE_FOLDER, depth == 0 ? "" : "d", NULL);
    assert_failed(fixture, unpack(fixture, "out", "deep"), "nested");

    fixture->job.reserve_bytes = (uint64_t)1 << 60;
    assert_failed(fixture, copy(fixture, "out/file", "out/second"), "nearly full");
    assert_listing("out", "deep file");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(Fixture *fixture, gconstpointer unused);
    } tests[] = {
        {"/archive/round-trip", test_round_trip},
        {"/archive/destinations", test_destinations},
        {"/archive/links-are-not-followed", test_links_are_not_followed},
        {"/archive/forged-names", test_forged_names},
        {"/archive/distrust", test_distrust},
        {"/archive/limits", test_limits},
    };

    g_test_init(&argc, &argv, NULL);
    umask(022);
    for (gsize i = 0; i < G_N_ELEMENTS(tests); i++)
        g_test_add(tests[i].name, Fixture, NULL, set_up, tests[i].run, tear_down);
    return g_test_run();
}
