/* Every fuzz target, on its seeds and on seeded mutations of them. For the file server the seeds
 * are random series of requests, which makes this the property test of the path guard. */
#include "tests/fuzz/targets.h"

#define MUTATIONS 200

static gboolean run_exactly(const FuzzTarget *target, const GString *input)
{
    /* With no byte to spare, so that ASan sees a read past the end. */
    g_autofree char *bytes = g_memdup2(input->str, input->len);
    return target->run(bytes, input->len);
}

static void run_target(const FuzzTarget *target)
{
    g_autoptr(GPtrArray) seeds = fuzz_seeds(target);
    for (guint i = 0; i < seeds->len; i++) {
        if (!run_exactly(target, seeds->pdata[i]))
            g_error("seed %u was refused", i);
    }
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    for (guint i = 0; i < MUTATIONS; i++) {
        const GString *seed = seeds->pdata[i % seeds->len];
        g_autoptr(GString) input = g_string_new_len(seed->str, (gssize)seed->len);
        int place = g_rand_int_range(chance, 0, (int)input->len);
        input->str[place] = (char)g_rand_int(chance);
        if (i % 4 == 0)
            g_string_truncate(input, place + 1);
        run_exactly(target, input);
    }
}

/* A target may take over its process. */
static void test_target(gconstpointer target)
{
    if (g_test_subprocess()) {
        const char *folder = fuzz_set_up();
        run_target(target);
        g_assert_true(folder_remove_tree(folder, NULL));
        return;
    }
    g_test_trap_subprocess(NULL, 0, G_TEST_SUBPROCESS_INHERIT_STDERR);
    g_test_trap_assert_passed();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    const FuzzTarget *target;
    for (guint i = 0; (target = fuzz_target_at(i)); i++) {
        g_autofree char *path = g_strconcat("/fuzz/", target->name, NULL);
        g_test_add_data_func(path, target, test_target);
    }
    return g_test_run();
}
