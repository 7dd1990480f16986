/* The control socket, and the methods that are the supervisor's own. See vm-control.h. */
#include "core/supervisor-private.h"

#include "core/memory-image.h"

#include <glib-unix.h>
#include <sys/socket.h>
#include <unistd.h>

#define UNRESPONSIVE_MS 5000

struct SupervisorCall {
    Supervisor *supervisor;
    Link *link;
    gboolean is_pending;
    gboolean is_abandoned;
};

json_t *supervisor_error_message(const GError *error)
{
    return json_pack("{so si}", "error", json_bytes(error->message), "code",
                     error->domain == VMCTL_ERROR ? error->code : VMCTL_ERROR_FAILED);
}

static void call_free(SupervisorCall *call)
{
    link_free(call->link);
    g_free(call);
}

/* A long answer goes out bit by bit, so the link stays until the caller closes it. */
static void answer(SupervisorCall *call, json_t *message)
{
    link_send(call->link, message, NULL);
    call->is_pending = FALSE;
    if (call->is_abandoned)
        call_free(call);
}

void supervisor_call_finish(SupervisorCall *call, json_t *result)
{
    answer(call, json_pack("{so}", "result", result ? result : json_object()));
}

void supervisor_call_fail(SupervisorCall *call, GError *error)
{
    answer(call, supervisor_error_message(error));
    g_error_free(error);
}

static void conclude(SupervisorCall *call, GError *error)
{
    if (error)
        supervisor_call_fail(call, error);
    else
        supervisor_call_finish(call, NULL);
}

static void handle_status(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    const Machine *machine = supervisor->machine;
    const MachineConfig *config = &supervisor->config;
    gboolean is_running = supervisor->state == SUPERVISOR_RUNNING;
    gboolean is_paused = supervisor->state == SUPERVISOR_PAUSED;
    gboolean is_unresponsive =
        machine_health(machine) == MACHINE_FROZEN ||
        (is_running && guest_port_silence_ms(machine->port) > UNRESPONSIVE_MS);
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    json_t *status = json_pack(
        "{ss sb ss ss sI si sI sI si s{si si}}", "state",
        is_running  ? "running"
        : is_paused ? "paused"
                    : "draining",
        "unresponsive", is_unresponsive, "accelerator", config->has_kvm ? "kvm" : "tcg", "manager",
        supervisor->manager, "started", (json_int_t)(supervisor->started / G_USEC_PER_SEC), "cpus",
        config->cpus, "memory", (json_int_t)config->memory, "memory_used",
        (json_int_t)memory_in_use(machine->memory), "commands", commands->len, "pids", "supervisor",
        getpid(), "qemu", machine->pid);
    json_object_set_new(status, "summaries", json_object());
    if (is_paused && supervisor->pause_reason)
        json_object_set_new(status, "reason", json_bytes(supervisor->pause_reason));
    FOR_EACH_PART (part, describe)
        part->describe(supervisor, status);
    supervisor_call_finish(call, status);
}

static void handle_stop(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    g_ptr_array_add(supervisor->stop_calls, call);
    supervisor->is_kept = json_member_bool(params, "keep");
    if (json_member_bool(params, "force"))
        supervisor_end(supervisor, NULL);
    else
        supervisor_begin_stop(supervisor);
}

static void handle_pause(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    supervisor_pause(supervisor, NULL, &error);
    conclude(call, error);
}

static void handle_resume(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    supervisor_resume(supervisor, &error);
    conclude(call, error);
}

static void finish_reload(Supervisor *supervisor, void *call)
{
    supervisor_call_finish(call, NULL);
}

static void handle_reload(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    /* What waits on a paused guest is done before its next command. */
    if (supervisor_reload(supervisor, &error) && supervisor->state == SUPERVISOR_RUNNING)
        supervisor_after_holds(supervisor, finish_reload, call);
    else
        conclude(call, error);
}

static void handle_commands(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    supervisor_call_finish(call, supervisor_describe_commands(supervisor));
}

static void handle_signal(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    guint32 id = (guint32)json_member_int(params, "id");
    if (!supervisor_signal_command(supervisor, id, (int)json_member_int(params, "signal")))
        error_set(&error, VMCTL_ERROR_NOT_FOUND, "no command %u is running; 'vmctl ps' lists them",
                  id);
    conclude(call, error);
}

static void handle_capture(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    json_t *captured = supervisor_capture(supervisor, json_member_string(params, "saved"),
                                          json_member_bool(params, "durable"), &error);
    if (captured)
        supervisor_call_finish(call, captured);
    else
        supervisor_call_fail(call, error);
}

static void handle_hibernate(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    GError *error = NULL;
    if (supervisor_hibernate(supervisor, &error))
        g_ptr_array_add(supervisor->stop_calls, call);
    else
        supervisor_call_fail(call, error);
}

static void handle_audit_snapshot(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    supervisor_audit(supervisor, "snapshot", json_incref(params));
    supervisor_call_finish(call, NULL);
}

static const SupervisorMethod own_methods[] = {
    {"audit-snapshot", handle_audit_snapshot},
    {"capture", handle_capture},
    {"hibernate", handle_hibernate},
    {"status", handle_status},
    {"stop", handle_stop},
    {"pause", handle_pause},
    {"resume", handle_resume},
    {"reload", handle_reload},
    {"commands", handle_commands},
    {"signal", handle_signal},
    {NULL, NULL},
};

static const SupervisorMethod *find_in(const SupervisorMethod *methods, const char *name)
{
    while (methods->name && g_strcmp0(methods->name, name) != 0)
        methods++;
    return methods->name ? methods : NULL;
}

static void on_request(Link *link, json_t *request, void *data)
{
    SupervisorCall *call = data;
    if (!request && !call->is_pending) {
        call_free(call);
        return;
    }
    call->is_abandoned = !request;
    if (call->is_pending || call->supervisor->state == SUPERVISOR_ENDED)
        return;

    const char *name = json_member_string(request, "method");
    const SupervisorMethod *method = find_in(own_methods, name);
    FOR_EACH_PART (part, methods)
        method = method ? method : find_in(part->methods, name);
    call->is_pending = TRUE;
    if (method)
        method->handle(call->supervisor, call, json_object_get(request, "params"));
    else
        supervisor_call_fail(
            call,
            g_error_new_literal(
                VMCTL_ERROR, VMCTL_ERROR_INVALID,
                "the VM was started by another version of vmctl; restart it with 'vmctl stop'"));
}

static gboolean on_connection(int listener, GIOCondition condition, gpointer supervisor)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0) {
        SupervisorCall *call = g_new0(SupervisorCall, 1);
        call->supervisor = supervisor;
        call->link = link_new(fd);
        link_watch(call->link, on_request, call);
    }
    return G_SOURCE_CONTINUE;
}

void supervisor_serve_control(Supervisor *supervisor)
{
    g_unix_fd_add(supervisor->control_listener, G_IO_IN, on_connection, supervisor);
}
