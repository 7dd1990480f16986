#include "core/builder.h"

#include "common/files.h"
#include "common/process.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "images/delta/ext4.h"
#include "images/delta/layer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Not being the user's makes it a sandbox, which gets no secret or variable of the user's. */
#define OWNER "builder"
#define SCRIPT_LIMIT (64 << 10)
#define FETCH_CHUNK_BYTES (1 << 20)
#define FETCH_RESERVE_BYTES (G_GUINT64_CONSTANT(1) << 30)

const char *builder_layer(const Vm *vm)
{
    return json_member_string(vm->record, "builder_layer");
}

static json_t *texts_of(const Settings *settings, const char *const *prefixes)
{
    json_auto_t *all = settings_describe(settings);
    json_t *texts = json_object();
    const char *name;
    json_t *entry;
    json_object_foreach (all, name, entry) {
        for (const char *const *prefix = prefixes; *prefix; prefix++) {
            if (g_str_has_prefix(name, *prefix))
                json_object_set(texts, name, json_object_get(entry, "text"));
        }
    }
    return texts;
}

json_t *builder_policy(const Settings *settings)
{
    return texts_of(settings, (const char *[]){"network.", "packages.", NULL});
}

static json_t *builder_settings(const Settings *settings, const char *hosts)
{
    json_t *own = builder_policy(settings);
    json_object_update_new(
        own, texts_of(settings, (const char *[]){"vm.cpus", "vm.memory", "share.", NULL}));
    if (hosts && !g_str_equal(settings_text(settings, "network.profile"), "none")) {
        const char *allowed = json_member_string(own, "network.allow");
        json_object_set_new(own, "network.allow",
                            json_sprintf("%s; %s", allowed ? allowed : "", hosts));
    }
    return own;
}

Builder *builder_start(const char *layer, const Settings *settings, const char *hosts,
                       const char *folder, User *user, GError **error)
{
    json_t *record = json_pack("{sb ss ss so}", "throwaway", TRUE, "owner", OWNER, "builder_layer",
                               layer, "settings", builder_settings(settings, hosts));
    if (folder)
        json_object_set_new(record, "shares",
                            json_pack("[{so so sb}]", "path", json_bytes(folder), "guest_path",
                                      json_bytes(folder), "read_only", TRUE));
    g_autoptr(Builder) builder = g_new0(Builder, 1);
    builder->user = user;
    builder->vm = vm_create(NULL, record, error);
    builder->tether = builder->vm ? vm_start_tethered(builder->vm, user, error) : NULL;
    builder->workshop = builder->tether ? workshop_new(error) : NULL;
    return builder->workshop ? g_steal_pointer(&builder) : NULL;
}

void builder_free(Builder *builder)
{
    if (builder->tether)
        vm_stop(builder->vm, TRUE, NULL);
    g_clear_pointer(&builder->tether, link_free);
    g_clear_pointer(&builder->vm, vm_free);
    g_clear_pointer(&builder->workshop, workshop_free);
    g_free(builder);
}

GStrv builder_script_command(const char *script, const char *const *arguments, GError **error)
{
    g_autofree char *path = program_find(script, error);
    g_autofree char *text = path ? file_read(path, SCRIPT_LIMIT, NULL, error) : NULL;
    if (!text)
        return NULL;
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, "/bin/sh", "-c", text, strrchr(script, '/') + 1, NULL);
    g_strv_builder_addv(argv, (const char **)arguments);
    return g_strv_builder_end(argv);
}

/* The command runs on a thread, so that the caller's own can read what it prints. */
typedef struct {
    const Vm *vm;
    WireCommand command;
    int pipe; /* closed when the command has ended */
    int status;
    GError *error;
    GThread *thread;
} Job;

static void print_notice(const char *line, void *job)
{
    if (((Job *)job)->command.error >= 0)
        dprintf(((Job *)job)->command.error, "%s\n", line);
}

