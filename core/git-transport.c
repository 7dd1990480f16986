#include "core/git-transport.h"

#include "common/files.h"
#include "common/text.h"
#include "wire/client.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* A pack of the largest size takes minutes to make under emulation; a report never does. */
#define PACK_TIMEOUT_MS 900000
#define REPORT_TIMEOUT_MS 60000
#define COMPLAINT_LIMIT 16384
#define COMPLAINT_SHOWN 300

typedef struct {
    int from, to;
    guint64 limit;
    GError *error;
} Pump;

/* Closing the pipe early ends the guest's command as it would a local one. */
static gpointer pump_output(gpointer data)
{
    Pump *pump = data;
    char chunk[65536];
    guint64 total = 0;
    for (ssize_t count;
         !pump->error && (count = TEMP_FAILURE_RETRY(read(pump->from, chunk, sizeof chunk))) > 0;) {
        if ((total += (guint64)count) > pump->limit) {
            g_autofree char *limit = text_format_size(pump->limit);
            error_set(&pump->error, VMCTL_ERROR_REFUSED, "the VM sent over %s at once", limit);
        } else if (!fd_write_all(pump->to, chunk, (gsize)count)) {
            error_errno(&pump->error, "cannot store what the VM sent");
        }
    }
    fd_clear(&pump->from);
    return NULL;
}

static int open_input(const GString *input)
{
    auto_fd fd = memfd_create("git-input", MFD_CLOEXEC);
    return fd >= 0 && fd_write_all(fd, input->str, input->len) && lseek(fd, 0, SEEK_SET) == 0
               ? g_steal_fd(&fd)
               : -1;
}

static gboolean explain(int status, int complaints, GError **error)
{
    char text[COMPLAINT_SHOWN + 1] = "";
    if (pread(complaints, text, COMPLAINT_SHOWN, 0) < 0)
        *text = '\0';
    g_autofree char *said = text_sanitize(g_strstrip(g_strdelimit(text, "\n", ' ')));
    return error_set(error, VMCTL_ERROR_FAILED, "git in the VM %s%s%s",
                     status == WIRE_STATUS_TIMEOUT ? "took too long" : "failed", *said ? ": " : "",
                     said);
}

gboolean git_transport_run(const char *socket_path, const char *const *argv, const GString *input,
                           int output_fd, guint64 limit, GError **error)
{
    auto_fd session = socket_connect(socket_path, error);
    if (session < 0)
        return FALSE;
    auto_fd input_fd = open_input(input);
    auto_fd complaints = fd_new_capped(COMPLAINT_LIMIT, NULL);
    int ends[2];
    if (input_fd < 0 || complaints < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(error, "cannot prepare to run git in the VM");

    Pump pump = {ends[0], output_fd, limit, NULL};
    GThread *thread = g_thread_new("git-pump", pump_output, &pump);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = argv;
    command.is_internal = TRUE;
    command.input = input_fd;
    command.output = ends[1];
    command.error = complaints;
    command.timeout_ms = g_str_equal(argv[0], "git") ? PACK_TIMEOUT_MS : REPORT_TIMEOUT_MS;
    g_autoptr(GError) failure = NULL;
    int status = wire_run(session, &command, &failure);
    close(ends[1]);
    g_thread_join(thread);
    if (pump.error || failure) {
        g_propagate_error(error, pump.error ? pump.error : g_steal_pointer(&failure));
        return FALSE;
    }
    return status == 0 || explain(status, complaints, error);
}
