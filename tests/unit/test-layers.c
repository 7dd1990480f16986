#include "common/files.h"
#include "common/paths.h"
#include "common/process.h"
#include "images/delta/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char *home;
    char *top;
    char *blank;
} Fixture;

static void set_up(Fixture *fixture, gconstpointer unused)
{
    g_autoptr(GError) error = NULL;
    fixture->home = g_dir_make_tmp("odd, name\n-XXXXXX", NULL);
    g_setenv("VMCTL_HOME", fixture->home, TRUE);
    g_autofree char *folder = paths_data("vms", "one", NULL);
    g_assert_true(folder_make(folder, NULL));
    fixture->top = g_build_filename(folder, "data.qcow2", NULL);
    fixture->blank = blank_data_layer_ensure(64 << 20, &error);
    g_assert_no_error(error);
    g_assert_true(disk_create(fixture->top, fixture->blank, NULL));
}

static void tear_down(Fixture *fixture, gconstpointer unused)
{
    g_assert_true(folder_remove_tree(fixture->home, NULL));
    g_free(fixture->home);
    g_free(fixture->top);
    g_free(fixture->blank);
}

static gboolean qemu_io(const char *top, const char *command)
{
    return process_run((const char *[]){"qemu-io", "-c", command, top, NULL}, NULL, NULL, NULL);
}

static gboolean usable(const char *id)
{
    g_auto(GStrv) chain = layer_chain(id, NULL);
    return chain != NULL;
}

static gboolean only(GHashTable *ids, gpointer id, GError **error)
{
    if (id)
        g_hash_table_add(ids, g_strdup(id));
    return TRUE;
}

static void test_adoption_cut_short(Fixture *fixture, gconstpointer unused)
{
    g_assert_true(qemu_io(fixture->top, "write -P 7 60M 4k"));
    g_autofree char *unrecorded = layer_adopt(fixture->top, fixture->blank, NULL);
    g_assert_nonnull(unrecorded);
    g_assert_true(disk_recover(fixture->top, fixture->blank, NULL));
    g_assert_true(qemu_io(fixture->top, "read -P 7 60M 4k"));

    g_autofree char *recorded = layer_seal(fixture->top, fixture->blank, NULL, NULL);
    g_assert_true(disk_recover(fixture->top, recorded, NULL));
    g_assert_true(qemu_io(fixture->top, "read -P 7 60M 4k"));
    g_assert_true(qemu_io(fixture->top, "write -P 8 60M 4k"));
    g_assert_true(disk_create(fixture->top, recorded, NULL));
    g_assert_true(qemu_io(fixture->top, "read -P 7 60M 4k"));
    g_assert_false(qemu_io(fixture->top, "read -P 8 60M 4k"));
}

static void test_altered(Fixture *fixture, gconstpointer unused)
{
    g_autofree char *path = layer_path(fixture->blank);
    g_assert_cmpint(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), ==, 0);
    g_assert_true(usable(fixture->blank));

    g_assert_cmpint(chmod(path, 0600), ==, 0);
    auto_fd fd = open(path, O_WRONLY | O_CLOEXEC);
    g_assert_cmpint(pwrite(fd, "x", 1, 4000), ==, 1);
    g_autoptr(GError) error = NULL;
    g_assert_null(layer_chain(fixture->blank, &error));
    g_assert_error(error, VMCTL_ERROR, VMCTL_ERROR_REFUSED);
}

static void test_collection(Fixture *fixture, gconstpointer unused)
{
    g_autofree char *kept = layer_adopt(fixture->top, fixture->blank, NULL);
    g_autofree char *unused_layer = blank_data_layer_ensure(32 << 20, NULL);
    guint64 freed = 0;

    auto_fd hold = layers_hold(NULL);
    g_autoptr(GError) error = NULL;
    g_assert_false(layers_collect(only, NULL, FALSE, &freed, &error));
    g_assert_error(error, VMCTL_ERROR, VMCTL_ERROR_BUSY);
    g_assert_true(usable(unused_layer));
    fd_clear(&hold);

    g_assert_true(layers_collect(only, kept, FALSE, &freed, NULL));
    g_assert_true(usable(kept));
    g_assert_false(usable(unused_layer));
    g_assert_cmpuint(freed, >, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/layers/adoption-cut-short", Fixture, NULL, set_up, test_adoption_cut_short,
               tear_down);
    g_test_add("/layers/altered", Fixture, NULL, set_up, test_altered, tear_down);
    g_test_add("/layers/collection", Fixture, NULL, set_up, test_collection, tear_down);
    return g_test_run();
}
