/* The file server, driven as a hostile guest's kernel could drive it. */
#include "common/files.h"
#include "share/changes.h"
#include "share/server/export.h"
#include "share/server/request.h"
#include "share/server/saved.h"
#include "share/server/virtqueue.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* git hash-object of "upstream\n". */
#define UPSTREAM_ID "045951300cf4890e4273f294da20894d587b9ad1"

typedef struct {
    char *folder;
    Tree *tree;
    guint64 top;
    guint refusals;
} Fixture;

static _Alignas(8) char reply[VIRTQUEUE_MESSAGE_LIMIT];
static const void *const reply_body = reply + sizeof(struct fuse_out_header);

static void test_patterns(void)
{
    g_autoptr(ShareRules) rules = share_rules_new();
    g_autofree char *literal = share_rules_literal("odd [x]*/hooks");
    share_rules_add(rules, SHARE_RULE_PROTECT, literal, NULL);
    share_rules_add(rules, SHARE_RULE_PROTECT, "**/.vscode/", NULL);
    share_rules_add(rules, SHARE_RULE_PROTECT, ".claude/settings*.json", NULL);
    share_rules_add(rules, SHARE_RULE_UNPROTECT, "/.vscode/launch.json", NULL);
    share_rules_add(rules, SHARE_RULE_HIDE, ".env", NULL);
    share_rules_add(rules, SHARE_RULE_GUEST_ONLY, "node_modules", NULL);
    share_rules_add(rules, SHARE_RULE_TRACKED, "demo/.env", NULL);
    share_rules_add(rules, SHARE_RULE_TRACKED, "test/node_modules/a.js", NULL);
    json_auto_t *sent = share_rules_to_json(rules);
    g_autoptr(ShareRules) received = share_rules_from_json(sent);

    static const struct {
        const char *path;
        SharePathClass class;
    } cases[] = {
        {"", SHARE_PATH_PLAIN},
        {"a/b/.GIT/config", SHARE_PATH_GIT},
        {".g\u200cit", SHARE_PATH_GIT},
        {".gitignore", SHARE_PATH_PLAIN},
        {"odd [x]*/hooks/pre-commit", SHARE_PATH_PROTECTED},
        {"odd x/hooks", SHARE_PATH_PLAIN},
        {"a/odd [x]*/hooks", SHARE_PATH_PLAIN},
        {"a/.v\u017fcode/tasks.json", SHARE_PATH_PROTECTED},
        {"\xff/.vscode", SHARE_PATH_PROTECTED},
        {".vscode/launch.json", SHARE_PATH_PLAIN},
        {"a/.vscode/launch.json", SHARE_PATH_PROTECTED},
        {".claude", SHARE_PATH_PLAIN},
        {"a/.claude/settings.local.json", SHARE_PATH_PROTECTED},
        {"a/.env", SHARE_PATH_HIDDEN},
        {".env~", SHARE_PATH_HIDDEN},
        {"demo/.env", SHARE_PATH_PLAIN},
        {"a/node_modules/.vscode", SHARE_PATH_GUEST_ONLY},
        {"test/node_modules/a.js", SHARE_PATH_PROTECTED},
        {"test/node_modules/b.js", SHARE_PATH_GUEST_ONLY},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("case %zu", i);
        g_assert_cmpint(share_rules_classify(received, cases[i].path), ==, cases[i].class);
    }

    g_autoptr(ShareRules) outer = share_rules_new();
    share_rules_add_nested(outer, rules, "trees/one");
    g_assert_cmpint(share_rules_classify(outer, "trees/one/odd [x]*/hooks"), ==,
                    SHARE_PATH_PROTECTED);
}

static void count_refusal(json_t *event, void *data)
{
    ((Fixture *)data)->refusals += g_str_equal(json_member_string(event, "event"), "refused");
    json_decref(event);
}

