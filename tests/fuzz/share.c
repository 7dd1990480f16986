/* The file server, driven by a guest's kernel. */
#include "tests/fuzz/targets.h"

#include "share/server/export.h"
#include "share/server/request.h"
#include "share/server/virtqueue.h"
#include "wire/share-replay.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNSEEN "never for the guest"
#define GUEST_MEMORY_SIZE 1024
#define GENERATED_SEEDS 100
#define STEPS_IN_SEED 40

/* The input is a series of these, each followed by its arguments. */
typedef struct {
    guint8 opcode, node, group, length;
} Step;

static void drop_event(json_t *event, void *data)
{
    json_decref(event);
}

static Tree *serve_repository(void)
{
    static const char *const hidden[] = {"top/outside", "top/repo/.env", "top/repo/.git/config"};
    for (gsize i = 0; i < G_N_ELEMENTS(hidden); i++)
        fuzz_put_file(hidden[i], UNSEEN, -1);
    fuzz_put_file("top/repo/.envrc", "protected", -1);
    fuzz_put_file("top/repo/folder/file", "plain", -1);
    g_assert_no_errno(symlink("..", "top/repo/up"));
    g_assert_true(folder_make("top/store", NULL));

    Tree *tree = tree_new(100, 8, drop_event, NULL);
    auto_fd store = open("top/store", O_PATH);
    Export *export = export_add(tree, "r", open("top/repo", O_PATH), store, FALSE, NULL);
    ShareRules *rules = share_rules_new();
    share_rules_add(rules, SHARE_RULE_PROTECT, ".envrc", NULL);
    share_rules_add(rules, SHARE_RULE_PROTECT, "folder/hooks", NULL);
    share_rules_add(rules, SHARE_RULE_HIDE, ".env", NULL);
    g_assert_true(export_configure(export, rules, 1 << 20, NULL));
    return tree;
}

/* Whatever the guest made or moved, no guarded path has appeared on the host. */
static void assert_only_plain_files(const char *folder)
{
    g_assert_no_errno(chmod(folder, S_IRWXU));
    g_auto(GStrv) names = folder_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        gboolean is_guarded =
            g_strv_contains((const char *[]){".git", ".env", ".envrc", NULL}, *name);
        if (is_guarded && g_str_equal(folder, "top/repo"))
            continue;
        if (is_guarded || g_str_has_suffix(path, "/folder/hooks"))
            g_error("the guest made %s", path);
        struct stat status;
        g_assert_no_errno(lstat(path, &status));
        if (S_ISDIR(status.st_mode))
            assert_only_plain_files(path);
        else
            g_assert_false(status.st_mode & (S_ISUID | S_ISGID));
    }
}

static gboolean answer(Tree *tree, Step step, const char *arguments)
{
    static _Alignas(8) char reply[VIRTQUEUE_MESSAGE_LIMIT];
    struct fuse_in_header header = {.opcode = step.opcode,
                                    .nodeid = step.node,
                                    .gid = step.group ? REPLAY_GID_CREATE + step.group - 1 : 0};
    g_autofree char *request = g_malloc(sizeof header + step.length);
    memcpy(mempcpy(request, &header, sizeof header), arguments, step.length);
    gsize length = request_answer(request, sizeof header + step.length, reply, sizeof reply, tree);
    g_assert_null(memmem(reply, length, UNSEEN, strlen(UNSEEN)));
    return length > 0 && !((struct fuse_out_header *)reply)->error;
}

static gboolean run_fuse(const char *bytes, gsize length)
{
    auto_fd start = open(".", O_PATH); /* the server changes folder to watch one */
    Tree *tree = serve_repository();
    g_assert_true(answer(tree, (Step){FUSE_LOOKUP, FUSE_ROOT_ID, 0, 2}, "r"));
    gboolean has_created = FALSE;
    for (Step step; length >= sizeof step;) {
        memcpy(&step, bytes, sizeof step);
        step.length = MIN(step.length, length - sizeof step);
        has_created |= answer(tree, step, bytes + sizeof step) && step.opcode == FUSE_CREATE;
        bytes += sizeof step + step.length;
        length -= sizeof step + step.length;
    }
    tree_free(tree);
    g_assert_no_errno(fchdir(start));

    fuzz_assert_listing("top", "outside repo store");
    fuzz_assert_listing("top/repo/.git", "config");
    fuzz_assert_file("top/outside", UNSEEN);
    fuzz_assert_file("top/repo/.env", UNSEEN);
    fuzz_assert_file("top/repo/.git/config", UNSEEN);
    fuzz_assert_file("top/repo/.envrc", "protected");
    assert_only_plain_files("top/repo");
    g_assert_true(folder_remove_tree("top", NULL));
    return has_created;
}

static void add_step(GString *steps, Step step, const void *arguments, const char *name,
                     const char *second_name)
{
    g_autoptr(GString) all = g_string_new_len(arguments, step.length);
    for (const char **text = (const char *[]){name, second_name, NULL}; *text; text++)
        g_string_append_len(all, *text, (gssize)strlen(*text) + 1);
    step.length = all->len;
    g_string_append_len(steps, (const char *)&step, sizeof step);
    g_string_append_len(steps, all->str, (gssize)all->len);
}

