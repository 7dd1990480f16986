/* The file server, and which shares it serves under which rules. */
#include "core/shares.h"

#include "common/files.h"
#include "core/parts.h"
#include "core/share-events.h"
#include "core/share-policy.h"

#include <sys/stat.h>

#define SAVED_SERVER "file-server"

typedef struct {
    Share share;        /* owns what it points to */
    gboolean is_listed; /* in the record, rather than added by another part */
    dev_t device;
    ino_t inode;
} Served;

static FileServer *server;
static GPtrArray *served;
static GHashTable *extra_rules; /* by host path */
static gboolean has_new_mounts; /* since the guest was last told */
static json_t *guest_only;      /* the setting as the guest has it; NULL until it is set up */

static void served_free(gpointer data)
{
    Served *entry = data;
    g_free((char *)entry->share.name);
    g_free((char *)entry->share.host_path);
    g_free((char *)entry->share.guest_path);
    share_rules_free((ShareRules *)entry->share.rules);
    g_free(entry);
}

static Served *find_served(const char *name)
{
    for (guint i = 0; i < served->len; i++) {
        Served *entry = served->pdata[i];
        if (g_str_equal(entry->share.name, name))
            return entry;
    }
    return NULL;
}

static void withdraw(Served *entry)
{
    file_server_remove_share(server, entry->share.name, NULL);
    has_new_mounts |= entry->share.guest_path != NULL;
    g_ptr_array_remove(served, entry);
}

static int compare_guest_paths(gconstpointer one, gconstpointer other)
{
    return g_strcmp0((*(Served *const *)one)->share.guest_path,
                     (*(Served *const *)other)->share.guest_path);
}

static gboolean is_current(const Served *entry, const Share *share)
{
    struct stat status;
    return g_str_equal(entry->share.host_path, share->host_path) &&
           entry->share.read_only == share->read_only && stat(share->host_path, &status) == 0 &&
           status.st_dev == entry->device && status.st_ino == entry->inode;
}

static gboolean serve(const Share *share, gboolean is_listed, GError **error)
{
    Served *entry = find_served(share->name);
    if (entry && is_current(entry, share))
        return TRUE;
    if (entry)
        withdraw(entry);
    if (!file_server_add_share(server, share, error))
        return FALSE;

    struct stat status = {0};
    stat(share->host_path, &status);
    ShareRules *rules = share_rules_new();
    share_rules_add_all(rules, share->rules);
    entry = g_new(Served, 1);
    *entry = (Served){{g_strdup(share->name), g_strdup(share->host_path),
                       g_strdup(share->guest_path), share->read_only, rules, share->undo_budget},
                      is_listed,
                      status.st_dev,
                      status.st_ino};
    has_new_mounts |= share->guest_path != NULL;
    g_ptr_array_add(served, entry);
    g_ptr_array_sort(served, compare_guest_paths);
    return TRUE;
}

static ShareRules *own_rules(Supervisor *supervisor, const char *host_path)
{
    ShareRules *rules = share_policy_rules(supervisor_settings(supervisor), host_path);
    share_rules_add_all(rules, g_hash_table_lookup(extra_rules, host_path));
    return rules;
}

static json_t *listed_shares(Supervisor *supervisor)
{
    return json_object_get(supervisor_vm(supervisor)->record, "shares");
}

/* A worktree inside another can be reached through both, so its rules hold in both. */
static ShareRules *rules_for(Supervisor *supervisor, const char *host_path)
{
    ShareRules *rules = own_rules(supervisor, host_path);
    gsize index;
    json_t *listed;
    json_array_foreach (listed_shares(supervisor), index, listed) {
        g_autofree char *path = json_member_dup_bytes(listed, "path");
        if (!path || g_str_equal(path, host_path) || !path_is_within(path, host_path))
            continue;
        g_autoptr(ShareRules) inner = own_rules(supervisor, path);
        share_rules_add_nested(rules, inner, path + strlen(host_path) + 1);
    }
    return rules;
}