/* Returns the errno. */
static int ask(Fixture *fixture, guint32 opcode, guint64 node, const void *arguments, gsize length,
               const char *text)
{
    struct fuse_in_header header = {.opcode = opcode, .nodeid = node, .pid = 7};
    g_autoptr(GString) bytes = g_string_new_len((const char *)&header, sizeof header);
    g_string_append_len(bytes, arguments ? arguments : "", (gssize)length);
    if (text)
        g_string_append_len(bytes, text, (gssize)strlen(text) + 1);
    g_autofree char *exact = g_memdup2(bytes->str, bytes->len);
    gsize answered = request_answer(exact, bytes->len, reply, sizeof reply, fixture->tree);
    return answered ? -((struct fuse_out_header *)reply)->error : 0;
}

static guint64 look_up(Fixture *fixture, guint64 parent, const char *name)
{
    g_assert_cmpint(ask(fixture, FUSE_LOOKUP, parent, NULL, 0, name), ==, 0);
    return ((const struct fuse_entry_out *)reply_body)->nodeid;
}

static char *path_in(const Fixture *fixture, const char *name)
{
    return g_build_filename(fixture->folder, name, NULL);
}

static void put(const Fixture *fixture, const char *name, const char *content)
{
    g_autofree char *path = path_in(fixture, name);
    g_autofree char *folder = g_path_get_dirname(path);
    g_assert_true(folder_make(folder, NULL));
    g_assert_true(file_replace_volatile(path, content, strlen(content), NULL));
}

static void assert_content(const Fixture *fixture, const char *name, const char *expected)
{
    g_autofree char *path = path_in(fixture, name);
    g_autofree char *content = file_read(path, 1024, NULL, NULL);
    g_assert_cmpstr(content, ==, expected);
}

static int open_in(const Fixture *fixture, const char *name)
{
    g_autofree char *path = path_in(fixture, name);
    g_assert_true(folder_make(path, NULL));
    return open(path, O_PATH | O_CLOEXEC);
}

/* @saved may be -1. */
static void serve(Fixture *fixture, const char *name, int saved)
{
    g_clear_pointer(&fixture->tree, tree_free);
    fixture->tree = tree_new(100, 8, count_refusal, fixture);
    g_assert_true(saved < 0 || saved_load(fixture->tree, saved, NULL));
    auto_fd store = open_in(fixture, "shares");
    Export *export = export_add(fixture->tree, "r", open_in(fixture, name), store, FALSE, NULL);
    ShareRules *rules = share_rules_new();
    share_rules_add(rules, SHARE_RULE_PROTECT, ".envrc", NULL);
    share_rules_add(rules, SHARE_RULE_APPROVED, ".envrc", UPSTREAM_ID);
    g_assert_true(export_configure(export, rules, 1 << 20, NULL));
    saved_restore(export);
    fixture->top = look_up(fixture, FUSE_ROOT_ID, "r");
}

static void set_up(Fixture *fixture, gconstpointer unused)
{
    fixture->folder = g_dir_make_tmp("test-share-XXXXXX", NULL);
    put(fixture, "outside", "outside");
    put(fixture, "repo/folder/file", "host");
    serve(fixture, "repo", -1);
}

static void tear_down(Fixture *fixture, gconstpointer unused)
{
    tree_free(fixture->tree);
    g_assert_true(folder_remove_tree(fixture->folder, NULL));
    g_free(fixture->folder);
}

typedef struct {
    guint64 node;
    guint64 handle;
} File;

static File create(Fixture *fixture, const char *name)
{
    struct fuse_create_in wanted = {.flags = O_WRONLY | O_EXCL, .mode = 0644};
    g_assert_cmpint(ask(fixture, FUSE_CREATE, fixture->top, &wanted, sizeof wanted, name), ==, 0);
    const struct fuse_entry_out *entry = reply_body;
    return (File){entry->nodeid, ((const struct fuse_open_out *)(entry + 1))->fh};
}

static int write_to(Fixture *fixture, File file, const char *text)
{
    struct fuse_write_in wanted = {.fh = file.handle, .size = (guint32)strlen(text)};
    return ask(fixture, FUSE_WRITE, file.node, &wanted, sizeof wanted, text);
}

