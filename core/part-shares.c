/* The file server, and the shares that the VM's record lists. */
#include "core/parts.h"

#include "common/text.h"
#include "share/file-server.h"

#include <unistd.h>

static FileServer *server;
static GHashTable *served;   /* host paths */
static WireBuffer unmounted; /* "share" fields that the guest has not been sent */

static void on_event(json_t *event, void *supervisor)
{
    if (g_strcmp0(json_member_string(event, "event"), "exit") == 0)
        supervisor_fail(supervisor, "its file server died");
}

static gboolean serve_new_shares(Supervisor *supervisor, GError **error)
{
    Vm *vm = supervisor_vm(supervisor);
    gsize index;
    json_t *listed;
    json_array_foreach (json_object_get(vm->record, "shares"), index, listed) {
        g_autofree char *path = json_member_dup_bytes(listed, "path");
        g_autofree char *guest_path = json_member_dup_bytes(listed, "guest_path");
        if (g_hash_table_contains(served, path) || access(path, F_OK) < 0)
            continue;
        g_autofree char *name = text_short_hash(guest_path, 12);
        Share share = {.name = name,
                       .host_path = path,
                       .guest_path = guest_path,
                       .undo_budget = (guint64)2 << 30,
                       .read_only = vm_is_throwaway(vm) || json_member_bool(listed, "read_only")};
        if (!file_server_add_share(server, &share, error))
            return FALSE;
        wire_fields_add(&unmounted, "share", "%s %s %s", name,
                        vm_is_throwaway(vm) ? "overlay" : "bind", guest_path);
        g_hash_table_add(served, g_steal_pointer(&path));
    }
    return TRUE;
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    served = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    server = file_server_start(supervisor_vm(supervisor)->state_dir, on_event, supervisor, error);
    return server && serve_new_shares(supervisor, error);
}

int part_shares_connect(GError **error)
{
    return file_server_connect(server, error);
}

static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    wire_buffer_append(fields, wire_buffer_front(&unmounted), wire_buffer_length(&unmounted));
    wire_buffer_clear(&unmounted);
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    gboolean is_served = serve_new_shares(supervisor, error);
    if (wire_buffer_length(&unmounted))
        guest_port_request(supervisor_guest_port(supervisor), "mount-shares", &unmounted, NULL,
                           NULL);
    wire_buffer_clear(&unmounted);
    return is_served;
}

static void describe(Supervisor *supervisor, json_t *status)
{
    json_object_set_new(json_object_get(status, "pids"), "virtiofsd",
                        json_integer(file_server_pid(server)));
}

static void stop(Supervisor *supervisor)
{
    g_clear_pointer(&server, file_server_free);
}

const SupervisorPart part_shares = {
    .start = start,
    .guest_setup = guest_setup,
    .reload = reload,
    .describe = describe,
    .stop = stop,
};