/* A sandbox is thrown away too, but its client chooses each share's mode. */
static gboolean is_copy_on_write(Supervisor *supervisor)
{
    const Vm *vm = supervisor_vm(supervisor);
    return vm_is_throwaway(vm) && !vm_is_sandbox(vm);
}

static guint64 undo_budget(Supervisor *supervisor)
{
    return (guint64)settings_number(supervisor_settings(supervisor), "share.undo-budget");
}

static gboolean update_rules(Supervisor *supervisor, Served *entry, GError **error)
{
    share_rules_free((ShareRules *)entry->share.rules);
    entry->share.rules = rules_for(supervisor, entry->share.host_path);
    entry->share.undo_budget = undo_budget(supervisor);
    return file_server_update_share(server, &entry->share, error);
}

/* Adds the share's name to @wanted. A folder that has been deleted is left out. */
static gboolean serve_listed(Supervisor *supervisor, const json_t *listed, GHashTable *wanted,
                             GError **error)
{
    g_autofree char *path = json_member_dup_bytes(listed, "path");
    g_autofree char *guest_path = json_member_dup_bytes(listed, "guest_path");
    if (!path || !guest_path || !g_file_test(path, G_FILE_TEST_IS_DIR))
        return TRUE;
    Share share = {.name = share_policy_name(guest_path),
                   .host_path = path,
                   .guest_path = guest_path,
                   .read_only =
                       is_copy_on_write(supervisor) || json_member_bool(listed, "read_only"),
                   .undo_budget = undo_budget(supervisor)};
    g_hash_table_replace(wanted, (char *)share.name, NULL);
    Served *entry = find_served(share.name);
    if (entry && is_current(entry, &share))
        return update_rules(supervisor, entry, error);
    g_autoptr(ShareRules) rules = rules_for(supervisor, path);
    share.rules = rules;
    return serve(&share, TRUE, error);
}

/* One share's failure does not keep another from being withdrawn. */
static gboolean follow_record(Supervisor *supervisor, GError **error)
{
    g_autoptr(GHashTable) wanted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    gboolean is_served = TRUE;
    gsize index;
    json_t *listed;
    json_array_foreach (listed_shares(supervisor), index, listed)
        is_served &= serve_listed(supervisor, listed, wanted, is_served ? error : NULL);
    for (guint i = served->len; i-- > 0;) {
        Served *entry = served->pdata[i];
        if (entry->is_listed && !g_hash_table_contains(wanted, entry->share.name))
            withdraw(entry);
    }
    return is_served;
}

static const char *mount_mode(Supervisor *supervisor, const Served *entry)
{
    if (entry->is_listed && is_copy_on_write(supervisor))
        return "overlay";
    return entry->share.read_only ? "read-only" : "bind";
}

static void add_mount_fields(Supervisor *supervisor, WireBuffer *fields)
{
    for (guint i = 0; i < served->len; i++) {
        Served *entry = served->pdata[i];
        if (entry->share.guest_path)
            wire_fields_add(fields, "share", "%s %s %s", entry->share.name,
                            mount_mode(supervisor, entry), entry->share.guest_path);
    }
    g_auto(GStrv) patterns = settings_list(supervisor_settings(supervisor), "share.guest-only");
    for (GStrv pattern = patterns; *pattern; pattern++) {
        g_autofree char *glob = share_rules_last_glob(*pattern);
        wire_fields_add(fields, "guest-only", "%s", glob);
    }
    has_new_mounts = FALSE;
    json_decref(guest_only);
    guest_only = json_incref(settings_value(supervisor_settings(supervisor), "share.guest-only"));
}

static void on_mounted(const GError *error, void *supervisor)
{
    if (error)
        g_message("cannot mount a share: %s", error->message);
    supervisor_release(supervisor);
}