static int flush(Fixture *fixture, File file)
{
    struct fuse_flush_in wanted = {.fh = file.handle};
    return ask(fixture, FUSE_FLUSH, file.node, &wanted, sizeof wanted, NULL);
}

static void test_no_way_out(Fixture *fixture, gconstpointer unused)
{
    for (const char **name = (const char *[]){"..", ".", "", "../outside", "folder/file", NULL};
         *name; name++)
        g_assert_cmpint(ask(fixture, FUSE_LOOKUP, fixture->top, NULL, 0, *name), ==, EINVAL);

    guint64 folder = look_up(fixture, fixture->top, "folder");
    g_assert_cmpuint(look_up(fixture, folder, "file"), !=, 0);
    g_autofree char *inside = path_in(fixture, "repo/folder");
    g_autofree char *moved = path_in(fixture, "moved");
    g_assert_no_errno(rename(inside, moved));
    g_assert_no_errno(symlink(moved, inside));
    g_assert_cmpint(ask(fixture, FUSE_LOOKUP, folder, NULL, 0, "file"), ==, ESTALE);

    guint64 link = look_up(fixture, fixture->top, "folder");
    struct fuse_open_in reading = {.flags = O_RDONLY};
    g_assert_cmpint(ask(fixture, FUSE_LOOKUP, link, NULL, 0, "file"), ==, ENOTDIR);
    g_assert_cmpint(ask(fixture, FUSE_OPEN, link, &reading, sizeof reading, NULL), ==, EINVAL);

    g_autofree char *fifo = path_in(fixture, "repo/fifo");
    g_assert_no_errno(mkfifo(fifo, 0600));
    guint64 node = look_up(fixture, fixture->top, "fifo");
    g_assert_cmpint(ask(fixture, FUSE_OPEN, node, &reading, sizeof reading, NULL), ==, EINVAL);
}

static void test_only_approved_content_lands(Fixture *fixture, gconstpointer unused)
{
    File file = create(fixture, ".envrc");
    g_assert_cmpint(write_to(fixture, file, "planted\n"), ==, 0);
    g_assert_cmpint(flush(fixture, file), ==, EPERM);
    g_assert_cmpuint(fixture->refusals, ==, 1);
    struct fuse_link_in source = {file.node};
    g_assert_cmpint(ask(fixture, FUSE_LINK, fixture->top, &source, sizeof source, "x"), ==, ESTALE);
    assert_content(fixture, "repo/.envrc", NULL);

    file = create(fixture, ".envrc");
    g_assert_cmpint(write_to(fixture, file, "upstream\n"), ==, 0);
    g_assert_cmpint(flush(fixture, file), ==, 0);
    g_assert_cmpint(write_to(fixture, file, "planted\n"), ==, EBADF);
    assert_content(fixture, "repo/.envrc", "upstream\n");

    g_assert_cmpint(ask(fixture, FUSE_UNLINK, fixture->top, NULL, 0, ".envrc"), ==, 0);
    put(fixture, "repo/.envrc", "the user's own\n");
    g_assert_cmpint(ask(fixture, FUSE_UNLINK, fixture->top, NULL, 0, ".envrc"), ==, EPERM);
}

static void test_handles_are_bounded(Fixture *fixture, gconstpointer unused)
{
    guint64 node = look_up(fixture, look_up(fixture, fixture->top, "folder"), "file");
    struct fuse_open_in reading = {.flags = O_RDONLY};
    for (guint i = 0; i < fixture->tree->handle_limit; i++)
        g_assert_cmpint(ask(fixture, FUSE_OPEN, node, &reading, sizeof reading, NULL), ==, 0);
    File file = {node, ((const struct fuse_open_out *)reply_body)->fh};
    g_assert_cmpint(ask(fixture, FUSE_OPEN, node, &reading, sizeof reading, NULL), ==, ENFILE);
    g_assert_cmpint(write_to(fixture, file, "through a handle for reading"), ==, EBADF);
}

