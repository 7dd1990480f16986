/* The client against a guest that lies. */
#include "common/files.h"
#include "wire/client.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    int fd;
    WireBuffer *frames;
} Guest;

static gpointer say_all(gpointer data)
{
    Guest *guest = data;
    fd_write_all(guest->fd, wire_buffer_front(guest->frames), wire_buffer_length(guest->frames));
    shutdown(guest->fd, SHUT_WR);
    return NULL;
}

static int run_against(WireBuffer *frames, int input, int output, GError **error)
{
    int ours;
    auto_fd theirs = -1;
    g_assert_true(socket_pair(&ours, &theirs, NULL));
    Guest guest = {theirs, frames};
    GThread *thread = g_thread_new("guest", say_all, &guest);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){"true", NULL};
    command.input = input;
    command.output = output;
    int status = wire_run(ours, &command, error);
    close(ours);
    g_thread_join(thread);
    wire_buffer_clear(frames);
    return status;
}

static void test_output_past_the_window_is_refused(void)
{
    static const char chunk[WIRE_DATA_LIMIT];
    int unread[2];
    g_assert_cmpint(pipe(unread), ==, 0);
    WireBuffer frames = {0};
    for (int i = 0; i < 2 * WIRE_WINDOW / WIRE_DATA_LIMIT; i++)
        wire_put(&frames, (WireHeader){0, WIRE_DATA, WIRE_OUTPUT, 0, sizeof chunk}, chunk);
    g_autoptr(GError) error = NULL;
    g_assert_cmpint(run_against(&frames, -1, unread[1], &error), ==, -1);
    g_assert_nonnull(strstr(error->message, "protocol"));
    close(unread[0]);
    close(unread[1]);
}

static void test_input_cannot_be_wound_back_past_its_start(void)
{
    auto_fd file = memfd_create("input", 0);
    g_assert_true(fd_write_all(file, "earlier", 7));
    WireBuffer frames = {0};
    wire_put(&frames, (WireHeader){.type = WIRE_CONSUMED, .value = (guint32)-5}, NULL);
    wire_put(&frames, (WireHeader){.type = WIRE_EXIT, .value = 0x107}, NULL);
    g_assert_cmpint(run_against(&frames, file, -1, NULL), ==, 7);
    g_assert_cmpint(lseek(file, 0, SEEK_CUR), ==, 7);
}

static void test_random_frames_end_in_a_status_or_an_error(void)
{
    auto_fd null = open("/dev/null", O_WRONLY);
    for (int round = 0; round < 500; round++) {
        WireBuffer frames = {0};
        for (int i = 0; i < 8; i++) {
            WireHeader header = {0, g_test_rand_int_range(0, WIRE_FAILED + 2),
                                 g_test_rand_int_range(0, WIRE_STREAMS + 1),
                                 (guint32)g_test_rand_int(), g_test_rand_int_range(0, 5)};
            wire_put(&frames, header, "\033\xff\0x");
        }
        g_autoptr(GError) error = NULL;
        int status = run_against(&frames, -1, null, &error);
        g_assert_true(error ? status == -1 && !strchr(error->message, '\033')
                            : status >= 0 && status < 256);
    }
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/wire/window", test_output_past_the_window_is_refused);
    g_test_add_func("/wire/rewind", test_input_cannot_be_wound_back_past_its_start);
    g_test_add_func("/wire/random", test_random_frames_end_in_a_status_or_an_error);
    return g_test_run();
}
