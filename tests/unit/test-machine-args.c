/* A change to a golden file is a change to what a guest can touch: review it as one. */
#include "core/machine-args.h"

static void assert_golden(const MachineConfig *config, const char *name)
{
    g_auto(GStrv) args = machine_args(config);
    g_autoptr(GString) lines = g_string_new(NULL);
    for (char **arg = args; *arg; arg++)
        g_string_append_printf(lines, "%s%s", *arg, arg[1] && *arg[1] != '-' ? " " : "\n");

    g_autofree char *path = g_build_filename(GOLDEN_FOLDER, name, NULL);
    if (g_getenv("VMCTL_UPDATE_GOLDEN"))
        g_file_set_contents(path, lines->str, -1, NULL);
    g_autofree char *expected = NULL;
    g_assert_true(g_file_get_contents(path, &expected, NULL, NULL));
    g_assert_cmpstr(lines->str, ==, expected);
}

static const MachineConfig usual = {
    .qemu = "qemu-system-x86_64", .cpus = 4, .memory = 4ULL << 30, .data_disk_size = 64ULL << 30};

static void test_cold_boot_under_emulation(void)
{
    MachineConfig config = usual;
    config.tsc_khz = 2500000;
    assert_golden(&config, "cold-tcg.args");
}

static void test_restore_under_kvm(void)
{
    MachineConfig config = usual;
    config.has_kvm = TRUE;
    config.chains[MACHINE_SYSTEM_DISK] = (char *[]){"/a,b=c/top", "/snapshot", "/base", NULL};
    config.chains[MACHINE_DATA_DISK] = (char *[]){"/top", "/blank", NULL};
    assert_golden(&config, "restore-kvm.args");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/machine-args/cold-tcg", test_cold_boot_under_emulation);
    g_test_add_func("/machine-args/restore-kvm", test_restore_under_kvm);
    return g_test_run();
}