static void test_a_file_replaced_twice_still_opens(Fixture *fixture, gconstpointer unused)
{
    guint64 folder = look_up(fixture, fixture->top, "folder");
    guint64 node = look_up(fixture, folder, "file");
    struct fuse_open_in reading = {.flags = O_RDONLY};
    put(fixture, "repo/folder/file", "second");
    g_assert_cmpint(ask(fixture, FUSE_OPEN, node, &reading, sizeof reading, NULL), ==, ESTALE);
    node = look_up(fixture, folder, "file");
    put(fixture, "repo/folder/file", "third");
    g_assert_cmpint(ask(fixture, FUSE_OPEN, node, &reading, sizeof reading, NULL), ==, 0);

    struct fuse_read_in wanted = {.fh = ((const struct fuse_open_out *)reply_body)->fh, .size = 6};
    g_assert_cmpint(ask(fixture, FUSE_READ, node, &wanted, sizeof wanted, NULL), ==, 0);
    g_assert_cmpmem(reply_body, 6, "second", 6);
}

static void test_saved_state_carries_over_to_a_copy(Fixture *fixture, gconstpointer unused)
{
    guint64 top = fixture->top;
    guint64 gone = look_up(fixture, look_up(fixture, top, "folder"), "file");
    File file = create(fixture, "open");
    auto_fd saved = memfd_create("saved", MFD_CLOEXEC);
    g_assert_true(saved_write(fixture->tree, saved));

    put(fixture, "copy/open", "");
    serve(fixture, "copy", saved);
    g_assert_cmpuint(fixture->top, ==, top);
    g_assert_cmpuint(look_up(fixture, top, "open"), ==, file.node);
    g_assert_cmpint(ask(fixture, FUSE_GETATTR, gone, NULL, 0, NULL), ==, ESTALE);
    g_assert_cmpint(write_to(fixture, file, "after"), ==, 0);
    assert_content(fixture, "copy/open", "after");
    assert_content(fixture, "repo/open", "");
}

static void test_changes_are_logged_until_cleared(Fixture *fixture, gconstpointer unused)
{
    File file = create(fixture, "b");
    create(fixture, "a");
    g_autoptr(ShareChanges) first = share_changes_load(fixture->folder, "r", NULL);
    g_assert_cmpuint(first->paths->len, ==, 2);
    g_assert_cmpstr(first->paths->pdata[0], ==, "a");

    create(fixture, "c");
    g_assert_true(share_changes_clear(fixture->folder, "r", first, NULL));
    write_to(fixture, file, "again");
    g_autoptr(ShareChanges) second = share_changes_load(fixture->folder, "r", NULL);
    g_assert_cmpuint(second->paths->len, ==, 2);
    g_assert_cmpstr(second->paths->pdata[0], ==, "b");
    g_assert_cmpstr(second->paths->pdata[1], ==, "c");
}

/* Small numbers are likely to be real IDs, sizes and flags. */
static guint64 random_word(const Fixture *fixture)
{
    static const guint64 edges[] = {0, 1, 2, 0100644, 4096, G_MAXUINT32, G_MAXINT64, G_MAXUINT64};
    if (g_random_boolean())
        return edges[g_random_int_range(0, G_N_ELEMENTS(edges))];
    return g_random_boolean() ? fixture->top
                              : fixture->tree->last_id - (guint64)g_random_int_range(0, 6);
}

