/* libFuzzer's entry points. VMCTL_FUZZ_TARGET names the target, whose seeds are written to the
 * folder that is the last argument, if it is one. With no such target, the targets are listed. */
#include "tests/fuzz/targets.h"

#include <stdio.h>

static const FuzzTarget *target;

/* NOLINTNEXTLINE(readability-identifier-naming,readability-non-const-parameter) */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    for (guint i = 0; (target = fuzz_target_at(i)); i++) {
        if (g_strcmp0(target->name, g_getenv("VMCTL_FUZZ_TARGET")) == 0)
            break;
    }
    if (!target) {
        for (guint i = 0; (target = fuzz_target_at(i)); i++)
            puts(target->name);
        exit(2);
    }
    const char *corpus = (*argv)[*argc - 1];
    g_autoptr(GPtrArray) seeds = fuzz_seeds(target);
    for (guint i = 0; i < seeds->len && g_file_test(corpus, G_FILE_TEST_IS_DIR); i++) {
        const GString *seed = seeds->pdata[i];
        g_autofree char *path = g_strdup_printf("%s/seed-%u", corpus, i);
        fuzz_put_file(path, seed->str, (gssize)seed->len);
    }
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    fuzz_set_up();
    return 0;
}

/* NOLINTNEXTLINE(readability-identifier-naming) */
int LLVMFuzzerTestOneInput(const guint8 *bytes, gsize length)
{
    target->run((const char *)bytes, length);
    return 0;
}