/* A paused guest does not answer, so it is not asked for nothing. */
static void tell_guest(Supervisor *supervisor)
{
    json_t *setting = settings_value(supervisor_settings(supervisor), "share.guest-only");
    if (!guest_only || (!has_new_mounts && json_equal(guest_only, setting)))
        return;
    WireBuffer fields = {0};
    add_mount_fields(supervisor, &fields);
    supervisor_hold(supervisor);
    guest_port_request(supervisor_guest_port(supervisor), "mount-shares", &fields, on_mounted,
                       supervisor);
    wire_buffer_clear(&fields);
}

gboolean shares_add(Supervisor *supervisor, const Share *share, GError **error)
{
    if (!serve(share, FALSE, error))
        return FALSE;
    tell_guest(supervisor);
    return TRUE;
}

void shares_remove(Supervisor *supervisor, const char *name)
{
    Served *entry = find_served(name);
    if (entry)
        withdraw(entry);
    tell_guest(supervisor);
}

gboolean shares_set_extra_rules(Supervisor *supervisor, const char *host_path,
                                const ShareRules *rules, GError **error)
{
    ShareRules *copy = share_rules_new();
    share_rules_add_all(copy, rules);
    g_hash_table_replace(extra_rules, g_strdup(host_path), copy);
    for (guint i = 0; i < served->len; i++) {
        Served *entry = served->pdata[i];
        if (entry->is_listed && path_is_within(host_path, entry->share.host_path) &&
            !update_rules(supervisor, entry, error))
            return FALSE;
    }
    return TRUE;
}

GPtrArray *shares_list(Supervisor *supervisor)
{
    GPtrArray *shares = g_ptr_array_new();
    for (guint i = 0; i < served->len; i++) {
        Served *entry = served->pdata[i];
        if (entry->is_listed)
            g_ptr_array_add(shares, &entry->share);
    }
    return shares;
}

static gboolean start(Supervisor *supervisor, GError **error)
{
    served = g_ptr_array_new_with_free_func(served_free);
    extra_rules =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)share_rules_free);
    server = file_server_start(supervisor_vm(supervisor)->state_dir, share_events_handle,
                               supervisor, error);
    share_events_start(server);
    const char *folder = supervisor_woken_from(supervisor);
    g_autofree char *saved = folder ? g_build_filename(folder, SAVED_SERVER, NULL) : NULL;
    return server && (!saved || file_server_load(server, saved, error)) &&
           follow_record(supervisor, error);
}

static gboolean save(Supervisor *supervisor, const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, SAVED_SERVER, NULL);
    return file_server_save(server, path, error);
}

int part_shares_connect(GError **error)
{
    return file_server_connect(server, error);
}

/* Guest-only folders are mounts of their own, into which no cache can be hard-linked. uv would warn
 * of that at every install, and pnpm would move its store into the share. */
static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    wire_fields_add(fields, "env", "UV_LINK_MODE=copy");
    wire_fields_add(fields, "env", "pnpm_config_store_dir=%s" WIRE_PNPM_STORE, g_get_home_dir());
}

/* Before version 11 pnpm takes only npm's variables, and npm warns of those it does not know. */
static void guest_setup(Supervisor *supervisor, WireBuffer *fields)
{
    add_mount_fields(supervisor, fields);
    wire_fields_add(fields, "user-file", "%s" WIRE_PNPM_RC "\n" WIRE_PNPM_RC_TEXT,
                    g_get_home_dir());
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    gboolean is_served = follow_record(supervisor, error);
    tell_guest(supervisor);
    return is_served;
}

static void describe(Supervisor *supervisor, json_t *status)
{
    json_object_set_new(json_object_get(status, "pids"), "virtiofsd",
                        json_integer(file_server_pid(server)));
}

static void stop(Supervisor *supervisor)
{
    share_events_stop();
    g_clear_pointer(&server, file_server_free);
    g_ptr_array_set_size(served, 0);
    g_clear_pointer(&guest_only, json_decref);
}

const SupervisorPart part_shares = {
    .start = start,
    .guest_setup = guest_setup,
    .guest_ready = share_events_guest_ready,
    .environment = environment,
    .reload = reload,
    .command_started = share_events_command_started,
    .describe = describe,
    .save = save,
    .stop = stop,
};