static void test_random_requests(Fixture *fixture, gconstpointer unused)
{
    static const char *const names[] = {"a", "b", "folder", "file", ".envrc", ".git", "..", ""};
    put(fixture, "repo/.envrc", "host");
    put(fixture, "repo/.git/config", "host");
    g_random_set_seed(1);
    guint successes = 0;
    for (int round = 0; round < 20000; round++) {
        guint32 opcode = (guint32)g_random_int_range(0, FUSE_SYNCFS + 2);
        /* Real syncs and allocations would only be slow. */
        if (opcode == FUSE_FSYNC || opcode == FUSE_FSYNCDIR || opcode == FUSE_FALLOCATE)
            continue;
        g_autoptr(GString) bytes = g_string_new(NULL);
        for (int words = g_random_int_range(0, g_random_boolean() ? 3 : 13); words > 0; words--)
            g_string_append_len(bytes, (const char *)&(guint64){random_word(fixture)}, 8);
        for (int count = g_random_int_range(0, 3); count > 0; count--) {
            const char *name = names[g_random_int_range(0, G_N_ELEMENTS(names))];
            g_string_append_len(bytes, name, (gssize)strlen(name) + 1);
        }
        successes += ask(fixture, opcode, random_word(fixture), bytes->str, bytes->len, NULL) == 0;
        /* Whatever mode the top was given, it must stay usable. */
        g_autofree char *top = path_in(fixture, "repo");
        chmod(top, 0700);
    }
    g_assert_cmpuint(successes, >, 500);
    assert_content(fixture, "outside", "outside");
    assert_content(fixture, "repo/.envrc", "host");
    assert_content(fixture, "repo/.git/config", "host");
}

static gsize echo(const char *request, gsize length, char *answer, gsize room, void *count)
{
    ++*(guint *)count;
    memcpy(answer, request, length);
    return length;
}

static void test_bad_descriptors(void)
{
    enum { SIZE = 4096, TABLE = 0, AVAILABLE = 256, USED = 512, DATA = 1024, ANSWER = 2048 };
    g_autofree char *bytes = g_malloc0(SIZE);
    GuestMemory memory = {{{0, 0, SIZE, bytes}}, 1};
    Virtqueue queue = {8, TABLE, AVAILABLE, USED};
    const struct vring_desc table[] = {
        {DATA, 4, VRING_DESC_F_NEXT, 1},
        {ANSWER, 3, VRING_DESC_F_WRITE, 0},
        {SIZE - 2, 4, 0, 0},
        {G_MAXUINT64 - 1, 4, VRING_DESC_F_WRITE, 0},
        {DATA, 4, VRING_DESC_F_NEXT, 4},
        {TABLE + 5 * 16, 16, VRING_DESC_F_INDIRECT, 0},
        {DATA, 4, VRING_DESC_F_NEXT, 60000},
    };
    const guint16 available[] = {0, 7, 2, 3, 4, 5, 6, 9000, 0};
    memcpy(bytes + TABLE, table, sizeof table);
    memcpy(bytes + AVAILABLE, available, sizeof available);
    g_strlcpy(bytes + DATA, "ping", 5);

    guint answered = 0;
    g_assert_cmpint(virtqueue_serve(&queue, &memory, echo, &answered), ==, VIRTQUEUE_INTERRUPT);
    g_assert_cmpuint(answered, ==, 1);
    g_assert_cmpuint(virtqueue_position(&queue, &memory), ==, 7);
    g_assert_cmpstr(bytes + ANSWER, ==, "pin");

    queue.used_address = SIZE - 8;
    g_assert_cmpint(virtqueue_serve(&queue, &memory, echo, &answered), ==, 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(Fixture *fixture, gconstpointer unused);
    } served[] = {
        {"/share/no-way-out", test_no_way_out},
        {"/share/approved-content", test_only_approved_content_lands},
        {"/share/handles", test_handles_are_bounded},
        {"/share/replaced-twice", test_a_file_replaced_twice_still_opens},
        {"/share/saved", test_saved_state_carries_over_to_a_copy},
        {"/share/changes", test_changes_are_logged_until_cleared},
        {"/share/random-requests", test_random_requests},
    };
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/share/patterns", test_patterns);
    g_test_add_func("/share/bad-descriptors", test_bad_descriptors);
    for (gsize i = 0; i < G_N_ELEMENTS(served); i++)
        g_test_add(served[i].name, Fixture, NULL, set_up, served[i].run, tear_down);
    return g_test_run();
}