#define ADD(opcode, name, second_name, type, ...)                                                  \
    add_step(steps, (Step){opcode, node, 0, sizeof(struct type)}, &(struct type){__VA_ARGS__},     \
             name, second_name)

/* A well-formed request on one of the first nodes and handles, which are numbered in order. */
static void add_random_step(GString *steps, GRand *chance, int id_limit)
{
    static const char *const names[] = {"a",    "folder", "file",   "hooks", "up",     "outside",
                                        ".git", ".env",   ".envrc", "..",    "config", "folder"};
    const char *name = names[g_rand_int_range(chance, 0, G_N_ELEMENTS(names))];
    const char *other = names[g_rand_int_range(chance, 0, G_N_ELEMENTS(names))];
    guint8 node = g_rand_int_range(chance, 2, g_rand_boolean(chance) ? 3 : id_limit);
    guint64 id = g_rand_int_range(chance, 2, id_limit);
    static const guint8 named[] = {FUSE_LOOKUP, FUSE_LOOKUP, FUSE_UNLINK, FUSE_RMDIR, FUSE_SYMLINK};
    int kind = g_rand_int_range(chance, 0, 18);
    switch (kind) {
    case 5:
        ADD(FUSE_MKDIR, name, NULL, fuse_mkdir_in, .mode = 0755);
        break;
    case 6:
        ADD(FUSE_CREATE, name, NULL, fuse_create_in, .flags = O_RDWR, .mode = S_IFREG | 06755);
        break;
    case 7:
    case 8:
        ADD(FUSE_RENAME2, name, other, fuse_rename2_in, .newdir = id, .flags = kind == 7 ? 0 : 2);
        break;
    case 9:
        ADD(FUSE_LINK, name, NULL, fuse_link_in, .oldnodeid = id);
        break;
    case 10:
    case 11:
        ADD(FUSE_OPEN, NULL, NULL, fuse_open_in, .flags = kind == 10 ? O_RDWR | O_TRUNC : O_RDONLY);
        break;
    case 12:
        ADD(FUSE_WRITE, "guest", NULL, fuse_write_in, .fh = id, .size = 5);
        break;
    case 13:
    case 14:
        ADD(kind == 13 ? FUSE_READ : FUSE_READDIRPLUS, NULL, NULL, fuse_read_in, .fh = id,
            .size = 4096);
        break;
    case 15:
        ADD(FUSE_SETATTR, NULL, NULL, fuse_setattr_in, .mode = 06777,
            .valid = g_rand_boolean(chance) ? FATTR_SIZE : FATTR_MODE);
        break;
    case 16:
        ADD(FUSE_RELEASE, NULL, NULL, fuse_release_in, .fh = id);
        break;
    case 17:
        ADD(FUSE_FORGET, NULL, NULL, fuse_forget_in, .nlookup = node > 2);
        break;
    default:
        add_step(steps, (Step){named[kind], node, 0, 0}, "", name, other);
    }
}

static void seed_fuse(GPtrArray *seeds)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    for (int i = 0; i < GENERATED_SEEDS; i++) {
        GString *steps = g_string_new(NULL);
        guint8 node = 2;
        ADD(FUSE_CREATE, "a", NULL, fuse_create_in, .flags = O_RDWR, .mode = S_IFREG | 0644);
        for (int step = 0; step < STEPS_IN_SEED; step++)
            add_random_step(steps, chance, 6 + step / 4);
        g_ptr_array_add(seeds, steps);
    }
}

static gsize fill_reply(const char *request, gsize length, char *reply, gsize room, void *count)
{
    g_assert_cmpuint(MAX(length, room), <=, VIRTQUEUE_MESSAGE_LIMIT);
    ++*(guint *)count;
    return room;
}

/* The input is the guest's memory. */
static gboolean run_virtqueue(const char *bytes, gsize length)
{
    g_autofree char *ram = g_malloc0(GUEST_MEMORY_SIZE);
    memcpy(ram, bytes, MIN(length, GUEST_MEMORY_SIZE));
    const guint16 *places = (const guint16 *)ram;
    Virtqueue queue = {places[0] % (VIRTQUEUE_MAX_SIZE + 1), places[1], places[2], places[3]};
    GuestMemory memory = {{{0, 0, GUEST_MEMORY_SIZE, ram}}, 1};
    guint count = 0;
    virtqueue_serve(&queue, &memory, fill_reply, &count);
    return count > 0;
}

static void seed_virtqueue(GPtrArray *seeds)
{
    const struct {
        guint16 places[8], available[8];
        struct vring_desc descriptors[4];
    } ram = {{4, 32, 16, 128},
             {0, 2, 0, 2},
             {{256, 8, VRING_DESC_F_NEXT, 1},
              {512, 8, VRING_DESC_F_WRITE, 0},
              {32, 32, VRING_DESC_F_INDIRECT, 0}}};
    g_ptr_array_add(seeds, g_string_new_len((const char *)&ram, sizeof ram));
}

const FuzzTarget fuzz_share_targets[] = {
    {"fuse", run_fuse, seed_fuse},
    {"virtqueue", run_virtqueue, seed_virtqueue},
    {0},
};