static gpointer run_job(gpointer data)
{
    Job *job = data;
    job->command.on_notice = print_notice;
    job->command.data = job;
    job->status = vm_exec_if_running(job->vm, &job->command, NULL, &job->error);
    fd_clear(&job->pipe);
    return NULL;
}

static gboolean finish_job(Job *job, const char *last_lines, GError **error)
{
    g_thread_join(job->thread);
    if (job->error) {
        g_propagate_error(error, job->error);
        return FALSE;
    }
    return job->status == 0 || error_set(error, VMCTL_ERROR_FAILED, "it exited with status %d%s%s",
                                         job->status, *last_lines ? ":\n" : "", last_lines);
}

gboolean builder_run(const Vm *vm, const char *const *argv, const char *cwd, int output,
                     const WorkshopMeter *meter, GError **error)
{
    Job job = {vm, WIRE_COMMAND_INIT, .pipe = -1};
    auto_fd printed = -1;
    if (!make_pipe(&printed, &job.pipe, error))
        return FALSE;
    job.command.argv = argv;
    job.command.cwd = cwd;
    job.command.as_root = TRUE;
    job.command.output = output >= 0 ? output : job.pipe;
    job.command.error = job.pipe;
    job.thread = g_thread_new("builder", run_job, &job);
    g_autofree char *last_lines = workshop_follow(printed, meter);
    progress_end(meter->progress);
    return finish_job(&job, last_lines, error);
}

static gboolean save_stream(int input, int output, const char *path, GError **error)
{
    for (guint64 total = 0; total <= SYSTEM_DISK_BYTES;) {
        if (path_free_space(path) < FETCH_RESERVE_BYTES) {
            errno = ENOSPC;
            return error_errno(error, "cannot write %s", path);
        }
        ssize_t count =
            TEMP_FAILURE_RETRY(splice(input, NULL, output, NULL, FETCH_CHUNK_BYTES, SPLICE_F_MOVE));
        if (count <= 0)
            return count == 0 || error_errno(error, "cannot write %s", path);
        total += (guint64)count;
    }
    return error_set(error, VMCTL_ERROR_INVALID, "the result does not fit on a system disk");
}

const char *builder_fetch(Builder *builder, const char *path, GError **error)
{
    const char *copy = workshop_path(builder->workshop, "fetched");
    auto_fd output = open(copy, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    Job job = {builder->vm, WIRE_COMMAND_INIT, .pipe = -1};
    auto_fd input = -1;
    if ((output < 0 && !error_errno(error, "cannot write %s", copy)) ||
        !make_pipe(&input, &job.pipe, error))
        return NULL;
    job.command.argv = (const char *[]){"cat", path, NULL};
    job.command.as_root = TRUE;
    job.command.output = job.pipe;
    job.thread = g_thread_new("builder", run_job, &job);
    gboolean is_saved = save_stream(input, output, copy, error);
    fd_clear(&input);
    if (!is_saved)
        vm_stop(builder->vm, TRUE, NULL);
    return finish_job(&job, "", is_saved ? error : NULL) && is_saved ? copy : NULL;
}

char *builder_seal(Builder *builder, json_t *details, GError **error)
{
    /* A throwaway VM's folder goes as it stops, so the disk needs a second name by then. */
    g_autofree char *top = vm_disk_path(builder->vm, "system");
    const char *kept = workshop_path(builder->workshop, "system.qcow2");
    if (link(top, kept) < 0) {
        error_errno(error, "cannot keep %s", top);
        return NULL;
    }
    json_auto_t *end = vm_call(builder->vm, "stop", json_object(), error);
    g_autofree char *crash = json_member_dup_bytes(end, "crash");
    if (crash)
        error_set(error, VMCTL_ERROR_FAILED, "the builder crashed: %s", crash);
    return end && !crash ? layer_seal(kept, builder_layer(builder->vm), details, error) : NULL;
}
