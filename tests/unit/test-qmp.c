#include "common/files.h"
#include "common/process.h"
#include "qmp/qmp-client.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    GPid pid;
    QmpClient *client;
} Qemu;

static void start_qemu(Qemu *qemu, gconstpointer unused)
{
    const char *argv[] = {
        "qemu-system-x86_64", "-machine",           "none", "-nodefaults",      "-display", "none",
        "-chardev",           "socket,id=qmp,fd=3", "-mon", "qmp,mode=control", NULL};
    int ours;
    auto_fd theirs = -1;
    g_assert_true(socket_pair(&ours, &theirs, NULL));
    g_assert_true(g_spawn_async_with_pipes_and_fds(
        NULL, argv, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD, process_die_with_parent,
        NULL, -1, -1, -1, &theirs, (int[]){3}, 1, &qemu->pid, NULL, NULL, NULL, NULL));
    qemu->client = qmp_client_new(ours, 8000, NULL);
    g_assert_nonnull(qemu->client);
}

static void end_qemu(Qemu *qemu, gconstpointer unused)
{
    qmp_client_free(qemu->client);
    process_reap(qemu->pid, 0);
}

static void test_events_and_errors(Qemu *qemu, gconstpointer unused)
{
    g_assert_true(qmp_client_do(qemu->client, "stop", NULL, NULL));
    json_auto_t *event = qmp_client_wait_event(qemu->client, "STOP", NULL);
    g_assert_nonnull(event);

    g_autoptr(GError) error = NULL;
    g_assert_false(
        qmp_client_do(qemu->client, "device_del", json_pack("{ss}", "id", "ghost"), &error));
    g_assert_nonnull(strstr(error->message, "ghost"));
}

static void test_late_reply_is_not_the_next_calls(Qemu *qemu, gconstpointer unused)
{
    g_autoptr(GError) error = NULL;
    kill(qemu->pid, SIGSTOP);
    waitpid(qemu->pid, NULL, WUNTRACED);
    g_assert_false(qmp_client_do(qemu->client, "query-version", NULL, &error));
    g_assert_error(error, VMCTL_ERROR, VMCTL_ERROR_TIMEOUT);
    kill(qemu->pid, SIGCONT);
    json_auto_t *status = qmp_client_call(qemu->client, "query-status", NULL, NULL);
    g_assert_cmpstr(json_member_string(status, "status"), ==, "running");
}

static void note_event(json_t *event, void *names)
{
    g_string_append_printf(names, "%s ", event ? json_member_string(event, "event") : "gone");
}

static void test_watch(Qemu *qemu, gconstpointer unused)
{
    g_autoptr(GString) names = g_string_new(NULL);
    qmp_client_watch(qemu->client, note_event, names);
    g_assert_true(qmp_client_do(qemu->client, "stop", NULL, NULL));
    g_assert_cmpstr(names->str, ==, "");
    kill(qemu->pid, SIGKILL);
    while (!strstr(names->str, "gone"))
        g_main_context_iteration(NULL, TRUE);
    g_assert_cmpstr(names->str, ==, "STOP gone ");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/qmp/events-and-errors", Qemu, NULL, start_qemu, test_events_and_errors, end_qemu);
    g_test_add("/qmp/timeout", Qemu, NULL, start_qemu, test_late_reply_is_not_the_next_calls,
               end_qemu);
    g_test_add("/qmp/watch", Qemu, NULL, start_qemu, test_watch, end_qemu);
    return g_test_run();
}
