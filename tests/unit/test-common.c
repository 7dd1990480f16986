#include "common/files.h"
#include "common/jail.h"
#include "common/link.h"
#include "common/process.h"
#include "common/text.h"
#include "core/bounded-log.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void test_sizes(void)
{
    guint64 bytes;
    for (const char **text = (const char *[]){"4G", "4g", " 4 GiB ", "4096mb", NULL}; *text;
         text++) {
        g_assert_true(text_parse_size(*text, &bytes, NULL));
        g_assert_cmpuint(bytes, ==, 4ULL << 30);
    }
    for (const char **text = (const char *[]){"", "G", "-1G", "4X", "1e3", "0x10", "4 g b", "1,5G",
                                              "99999999999T", NULL};
         *text; text++)
        g_assert_false(text_parse_size(*text, &bytes, NULL));
}

static void test_durations(void)
{
    gint64 seconds;
    g_assert_true(text_parse_duration("3 Days", &seconds, NULL));
    g_assert_cmpint(seconds, ==, 259200);
    g_assert_true(text_parse_duration("0", &seconds, NULL));
    g_assert_cmpint(seconds, ==, 0);
    g_assert_false(text_parse_duration("3", &seconds, NULL));
}

static void test_sanitize(void)
{
    g_autofree char *safe = text_sanitize("é\033]52;\xff\xc2\x9b\n");
    g_assert_cmpstr(safe, ==, "é\\x1b]52;\\xff\\xc2\\x9b\\x0a");
}

static void test_link_carries_bytes_and_descriptors(void)
{
    int one, other;
    g_assert_true(socket_pair(&one, &other, NULL));
    g_autoptr(Link) sender = link_new(one);
    g_autoptr(Link) receiver = link_new(other);
    auto_fd zero = open("/dev/zero", O_RDONLY);
    g_assert_true(
        link_send_fds(sender, json_pack("{so}", "path", json_bytes("a\xff\n")), &zero, 1, NULL));

    json_auto_t *message = link_receive(receiver, 1000, NULL);
    g_autofree char *path = json_member_dup_bytes(message, "path");
    g_assert_cmpstr(path, ==, "a\xff\n");
    auto_fd received = link_take_fd(receiver);
    char byte;
    g_assert_cmpint(read(received, &byte, 1), ==, 1);

    g_autoptr(GError) error = NULL;
    g_assert_null(link_receive(receiver, 10, &error));
    g_assert_error(error, VMCTL_ERROR, VMCTL_ERROR_TIMEOUT);
}

static int run_jailed(const char *folder, JailBindFlags flags, const char *script)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Jail) jail = jail_new();
    jail_bind(jail, folder, "/own", flags);
    jail_mount_proc(jail);
    GPid pid = jail_spawn(jail, (const char *[]){"/bin/sh", "-c", script, NULL}, &error);
    g_assert_no_error(error);
    int status = process_reap(pid, 30000);
    g_assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void test_jail(void)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_assert_cmpint(run_jailed(folder, JAIL_WRITABLE, "echo >/own/file"), ==, 0);
    g_assert_cmpint(run_jailed(folder, 0, "cat /own/file"), ==, 0);
    g_assert_cmpint(run_jailed(folder, 0, "echo >/own/file"), !=, 0);
    g_assert_cmpint(run_jailed(folder, 0, "cat /etc/passwd"), !=, 0);
    g_assert_cmpint(run_jailed(folder, 0, "grep -q '^CapEff:.0*$' /proc/1/status"), ==, 0);
    g_assert_true(folder_remove_tree(folder, NULL));
    g_assert_false(g_file_test(folder, G_FILE_TEST_EXISTS));
}

static gint is_removed;

static gpointer swap_for_link(gpointer unused)
{
    while (!g_atomic_int_get(&is_removed))
        renameat2(AT_FDCWD, "doomed/folder", AT_FDCWD, "link", RENAME_EXCHANGE);
    return NULL;
}

static void test_removal_follows_no_new_link(void)
{
    enum { FILES = 200, ROUNDS = 20 };
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    auto_fd start = open(".", O_PATH);
    g_assert_no_errno(chdir(folder));
    g_autofree char *precious = g_build_filename(folder, "precious", NULL);
    for (int round = 0; round < ROUNDS; round++) {
        g_assert_true(folder_make("precious", NULL) && folder_make("doomed/folder", NULL));
        for (int i = 0; i < 2 * FILES; i++) {
            g_autofree char *path =
                g_strdup_printf("%s/%d", i % 2 ? "precious" : "doomed/folder", i / 2);
            close(creat(path, 0600));
        }
        g_assert_no_errno(symlink(precious, "link"));
        is_removed = FALSE;
        GThread *guest = g_thread_new("guest", swap_for_link, NULL);
        folder_remove_tree("doomed", NULL);
        g_atomic_int_set(&is_removed, TRUE);
        g_thread_join(guest);
        g_auto(GStrv) left = folder_list("precious");
        g_assert_cmpuint(g_strv_length(left), ==, FILES);
        g_assert_true(folder_remove_tree("doomed", NULL) && folder_remove_tree("link", NULL));
    }
    g_assert_no_errno(fchdir(start));
    g_assert_true(folder_remove_tree(folder, NULL));
}

static void test_bounded_log(void)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(folder, "log", NULL);
    g_autofree char *flood = g_strnfill(4096, 'x');
    BoundedLog *log = bounded_log_open(path);
    for (gsize written = 0; written < 10 * BOUNDED_LOG_LIMIT; written += strlen(flood))
        bounded_log_write(log, flood, strlen(flood));
    bounded_log_write(log, "newest", strlen("newest"));
    bounded_log_free(log);
    g_autofree char *kept = bounded_log_read(path);
    g_assert_true(g_str_has_suffix(kept, "newest"));
    g_assert_cmpuint(strlen(kept), >, BOUNDED_LOG_LIMIT);
    g_assert_cmpuint(path_disk_usage(folder), <, 3 * BOUNDED_LOG_LIMIT);
    g_assert_true(folder_remove_tree(folder, NULL));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/text/sizes", test_sizes);
    g_test_add_func("/text/durations", test_durations);
    g_test_add_func("/text/sanitize", test_sanitize);
    g_test_add_func("/link/bytes-and-descriptors", test_link_carries_bytes_and_descriptors);
    g_test_add_func("/jail/sees-only-its-binds", test_jail);
    g_test_add_func("/files/removal-follows-no-new-link", test_removal_follows_no_new_link);
    g_test_add_func("/log/is-bounded", test_bounded_log);
    return g_test_run();
}
