#include "tests/fuzz/targets.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#define FILE_SIZE_LIMIT (4 << 20)

const FuzzTarget *fuzz_target_at(guint index)
{
    static const FuzzTarget *const tables[] = {fuzz_guest_targets,   fuzz_share_targets,
                                               fuzz_network_targets, fuzz_package_targets,
                                               fuzz_file_targets,    fuzz_rpc_targets};
    for (gsize i = 0; i < G_N_ELEMENTS(tables); i++) {
        for (const FuzzTarget *target = tables[i]; target->name; target++) {
            if (index-- == 0)
                return target;
        }
    }
    return NULL;
}

const char *fuzz_set_up(void)
{
    static char *folder;
    folder = g_dir_make_tmp("vmctl-fuzz-XXXXXX", NULL);
    g_assert_no_errno(chdir(folder));
    g_setenv("VMCTL_HOME", folder, TRUE);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE, &(struct rlimit){FILE_SIZE_LIMIT, FILE_SIZE_LIMIT}));
    return folder;
}

static void free_seed(gpointer seed)
{
    g_string_free(seed, TRUE);
}

GPtrArray *fuzz_seeds(const FuzzTarget *target)
{
    GPtrArray *seeds = g_ptr_array_new_with_free_func(free_seed);
    target->add_seeds(seeds);
    return seeds;
}

void fuzz_seed_json(GPtrArray *seeds, const char *text)
{
    GString *seed = g_string_new(text);
    g_strdelimit(seed->str, "`", '"');
    g_ptr_array_add(seeds, seed);
}

json_t *fuzz_json(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "`", '"');
    return json_loads(quoted, 0, NULL);
}

int fuzz_socket(const char *bytes, gsize length)
{
    int ours;
    auto_fd theirs = -1;
    g_assert_true(socket_pair(&ours, &theirs, NULL));
    g_assert_true(fd_write_all(theirs, bytes, length));
    return ours;
}

void fuzz_put_file(const char *path, const char *bytes, gssize length)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_assert_true(folder_make(folder, NULL));
    unlink(path); /* GLib 2.74 does not truncate what it overwrites in place */
    g_assert_true(g_file_set_contents_full(path, bytes, length, 0, 0600, NULL));
}

void fuzz_assert_file(const char *path, const char *expected)
{
    g_autofree char *content = file_read_unless_link(path, 1024, NULL);
    g_assert_cmpstr(content, ==, expected);
}

void fuzz_assert_listing(const char *folder, const char *expected)
{
    g_auto(GStrv) names = folder_list(folder);
    g_autofree char *joined = g_strjoinv(" ", names);
    g_assert_cmpstr(joined, ==, expected);
}
